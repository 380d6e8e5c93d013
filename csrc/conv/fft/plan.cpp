#include "conv/fft/plan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "conv/fft/marks.h"
#include "conv/fft/transform.h"
#include "conv/tiles/sweep.h"
#include "conv/weights/sums.h"
#include "core/isa.h"
#include "kernels/fft.h"

namespace convops::cpu {
namespace {

constexpr int kMostAxes = 3, kSizesPerAxis = 6;

// Bytes of spectra.
constexpr double kFilterBudget = 4 << 20, kBundleBudget = 512 << 10, kChunkBudget = 256 << 10;
constexpr double kMemoryLimit = 13.5 * (1 << 20), kL2 = 512 << 10;

Index power_of_two_from(Index n) { return std::bit_ceil(static_cast<std::uint64_t>(n)); }

Index how_many_fit(double budget, double each, Index most) {
  return static_cast<Index>(std::clamp(budget / each, 1.0, 1.0 * most));
}

// The most steps whose window fits `length` positions.
Index steps_in(const Layer& layer, int a, Index length) {
  const Axis& axis = layer.axes[a];
  if (axis.taps == 1) return length;
  const Index reach = (axis.taps - 1) * axis.dilation;
  const Index dense = layer.transposed() ? length - ceil_div(reach, axis.stride)
                                         : floor_div(length - reach - 1, axis.stride) + 1;
  return greater(dense, length / axis.taps);
}

class Planner {
 public:
  explicit Planner(const Layer& layer)
      : layer_(layer),
        steps_(step_counts(layer)),
        phases_(phase_count(layer)),
        item_(item_size(layer.arithmetic)),
        lanes_(with_arithmetic(layer.arithmetic,
                               []<class T>(T) { return kernels<FftKernels<T>>().lanes; })) {}

  FftPlan cheapest() {
    search(0, 1, 1);
    return best_;
  }

 private:
  // Tries the lengths of axis `a` from the shortest, until one box covers it.
  void search(int a, Index points, Index boxes) {
    if (a == layer_.rank) return consider(points / 2, boxes);
    const bool pointwise = layer_.axes[a].taps == 1 && a != layer_.inner();
    const bool halved = points == 1 && !pointwise;
    const Index least = a == layer_.inner() ? greater(lanes_, kSmallestTile / points)
                        : halved            ? kShortestHalvedSide
                                            : 1;
    Index length = power_of_two_from(greater(least, window_extent(layer_, a, 1)));
    for (int i = 0; i < kSizesPerAxis + halved && length <= kMemoryLimit / points;
         ++i, length *= 2) {
      plan_.tile[a] = length;
      plan_.box[a] = lesser(steps_[a], steps_in(layer_, a, length));
      search(a + 1, points * length, boxes * ceil_div(steps_[a], plan_.box[a]));
      if (pointwise || plan_.box[a] == steps_[a]) return;
    }
  }

  // In bytes, for one thread that takes one target channel at a time and meets an uneven box.
  double least_memory(Index points, double spectrum_bytes) const {
    const double sources = layer_.source_channels, filters = sources * phases_;
    // An uneven box keeps its window and its sums beside their spectra.
    const double tiles = filters + 2 * (sources + phases_), twiddles = 1;
    const double marks = (2 * phases_ + 3) * Marks::bytes_for(2 * points);
    return (tiles + twiddles) * spectrum_bytes + marks + layer_.staged_bytes;
  }

  void consider(Index points, Index boxes) {
    const double bytes = 2.0 * item_ * points + 128;  // of a spectrum
    const double sources = layer_.source_channels, filters = sources * phases_;
    const double spare = kMemoryLimit - least_memory(points, bytes);
    if (spare < 0) return;

    const Index all_targets = layer_.target_channels;
    const double budget = std::min(kFilterBudget, filters * bytes + spare);
    const Index held = how_many_fit(budget, filters * bytes, layer_.groups * all_targets);
    plan_.boxes = boxes;
    plan_.groups = greater(1, held / all_targets);
    plan_.targets = even_part(all_targets, held);
    const bool reuses = sources > 1 && plan_.targets > 1;
    plan_.bundle =
        how_many_fit(kBundleBudget, sources * bytes, reuses ? lesser(plan_.boxes, 4) : 1);
    plan_.chunk =
        how_many_fit(kChunkBudget, plan_.bundle * phases_ * bytes, lesser(plan_.targets, 16));
    estimate(points, bytes);
    if (!best_.applies() || plan_.slots < best_.slots) best_ = plan_;
  }

  void estimate(Index points, double bytes) {
    const double vectors = 1.0 * points / lanes_, lines = 1.0 * points / plan_.tile[layer_.inner()];
    const double spill = std::max(0.0, std::log2(3 * bytes / kL2));
    constexpr double kTwist = 3;
    const double transform = vectors * (3.1 * std::log2(points) + kTwist + 5 * spill) + 60;
    // Starting a row costs more in a volume, whose rows lie on many more pages.
    const bool is_volume = std::ranges::count_if(plan_.tile, [](Index n) { return n > 1; }) > 2;
    const double line = is_volume ? 24 : 12;
    const auto move = [&](const Tensor& tensor, Index channels) {
      const bool strided = tensor.interleaved && channels < 4;
      return 2 * (vectors * (tensor.interleaved ? 10 : 7) + strided * 1.0 * points + line * lines +
                  250.0 / channels);
    };
    const double sources = layer_.source_channels, targets = layer_.target_channels;
    const double rereads = ceil_div(layer_.target_channels, plan_.targets);
    const double box = rereads * sources * (transform + move(layer_.source, sources)) +
                       targets * phases_ * (transform + move(layer_.target, plan_.chunk)) +
                       targets * phases_ * sources * vectors * (4.5 + 8.0 / plan_.bundle);
    const double filters =
        targets * sources * (phases_ * (transform + 14 * vectors) + layer_.taps());
    if (layer_.pass == Pass::backward_weight) {
      // Each part ends in transforms of its own. Threads are worth a few times the usual overhead.
      plan_.parts = choose_parts(layer_, plan_.boxes, filters / (4 * box * plan_.boxes));
    }
    const double twiddles = 2.0 * *std::max_element(plan_.tile.begin(), plan_.tile.end());
    plan_.slots = layer_.groups * (plan_.boxes * box + plan_.parts * filters) + twiddles +
                  20.0 * layer_.taps() + 10000;
  }

  const Layer& layer_;
  const Point steps_;
  const Index phases_, item_, lanes_;
  FftPlan plan_, best_;
};

// Short filters leave too little to save, unless many channels share each transform.
bool might_pay(const Layer& layer) {
  const Point taps = layer.lengths(&Axis::taps);
  const bool shares = lesser(layer.source_channels, layer.target_channels) >= 4;
  return *std::ranges::max_element(taps) >= 5 && (shares || layer.taps() >= 28) &&
         std::ranges::count_if(taps, [](Index n) { return n > 1; }) <= kMostAxes;
}

}  // namespace

FftPlan plan_fft(const Layer& layer) { return Planner(layer).cheapest(); }

double fft_slots(const Layer& layer) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  if (layer.direct || layer.log_quantize || !might_pay(layer)) return kNever;
  if (layer.taps() > kMostFftTaps) {
    const Point taps = layer.lengths(&Axis::taps);
    const int a = static_cast<int>(std::ranges::max_element(taps) - taps.begin());
    return 2 * fft_slots(layer.slice_taps(a, 0, ceil_div(taps[a], 2)));
  }
  const FftPlan plan = plan_fft(layer);
  return plan.applies() ? plan.slots : kNever;
}

}  // namespace convops::cpu
