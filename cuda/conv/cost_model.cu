// Chooses a tile and a split by the cycles of the busiest multiprocessor. The constants are fitted
// to timings of every tile on the benchmark's layers, on an H100.
#include <algorithm>
#include <cmath>

#include "cuda/conv/product.h"

namespace convops::cuda {
namespace {

// The second kernel of a split sum, and each partial sum that a multiprocessor passes to it.
constexpr double kAddingCycles = 7500, kPartialCycles = 0.3;

}  // namespace

std::string name_of(const Tile& tile) {
  return std::to_string(tile.m) + "x" + std::to_string(tile.n);
}

Choice choose_tile(const Device& device, const TileSet& set, const Operand& a, const Operand& b,
                   Index groups, Index most_parts) {
  const Index m = a.sides[kOwn].size, n = b.sides[kOwn].size, k = a.sides[kDeep].size;
  const double results = static_cast<double>(m * n) * static_cast<double>(groups);
  const int slow_a = a.route != Route::packs, slow_b = b.route != Route::packs;
  const Tuning& wish = tuning();
  Choice best;
  double least = INFINITY;
  for (const Tile& tile : set.tiles) {
    if (tile.shared_bytes > device.shared_bytes) continue;
    const int resident =
        std::min(tile.resident, device.resident_blocks(tile.threads, tile.shared_bytes));
    const Index blocks = ceil_div(m, tile.m) * ceil_div(n, tile.n) * groups;
    const Index steps = ceil_div(k, tile.depth), limit = lesser(most_parts, steps);
    const double step_work = tile.cycles + set.slow_row * (slow_a * tile.m + slow_b * tile.n);
    const double step_stall = set.step_stall + set.slow_stall * (slow_a + slow_b);
    const double bias = !wish.kernel.empty() && wish.kernel == name_of(tile) ? 1e-9 : 1;

    const auto consider = [&](Index wanted) {
      const Index part_steps = ceil_div(steps, std::clamp<Index>(wanted, 1, limit));
      const Index parts = ceil_div(steps, part_steps);
      const Index queue = ceil_div(blocks * parts, device.multiprocessors);
      // Blocks that are resident together work through each other's stalls.
      const Index full_rounds = queue / resident, rest = queue % resident;
      const double stalls =
          static_cast<double>(full_rounds) / resident + (rest > 0 ? 1.0 / rest : 0);
      double cycles = queue * (part_steps * step_work + set.store * tile.m * tile.n) +
                      stalls * (part_steps * step_stall + set.start_stall);
      if (parts > 1)
        cycles += kAddingCycles + kPartialCycles * parts * results / device.multiprocessors;
      if (cycles * bias >= least) return;
      least = cycles * bias;
      best = {&tile, parts, part_steps * tile.depth};
    };

    consider(wish.parts);
    for (Index queue = 1; wish.parts == 0 && queue <= 3 * resident; ++queue) {
      const Index parts = queue * device.multiprocessors / blocks;
      if (parts > 1) consider(parts);
      if (parts >= limit) break;
    }
  }
  return best;
}

}  // namespace convops::cuda
