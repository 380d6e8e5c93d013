#include "conv/tiles/borders.h"

#include <algorithm>

namespace convops::cpu {
namespace {

// The steps at which tap `t` of axis `a` meets the source.
Range steps_inside(const Layer& layer, int a, Index t, Index steps) {
  const Axis& axis = layer.axes[a];
  const Index position = t * axis.dilation + axis.origin;
  const Index start = layer.transposed() ? -floor_div(position, axis.stride) : position;
  const Index step = layer.transposed() ? 1 : axis.stride;
  const Index begin = std::clamp<Index>(ceil_div(-start, step), 0, steps);
  return {begin, std::clamp(ceil_div(axis.source - start, step), begin, steps) - begin};
}

}  // namespace

double share_after_skipping(const Layer& layer) {
  using namespace tuning::borders;
  if (layer.padding_mode != PaddingMode::zeros || layer.taps() > kMostTaps ||
      layer.source_channels * layer.target_channels < kFewestPairs) {
    return 1;
  }
  const Point steps = step_counts(layer);
  double share = kOverhead;
  for (int a = 0; a < layer.rank; ++a) {
    double inside = 0;
    for (Index t = 0; t < layer.axes[a].taps; ++t)
      inside += steps_inside(layer, a, t, steps[a]).count;
    share *= inside / layer.axes[a].taps / steps[a];
  }
  return share < kLargestShare ? share : 1;
}

Borders::Borders(const Layer& layer, const Sweep& sweep) : rank_(sweep.rank) {
  if (share_after_skipping(layer) == 1) return;
  const Point pitch = dense_strides(layer.lengths(&Axis::taps), rank_);
  reaches_.resize(sweep.taps.size());
  for (int a = 0; a < rank_; ++a) {
    std::vector<Index>& cuts = cuts_[a] = {0, sweep.steps[a]};
    for (Index t = 0; t < count_of(reaches_); ++t) {
      const Index along = sweep.taps[t].index / pitch[a] % layer.axes[a].taps;
      const Range inside = steps_inside(layer, a, along, sweep.steps[a]);
      reaches_[t].begin[a] = inside.begin;
      reaches_[t].size[a] = inside.count;
      cuts.insert(cuts.end(), {inside.begin, inside.end()});
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    cut_counts_[a] = count_of(cuts) - 1;
  }
}

Box Borders::reach(Index t, const Box& box) const {
  if (!are_skipped()) return box;
  Box part;
  for (int a = 0; a < rank_; ++a) {
    const Index end =
        lesser(box.begin[a] + box.size[a], reaches_[t].begin[a] + reaches_[t].size[a]);
    part.begin[a] = greater(box.begin[a], reaches_[t].begin[a]);
    part.size[a] = greater(0, end - part.begin[a]);
  }
  return part;
}

}  // namespace convops::cpu
