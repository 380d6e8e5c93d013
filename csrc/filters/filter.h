// Filters over an array of any rank, with the results of sums in double.
//
// A filter is a list of passes, such as one for each axis of a Gaussian. The result is cut into
// tiles, and each tile's window is read once, taken through all the passes while it is in the
// cache, and written once.
#pragma once

#include <vector>

#include "core/problem.h"
#include "kernels/convert.h"

namespace convops::cpu::filters {

// An Array with any number of axes, of float32, float64 or an integer type.
struct Samples {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::vector<Index> shape, strides;

  void* at(Index offset) const { return static_cast<char*>(data) + offset * item_size(dtype); }
};

// Along this axis, tap t of output o reads position o + t - before. Positions outside the data
// follow `mode`, however far they are, and with PaddingMode::zeros they hold the filter's `fill`.
struct Span {
  int axis;
  Index taps, before;
  PaddingMode mode;
};

struct Pass {
  std::vector<Span> spans;
  // One axis of float64, which lists the taps in the C order of the spans. Without it, the pass is
  // the mean of its one span.
  Array weights;
  bool skips_zeros = false;  // a tap whose weight is zero is then no part of the window
};

struct Filter {
  std::vector<Pass> passes;  // if several, each has one span, on an axis of its own
  double fill = 0;
  Merge merge;
};

// If y holds integers, each pass truncates its results toward zero and wraps them into y's type.
// x and y do not overlap, and x is empty only if y is. They have the same shape, except along the
// spans of a lone pass.
void run_filter(const Filter& filter, const Samples& x, const Samples& y);

}  // namespace convops::cpu::filters
