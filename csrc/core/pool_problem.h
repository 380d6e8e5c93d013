#pragma once

#include "core/integers.h"

namespace convops {

constexpr int kMaxPoolAxes = 3;
constexpr int kMostNotedTaps = 64;  // of a window whose maximum is noted for its gradient

// The taps of a window, along one axis, that fall within some bounds.
struct TapRange {
  Index first = 0, count = 0;
};

// Windows over x (N, C, *n) that give y (N, C, *m). Along each axis, tap t of output o reads
// position o * stride + t * dilation - before. Every window has a tap inside x.
struct PoolProblem {
  DType arithmetic = DType::f32;  // an integer x is compared in its own type
  bool count_padding = false;     // an average also counts the taps from -before to n + after - 1
  Index window[kMaxPoolAxes] = {1, 1, 1};
  Index stride[kMaxPoolAxes] = {1, 1, 1};
  Index dilation[kMaxPoolAxes] = {1, 1, 1};
  Index before[kMaxPoolAxes] = {};
  Index after[kMaxPoolAxes] = {};

  constexpr Index position(int axis, Index output, Index tap) const {
    return output * stride[axis] + tap * dilation[axis] - before[axis];
  }

  constexpr Index extent(int axis) const { return (window[axis] - 1) * dilation[axis] + 1; }

  // The taps of `output` at positions from `begin` to `end` - 1.
  constexpr TapRange taps_within(int axis, Index output, Index begin, Index end) const {
    const Index start = position(axis, output, 0), step = dilation[axis];
    const Index first = start >= begin ? 0 : ceil_div(begin - start, step);
    const Index stop = start + extent(axis) <= end ? window[axis] : ceil_div(end - start, step);
    return {first, stop - first};
  }

  // A float sum of very many terms would drift.
  constexpr DType arithmetic_for_sums(double terms) const {
    return terms > 4096 ? DType::f64 : arithmetic;
  }

  // This axis's factor in the divisor of an average.
  constexpr Index counted_taps(int axis, Index output, Index length) const {
    return count_padding ? taps_within(axis, output, -before[axis], length + after[axis]).count
                         : taps_within(axis, output, 0, length).count;
  }
};

}  // namespace convops
