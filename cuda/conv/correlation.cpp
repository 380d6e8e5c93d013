#include "cuda/conv/correlation.h"

#include <algorithm>
#include <numeric>

#include "core/integers.h"

namespace convops::cuda {
namespace {

// Taps `period` apart belong to one phase.
Index period_of(const ConvProblem& problem, int axis) {
  return problem.stride[axis] / std::gcd(problem.stride[axis], problem.dilation[axis]);
}

Index count_phases(const ConvProblem& problem, int axis, Index filter) {
  return lesser(period_of(problem, axis), filter);
}

// The phases from `begin` to `end` of an axis of gx with `length` positions. The taps are walked
// backwards, so that gy is walked forwards.
CorrelationAxis backward_axis(const ConvProblem& problem, int axis, Index length, Index filter,
                              Index begin, Index end) {
  const Index stride = problem.stride[axis], dilation = problem.dilation[axis];
  const Index period = period_of(problem, axis), shift = begin * dilation - problem.before[axis];
  CorrelationAxis along;
  along.phases = end - begin;
  along.taps = ceil_div(filter - begin, period);
  along.w_origin = begin + (along.taps - 1) * period;
  along.w_step = -period;
  along.full_phases = lesser(along.phases, filter - along.w_origin);
  const Index first = ceil_div(-shift - (along.phases - 1) * dilation, stride);
  along.places = floor_div(length - 1 - shift, stride) + 1 - first;
  along.tap_step = along.taps > 1 ? dilation / (stride / period) : 1;
  along.in_origin = first - (along.taps - 1) * along.tap_step;
  along.out_origin = first * stride + shift;
  along.out_step = stride;
  along.phase_step = along.phases > 1 ? dilation : 1;
  return along;
}

Correlation forward_correlation(const Subproblem& sub) {
  const ConvProblem& problem = sub.problem;
  Correlation c{.arithmetic = problem.arithmetic,
                .log_quantize = problem.log_quantize,
                .x = sub.x,
                .w = Weights(sub.w, problem.groups),
                .y = sub.y,
                .zero_points = sub.zero_points};
  for (int axis = 0; axis < c.rank(); ++axis) {
    c.axes[axis] = {.places = sub.y.shape[2 + axis],
                    .taps = sub.w.shape[2 + axis],
                    .in_origin = -problem.before[axis],
                    .in_step = problem.stride[axis],
                    .tap_step = problem.dilation[axis]};
  }
  return c;
}

// The end of the range of phases that starts at `begin` and shares one correlation.
Index end_of_phases(const ConvProblem& problem, int axis, Index filter, Phases shared,
                    Index begin) {
  // The phases of a dilated filter lie far apart, and would share few places.
  if (problem.dilation[axis] > 1) return begin + 1;
  const Index period = period_of(problem, axis), full_phases = (filter - 1) % period + 1;
  if (shared == Phases::with_equal_taps && begin < full_phases) return full_phases;
  return count_phases(problem, axis, filter);
}

// There is one correlation for each way to take a range of phases from every axis.
void for_each_backward_correlation(const Subproblem& sub, Phases shared,
                                   const std::function<void(const Correlation&)>& body) {
  const ConvProblem& problem = sub.problem;
  Correlation c{.arithmetic = problem.arithmetic,
                .log_quantize = problem.log_quantize,
                .x = sub.y,
                .w = Weights(sub.w, problem.groups).transposed(),
                .y = sub.x,
                .zero_points = sub.zero_points};
  const auto visit = [&](const auto& self, int axis, bool fills) -> void {
    c.fills_y = fills;
    if (axis == c.rank()) return body(c);
    const Index filter = sub.w.shape[2 + axis], phases = count_phases(problem, axis, filter);
    for (Index begin = 0, end = 0; begin < phases; begin = end) {
      end = end_of_phases(problem, axis, filter, shared, begin);
      c.axes[axis] = backward_axis(problem, axis, c.y.shape[2 + axis], filter, begin, end);
      if (c.axes[axis].places > 0) {
        self(self, axis + 1, fills && end - begin == problem.stride[axis]);
      }
    }
  };
  visit(visit, 0, true);
}

}  // namespace

Weights::Weights(const Array& w, Index groups) : Array(w), groups(groups) {
  shape[0] /= groups;
  group_stride = shape[0] * strides[0];
}

Weights Weights::transposed() const {
  Weights swapped = *this;
  static_cast<Array&>(swapped) = swap_axes(0, 1);
  return swapped;
}

Index Correlation::pixels() const {
  Index count = x.shape[0];
  for (const CorrelationAxis& along : axes) count *= along.places;
  return count;
}

Index Correlation::phases() const {
  Index count = 1;
  for (const CorrelationAxis& along : axes) count *= along.phases;
  return count;
}

bool Correlation::has_only_full_phases() const {
  return std::ranges::all_of(axes,
                             [](const auto& axis) { return axis.full_phases == axis.phases; });
}

void for_each_correlation(const Subproblem& sub, Phases shared,
                          const std::function<void(const Correlation&)>& body) {
  if (sub.pass == Pass::backward_input) return for_each_backward_correlation(sub, shared, body);
  body(forward_correlation(sub));
}

bool leaves_gaps(const ConvProblem& problem, const Array& w) {
  for (int axis = 0; axis < w.rank - 2; ++axis) {
    if (count_phases(problem, axis, w.shape[2 + axis]) < problem.stride[axis]) return true;
  }
  return false;
}

}  // namespace convops::cuda
