#include "conv/fft/blocking.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "conv/fft/marks.h"
#include "conv/fft/transform.h"
#include "conv/tiles/blocking.h"
#include "core/isa.h"
#include "kernels/fft.h"

namespace convops::cpu {
namespace {

using namespace tuning::fft;

// What one thread may take, in bytes. It leaves room for the rest under the documented bound.
constexpr double kMemoryLimit = 13.5 * (1 << 20);

Index power_of_two_from(Index n) { return std::bit_ceil(static_cast<std::uint64_t>(n)); }

Index how_many_fit(double budget, double each, Index most) {
  return static_cast<Index>(std::clamp(budget / each, 1.0, 1.0 * most));
}

// Whether one box can take a whole axis, because the part of its window that wraps around the tile
// is zero padding, and meets zero padding there.
bool wraps_harmlessly(const Layer& layer, int a, Index length) {
  const Axis& axis = layer.axes[a];
  if (axis.stride > 1 || axis.dilation > 1 || layer.padding_mode != PaddingMode::zeros)
    return false;
  const Index leading = layer.transposed() ? axis.taps - 1 + axis.origin : -axis.origin;
  const Index overhang = axis.target + axis.taps - 1 - length;
  return leading + axis.source <= length && overhang <= leading && axis.target <= length;
}

// The most steps whose window fits `length` positions.
Index steps_in(const Layer& layer, int a, Index length) {
  const Axis& axis = layer.axes[a];
  if (axis.taps == 1) return length;
  if (wraps_harmlessly(layer, a, length)) return axis.target;
  const Index reach = (axis.taps - 1) * axis.dilation;
  const Index dense = layer.transposed() ? length - ceil_div(reach, axis.stride)
                                         : floor_div(length - reach - 1, axis.stride) + 1;
  return greater(dense, length / axis.taps);
}

class TileSearch {
 public:
  explicit TileSearch(const Layer& layer)
      : layer_(layer),
        steps_(step_counts(layer)),
        phases_(phase_count(layer)),
        item_(item_size(layer.arithmetic)),
        limit_(kMemoryLimit + layer.spare_bytes),
        lanes_(with_arithmetic(layer.arithmetic,
                               []<class T>(T) { return kernels<FftKernels<T>>().lanes; })) {}

  FftBlocking cheapest() {
    search(0, 1, 1);
    return best_;
  }

 private:
  // Tries the lengths of axis `a` from the shortest, until one box covers it.
  void search(int a, Index points, Index boxes) {
    if (a == layer_.rank) {
      if (points % kSmallestTile == 0) consider(points / 2, boxes);
      return;
    }
    const bool pointwise = layer_.axes[a].taps == 1 && a != layer_.inner();
    const bool halved = points == 1 && !pointwise;
    const Index least = a == layer_.inner()
                            ? greater(lanes_, kSmallestTile / std::gcd(points, kSmallestTile))
                        : halved ? kShortestHalvedSide
                                 : 1;
    const Index taps = layer_.axes[a].taps, window = greater(least, window_extent(layer_, a, 1));
    // An odd factor needs a butterfly after it, in each half of a halved side.
    const Index odd_unit = (halved ? 4 : 2) * (a == layer_.inner() ? lanes_ : 1);
    const bool takes_odd = layer_.taps() > kHugeFilterTaps && taps >= kShortestOddSide;
    Index power = power_of_two_from(window);
    for (int i = 0; i < kSizesPerAxis + halved && power / 2 <= limit_ / points; ++i, power *= 2) {
      for (const Index length : {power / 8 * 5, power / 4 * 3, power}) {
        const bool is_odd = length < power;
        if (is_odd && (!takes_odd || length % odd_unit != 0 || length < window)) continue;
        trial_.tile[a] = length;
        trial_.box[a] = lesser(steps_[a], steps_in(layer_, a, length));
        search(a + 1, points * length, boxes * ceil_div(steps_[a], trial_.box[a]));
        if (pointwise || trial_.box[a] == steps_[a]) return;
      }
    }
  }

  // In bytes, for a thread that takes one target channel at a time and meets an uneven box.
  double thread_memory(Index points, double spectrum_bytes) const {
    // It keeps its window and its sums beside their spectra, of which a lone one is used in place.
    const double sources = layer_.source_channels;
    const bool in_place =
        sources * layer_.target_channels * phases_ == 1 && !layer_.is_weight_gradient();
    const double tiles = 2 * (sources + phases_) - in_place;
    // It has two sets of marks for each phase, and three more.
    const double marks = (2 * phases_ + 3) * Marks::bytes_for(2 * points);
    const Axis& inner = layer_.axes[layer_.inner()];
    const double row_strips =
        lesser(inner.taps, ceil_div(inner.taps * inner.dilation, lanes_) + phases_ * inner.stride);
    const double strips =
        layer_.taps() / inner.taps * row_strips * (lanes_ * item_ + 2 * sizeof(Index));
    return tiles * spectrum_bytes + marks + strips;
  }

  void consider(Index points, Index boxes) {
    const double bytes = 2.0 * item_ * points + 2 * kCacheLine;  // of a spectrum, with its gaps
    const double sources = layer_.source_channels, filters = sources * phases_;
    const double twiddles = 1.0 * item_ * std::reduce(trial_.tile.begin(), trial_.tile.end());
    const double own = thread_memory(points, bytes);
    const double spare = limit_ - own - filters * bytes - twiddles;
    if (spare < 0) return;

    const Index all_targets = layer_.target_channels;
    const double budget = std::min(kFilterBytes, filters * bytes + spare);
    const Index held = how_many_fit(budget, filters * bytes, layer_.groups * all_targets);
    // Each further thread brings its own limit, and takes the rest from what the filters have left.
    const double left = spare - std::max(budget - filters * bytes, 0.0);
    trial_.most_threads = own > kMemoryLimit ? how_many_fit(left + own - kMemoryLimit,
                                                            own - kMemoryLimit, kMaxThreads)
                                             : kMaxThreads;
    trial_.boxes = boxes;
    trial_.groups = greater(1, held / all_targets);
    trial_.targets = even_part(all_targets, held);
    const bool reuses = sources > 1 && trial_.targets > 1;
    trial_.bundle = how_many_fit(kBundleBytes, sources * bytes,
                                 reuses ? lesser(trial_.boxes, kLargestBundle) : 1);
    trial_.chunk = how_many_fit(kChunkBytes, trial_.bundle * phases_ * bytes,
                                lesser(trial_.targets, kLargestChunk));
    estimate(points, bytes);
    if (!best_.exists() || trial_.slots < best_.slots) best_ = trial_;
  }

  double transform_slots(Index points, double bytes) const {
    const double spill = std::max(0.0, std::log2(kSpectraInUse * bytes / kL2Bytes));
    return 1.0 * points / lanes_ * (kButterfly * std::log2(points) + kTwist + kSpill * spill) +
           kTransformCall;
  }

  // Both halves of one channel's tile, when so many channels are moved together.
  double move_slots(const Tensor& tensor, Index channels, Index points) const {
    const double vectors = 1.0 * points / lanes_, rows = 1.0 * points / trial_.tile[layer_.inner()];
    const bool is_volume = std::ranges::count_if(trial_.tile, [](Index n) { return n > 1; }) > 2;
    const bool is_strided = tensor.interleaved && channels < tuning::kFewestInterleaved;
    return 2 *
           (vectors * (tensor.interleaved ? kMovePixels : kMovePlanes) + (is_strided ? points : 0) +
            (is_volume ? kVolumeRow : kRow) * rows + kMoveCall / channels);
  }

  void estimate(Index points, double bytes) {
    const double vectors = 1.0 * points / lanes_, transform = transform_slots(points, bytes);
    const double sources = layer_.source_channels, targets = layer_.target_channels;
    const double rounds = ceil_div(layer_.target_channels, trial_.targets);
    const double box =
        rounds * sources * (transform + move_slots(layer_.source, sources, points)) +
        targets * phases_ * (transform + move_slots(layer_.target, trial_.chunk, points)) +
        targets * phases_ * sources * vectors * (kMultiply + kLoadFilter / trial_.bundle);
    const double filters =
        targets * sources * (phases_ * (transform + kPlaceFilter * vectors) + layer_.taps());
    if (layer_.is_weight_gradient()) {
      trial_.parts =
          choose_parts(layer_, trial_.boxes, filters / (kPartTolerance * box * trial_.boxes));
    }
    const double twiddles = kTwiddle * *std::ranges::max_element(trial_.tile);
    trial_.slots = layer_.groups * (trial_.boxes * box + trial_.parts * filters) + twiddles +
                   kTap * layer_.taps() + kLayer;
  }

  const Layer& layer_;
  const Point steps_;
  const Index phases_, item_;
  const double limit_;  // in bytes, on one thread
  const Index lanes_;
  FftBlocking trial_, best_;
};

}  // namespace

FftBlocking choose_fft_blocking(const Layer& layer) { return TileSearch(layer).cheapest(); }

}  // namespace convops::cpu
