// Describes a sweep to the stencil kernels: its taps as columns, and its boxes as strips.
#pragma once

#include <algorithm>
#include <vector>

#include "conv/cost_model.h"
#include "conv/tiles/sweep.h"
#include "kernels/stencil.h"

namespace convops::cpu {

// The shortest side of a box along which the kernels slide. Taps that are far apart would leave
// strips too short to be worth it.
inline Index shortest_slide(const Layer& layer, int axis) {
  const Index spacing = tap_spacing(layer, axis).offset;
  return spacing == 1 ? 1 : tuning::stencil::kShortestStrip * spacing;
}

// The slots of one tap for one vector of outputs, when a column slides along `axis` and a vector of
// the source costs `load`.
double estimate_sliding(const CostModel& model, int axis, double load);

class Columns {
 public:
  // How the kernel reaches its weights.
  enum Weights { in_filter, in_c_order };

  // The kernel slides along `axis`. A weight's offset is multiplied by `weight_pitch`.
  Columns(const Layer& layer, const Sweep& sweep, int axis, Index channel_pitch, Weights weights,
          Index weight_pitch = 1);

  // Fills in the geometry of a phase of `size` steps, of which the first `rank` axes make strips.
  template <class... Types>
  void describe(Stencil<Types...>& stencil, Index phase, const Point& size, int rank,
                const Point& target_strides, std::vector<Strip>& strips) const {
    list_strips(size, rank, target_strides, strips);
    stencil.strips = strips.data();
    stencil.strip_count = count_of(strips);
    stencil.source_step = spacing_ * window_pitch_[axis_];
    stencil.target_step = spacing_ * target_strides[axis_];
    stencil.weight_step = weight_step_;
    stencil.columns = columns_.data() + phases_[phase].first;
    std::copy_n(phases_[phase].of_height, kMaxColumnHeight + 1, stencil.columns_of_height);
  }

 private:
  struct Phase {
    Index first;
    Index of_height[kMaxColumnHeight + 1];
  };

  void list_strips(Point size, int rank, const Point& target_strides,
                   std::vector<Strip>& strips) const;

  const Point window_pitch_;
  const int axis_;
  Index spacing_, weight_step_;
  std::vector<Column> columns_;
  std::vector<Phase> phases_;
};

}  // namespace convops::cpu
