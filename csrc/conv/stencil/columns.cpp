#include "conv/stencil/columns.h"

namespace convops::cpu {

double estimate_sliding(const CostModel& m, int axis, double load) {
  const Layer& layer = m.layer;
  const TapSpacing spacing = tap_spacing(layer, axis);
  const double run = ceil_div(layer.axes[axis].taps, std::abs(spacing.index));
  const bool slides = m.size[axis] >= shortest_slide(layer, axis);
  const double height = slides ? run / std::ceil(run / kMaxColumnHeight) : 1;
  const double outputs =
      lesser(kStencilOutputs, ceil_div(m.size[axis], slides ? spacing.offset : 1));
  const double weight_loads =
      layer.is_weight_gradient() ? tuning::stencil::kGradientWeightLoads : 1;
  const double loads = (outputs + height - 1) * load + height * weight_loads;
  // A column waits for its multiply-adds, its loads, or the chain of additions to one output.
  const double column = std::max({outputs * height, loads, tuning::kMultiplyLatency * height});
  return (m.costs.multiply * column + m.costs.column) / (outputs * height);
}

Columns::Columns(const Layer& layer, const Sweep& sweep, int axis, Index channel_pitch,
                 Weights weights, Index weight_pitch)
    : window_pitch_(sweep.pitch), axis_(axis) {
  const TapSpacing spacing = tap_spacing(layer, axis);
  const bool slides = sweep.size[axis] >= shortest_slide(layer, axis);
  const Index taps = layer.axes[axis].taps, all_taps = layer.taps();
  const Index tap_pitch = dense_strides(layer.lengths(&Axis::taps), layer.rank)[axis];
  const bool dense = weights == in_c_order;
  spacing_ = slides ? spacing.offset : 1;
  weight_step_ = spacing.index * (dense ? tap_pitch : layer.filter.strides[axis]) * weight_pitch;

  std::vector<Index> heights(taps);  // of the column that starts at each tap
  for (const Sweep::TapRun& run : sweep.tap_runs(axis, slides ? kMaxColumnHeight : 1)) {
    heights[run.first.index] = run.count;
  }
  columns_.reserve(all_taps * layer.source_channels);
  for (const Sweep::Phase& phase : sweep.phases) {
    Phase& listed = phases_.emplace_back(Phase{count_of(columns_), {}});
    // In the filter's order, so that a slice of the layer along another axis sums as the whole
    // does.
    const auto first = sweep.taps.begin() + phase.first_tap;
    std::vector<Sweep::Tap> in_order(first, first + phase.taps);
    std::ranges::sort(in_order, {}, &Sweep::Tap::index);
    for (Index height = 1; height <= lesser(taps, kMaxColumnHeight); ++height) {
      for (const Sweep::Tap& tap : in_order) {
        if (heights[tap.index / tap_pitch % taps] != height) continue;
        for (Index c = 0; c < layer.source_channels; ++c) {
          const Index weight =
              dense ? c * all_taps + tap.index : c * layer.filter.source_stride + tap.weight;
          columns_.push_back({c * channel_pitch + tap.pixel, weight * weight_pitch});
        }
        listed.of_height[height] += layer.source_channels;
      }
    }
  }
}

void Columns::list_strips(Point size, int rank, const Point& target_strides,
                          std::vector<Strip>& strips) const {
  const Index length = size[axis_];
  size[axis_] = lesser(length, spacing_);
  strips.clear();
  strips.reserve(volume(size, rank));
  for_each_position(size, rank, [&](const Point& start) {
    strips.push_back({.source = dot(start, window_pitch_, rank),
                      .target = dot(start, target_strides, rank),
                      .length = ceil_div(length - start[axis_], spacing_)});
  });
}

}  // namespace convops::cpu
