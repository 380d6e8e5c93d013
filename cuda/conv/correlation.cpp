#include "cuda/conv/correlation.h"

#include <numeric>

#include "core/integers.h"

namespace convops::cuda {
namespace {

// Taps `period` apart belong to one phase.
Index period_of(const ConvProblem& problem, int axis) {
  return problem.stride[axis] / std::gcd(problem.stride[axis], problem.dilation[axis]);
}

// The phases from `begin` to `end` of an axis of gx with `length` positions. The taps are walked
// backwards, so that gy is walked forwards.
Slide backward_slide(const ConvProblem& problem, int axis, Index length, Index filter, Index begin,
                     Index end) {
  const Index stride = problem.stride[axis], dilation = problem.dilation[axis];
  const Index period = period_of(problem, axis), shift = begin * dilation - problem.before[axis];
  Slide slide;
  slide.phases = end - begin;
  slide.taps = ceil_div(filter - begin, period);
  slide.w_origin = begin + (slide.taps - 1) * period;
  slide.w_step = -period;
  slide.full_phases = lesser(slide.phases, filter - slide.w_origin);
  const Index first = ceil_div(-shift - (slide.phases - 1) * dilation, stride);
  slide.places = floor_div(length - 1 - shift, stride) + 1 - first;
  slide.tap_step = slide.taps > 1 ? dilation / (stride / period) : 1;
  slide.in_origin = first - (slide.taps - 1) * slide.tap_step;
  slide.out_origin = first * stride + shift;
  slide.out_step = stride;
  slide.phase_step = slide.phases > 1 ? dilation : 1;
  return slide;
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
  for (const Slide& slide : axes) count *= slide.places;
  return count;
}

Index Correlation::phases() const {
  Index count = 1;
  for (const Slide& slide : axes) count *= slide.phases;
  return count;
}

Correlation forward_correlation(const ConvProblem& problem, const Array& x, const Array& w,
                                const Array& y) {
  Correlation c{problem.arithmetic, problem.log_quantize, x, Weights(w, problem.groups), y};
  for (int axis = 0; axis < c.rank(); ++axis) {
    Slide& slide = c.axes[axis];
    slide.places = y.shape[2 + axis];
    slide.taps = w.shape[2 + axis];
    slide.in_origin = -problem.before[axis];
    slide.in_step = problem.stride[axis];
    slide.tap_step = problem.dilation[axis];
  }
  return c;
}

void for_each_backward_correlation(const ConvProblem& problem, const Array& gy, const Array& w,
                                   const Array& gx, bool same_taps,
                                   const std::function<void(const Correlation&)>& body) {
  Correlation c{problem.arithmetic, problem.log_quantize, gy,
                Weights(w, problem.groups).transposed(), gx};
  const auto visit = [&](const auto& self, int axis, bool fills) -> void {
    c.fills_y = fills;
    if (axis == c.rank()) return body(c);
    const Index filter = w.shape[2 + axis], period = period_of(problem, axis);
    const Index phases = lesser(period, filter), full = (filter - 1) % period + 1;
    for (Index begin = 0, end = 0; begin < phases; begin = end) {
      // The phases of a dilated filter lie far apart, and would share few places.
      end = problem.dilation[axis] > 1 ? begin + 1 : same_taps && begin < full ? full : phases;
      c.axes[axis] = backward_slide(problem, axis, gx.shape[2 + axis], filter, begin, end);
      if (c.axes[axis].places > 0) {
        self(self, axis + 1, fills && end - begin == problem.stride[axis]);
      }
    }
  };
  visit(visit, 0, true);
}

bool leaves_gaps(const ConvProblem& problem, const Array& w) {
  for (int axis = 0; axis < w.rank - 2; ++axis) {
    if (lesser(period_of(problem, axis), w.shape[2 + axis]) < problem.stride[axis]) return true;
  }
  return false;
}

}  // namespace convops::cuda
