#include "conv/gemm/taps_blocking.h"

#include <cmath>

namespace convops::cpu {
namespace {

using namespace tuning::gemm_taps;

// From a pixel's first tap to its last.
Index reach(const Axis& axis) { return (axis.taps - 1) * axis.dilation; }

// The target's positions, and any beyond it that a tap reaches.
Range reached(const Axis& axis) {
  const Index begin = lesser(axis.origin, 0);
  const Index end = axis.origin + (axis.source - 1) * axis.stride + reach(axis) + 1;
  return {begin, greater(end, axis.target) - begin};
}

// Those of `count` points, `step` apart from 0 on, that lie from `low` to `high`.
Range points_within(Index low, Index high, Index step, Index count) {
  const Index first = greater(ceil_div(low, step), 0);
  return {first, lesser(floor_div(high, step) + 1, count) - first};
}

}  // namespace

Reaching::Reaching(const Layer& layer, const Box& box) {
  bool is_empty = false;
  for (int a = 0; a < layer.rank; ++a) {
    const Axis& axis = layer.axes[a];
    const Index low = box.begin[a] - axis.origin, high = low + box.size[a] - 1;
    const Range sources = points_within(low - reach(axis), high, axis.stride, axis.source);
    const Range filter =
        points_within(low - (sources.end() - 1) * axis.stride, high - sources.begin * axis.stride,
                      axis.dilation, axis.taps);
    pixels.begin[a] = sources.begin, pixels.size[a] = sources.count;
    taps.begin[a] = filter.begin, taps.size[a] = filter.count;
    corner[a] = greater(box.begin[a] - reach(axis), reached(axis).begin);
    is_empty |= sources.count <= 0 || filter.count <= 0;
  }
  if (is_empty) pixels = taps = {};
}

TapsBlocking::TapsBlocking(const Layer& layer)
    : task{.box = layer.lengths(&Axis::target),
           .groups = layer.groups,
           .sources = even_part(layer.source_channels, kDeepest),
           .targets = layer.target_channels} {
  fit_to_task(layer);
  const double block = tuning::kBlockBytes / item_size(layer.arithmetic);
  while (tile_values(layer) > kTileBlocks * block && halve(layer)) fit_to_task(layer);
  fits = tile_values(layer) <= kMostTileBlocks * block;
}

TapsBlocking TapsBlocking::cut_for(const Layer& layer, int threads) const {
  TapsBlocking cut = *this;
  const auto is_balanced = [&](double tasks) {
    return std::ceil(tasks / threads) * threads <= kBalanced * tasks;
  };
  while (!is_balanced(cut.tasks(layer)) && cut.halve(layer)) cut.fit_to_task(layer);
  const double pixels = layer.product(&Axis::source),
               columns = layer.target_channels * layer.taps();
  const double blocks =
      layer.groups * std::ceil(columns / cut.columns) * std::ceil(pixels / cut.pixels);
  cut.shares_products =
      cut.boxes(layer) > 1 && layer.source_channels >= kShallowestShared && is_balanced(blocks) &&
      layer.groups * columns * pixels * item_size(layer.arithmetic) <= kSharedBytes;
  return cut;
}

double TapsBlocking::boxes(const Layer& layer) const {
  double count = 1;
  for (int a = 0; a < layer.rank; ++a) count *= ceil_div(layer.axes[a].target, task.box[a]);
  return count;
}

double TapsBlocking::pixels_of_a_box(const Layer& layer) const {
  double count = 1;
  for (int a = 0; a < layer.rank; ++a) {
    const Axis& axis = layer.axes[a];
    count *= lesser(axis.source, ceil_div(task.box[a] + reach(axis), axis.stride));
  }
  return count;
}

double TapsBlocking::tile_values(const Layer& layer) const {
  double count = task.groups * task.targets;
  for (int a = 0; a < layer.rank; ++a) count *= extent[a];
  return count;
}

double TapsBlocking::tasks(const Layer& layer) const {
  return boxes(layer) * ceil_div(layer.groups, task.groups) *
         ceil_div(layer.target_channels, task.targets);
}

// Each cut repeats more work than the one before it: none, reading the source, packing the weights,
// and at last the products of the pixels that reach two boxes.
bool TapsBlocking::halve(const Layer& layer) {
  int widest = 0;
  const auto reaches = [&](int a) { return (task.box[a] - 1.0) / (reach(layer.axes[a]) + 0.5); };
  for (int a = 0; a < layer.rank && (reach(layer.axes[widest]) > 0 || reaches(widest) == 0); ++a) {
    if (reaches(a) > reaches(widest)) widest = a;
  }
  const bool is_free = reach(layer.axes[widest]) == 0 && task.box[widest] > 1;
  const bool has_many_columns = task.targets * layer.taps() >= 2 * kColumns;
  const bool has_many_pixels = is_free && pixels_of_a_box(layer) >= 2 * kPixels;
  Index* side = &task.box[widest];
  if (task.groups > 1) {
    side = &task.groups;
  } else if (task.targets > 1 && !has_many_pixels && (has_many_columns || !is_free)) {
    side = &task.targets;
  } else if (reaches(widest) < kShortestSide) {
    return false;
  }
  *side = ceil_div(*side, 2);
  return true;
}

void TapsBlocking::fit_to_task(const Layer& layer) {
  for (int a = 0; a < layer.rank; ++a) {
    const Axis& axis = layer.axes[a];
    extent[a] = lesser(task.box[a] + 2 * reach(axis), reached(axis).count);
  }
  const Index widest = kColumns * item_size(DType::f32) / item_size(layer.arithmetic);
  const Index units = ceil_div(task.targets * layer.taps(), tuning::kChannelUnit);
  columns = even_part(units, widest / tuning::kChannelUnit) * tuning::kChannelUnit;
  pixels = static_cast<Index>(std::min<double>(pixels_of_a_box(layer), kPixels));
}

}  // namespace convops::cpu
