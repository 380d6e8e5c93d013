// Chooses a tile and a split of the sum, by the cycles of the busiest multiprocessor.
#include <algorithm>
#include <cassert>
#include <cmath>

#include "cuda/conv/gemm/product.h"

namespace convops::cuda {
namespace {

// The cycles of one product on one tile, as a function of how its sum is split.
class TileCost {
 public:
  TileCost(const Device& device, const Tile& tile, const tuned::BlockCycles& cycles,
           const Operand& a, const Operand& b, Index groups)
      : tile_(tile), cycles_(cycles), multiprocessors_(device.multiprocessors) {
    const Index m = a.sides[kSideMN].size, n = b.sides[kSideMN].size;
    const int gathers_a = a.access != Access::vectors, gathers_b = b.access != Access::vectors;
    resident_ = std::min(tile.resident, device.resident_blocks(tile.threads, tile.shared_bytes));
    blocks_ = ceil_div(m, tile.m) * ceil_div(n, tile.n) * groups;
    steps_ = ceil_div(a.sides[kSideK].size, tile.depth);
    sums_ = static_cast<double>(m * n) * static_cast<double>(groups);
    step_work_ = tile.step_cycles + cycles.gathered_row * (gathers_a * tile.m + gathers_b * tile.n);
    step_stall_ = cycles.step_stall + cycles.gather_stall * (gathers_a + gathers_b);
  }

  // The split into at most `parts` equal parts of whole steps.
  TileChoice split(Index parts) const {
    const Index part_steps = ceil_div(steps_, std::clamp<Index>(parts, 1, steps_));
    return {.tile = &tile_,
            .parts = ceil_div(steps_, part_steps),
            .part_depth = part_steps * tile_.depth};
  }

  double cycles(const TileChoice& choice) const {
    const Index part_steps = choice.part_depth / tile_.depth;
    const Index queue = ceil_div(blocks_ * choice.parts, multiprocessors_);  // of one of them
    const double work = queue * (part_steps * step_work_ + cycles_.store * tile_.m * tile_.n);
    // Blocks that are resident together hide each other's stalls: a wave of n shows 1 / n of one's.
    const Index full_waves = queue / resident_, rest = queue % resident_;
    const double exposed =
        static_cast<double>(full_waves) / resident_ + (rest > 0 ? 1.0 / rest : 0);
    const double first_kernel = work + exposed * (part_steps * step_stall_ + cycles_.start_stall);
    if (choice.parts == 1) return first_kernel;
    const double adding = tuned::kPartialSumCycles * choice.parts * sums_ / multiprocessors_;
    return first_kernel + (tuned::kSplitKCycles + adding);
  }

  // Calls `body` with no split, and with each that gives every multiprocessor one more block.
  template <class Body>
  void for_each_split(Index max_parts, const Body& body) const {
    body(split(1));
    for (Index queue = 1; queue <= tuned::kMaxSplitKWaves * resident_; ++queue) {
      const Index parts = queue * multiprocessors_ / blocks_;
      if (parts > 1) body(split(lesser(parts, max_parts)));
      if (parts >= lesser(max_parts, steps_)) break;
    }
  }

 private:
  const Tile& tile_;
  const tuned::BlockCycles& cycles_;
  int multiprocessors_, resident_;
  Index blocks_, steps_;  // with no split
  double sums_, step_work_, step_stall_;
};

}  // namespace

std::string name_of(const Tile& tile) {
  return std::to_string(tile.m) + "x" + std::to_string(tile.n);
}

TileChoice choose_tile(const Device& device, const TileSet& set, const Operand& a, const Operand& b,
                       Index groups, Index max_parts) {
  assert(a.sides[kSideK].size > 0 && groups > 0 && max_parts > 0);
  const Tuning& forced = tuning();
  const auto fits = [&](const Tile& tile) { return tile.shared_bytes <= device.shared_bytes; };
  const auto is_forced = [&](const Tile& tile) {
    return !forced.kernel.empty() && fits(tile) && forced.kernel == name_of(tile);
  };
  const bool has_forced = std::any_of(set.tiles.begin(), set.tiles.end(), is_forced);

  TileChoice best;
  double least = INFINITY;
  for (const Tile& tile : set.tiles) {
    if (has_forced ? !is_forced(tile) : !fits(tile)) continue;
    const TileCost cost(device, tile, set.cycles, a, b, groups);
    const auto consider = [&](const TileChoice& choice) {
      if (const double cycles = cost.cycles(choice); cycles < least) {
        least = cycles;
        best = choice;
      }
    };
    if (forced.parts > 0) {
      consider(cost.split(lesser(forced.parts, max_parts)));
    } else {
      cost.for_each_split(max_parts, consider);
    }
  }
  assert(best.tile != nullptr);  // Each set has a tile that fits every GPU from sm_75 on.
  return best;
}

}  // namespace convops::cuda
