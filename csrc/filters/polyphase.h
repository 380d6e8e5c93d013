// Upsampling, a filter and downsampling in one, with no product spent on a zero or on an output
// that is dropped.
#pragma once

#include "core/array.h"

namespace convops::cpu::filters {

// What lies beyond the ends of a signal. The first five are those of PaddingMode.
enum class Extension : int {
  constant,
  reflect,
  symmetric,
  edge,
  wrap,
  antireflect,    // turned by half a circle about the last sample
  antisymmetric,  // mirrored as by `symmetric`, and negated
  smooth,         // on the line through the last two samples
  line,           // on the line through the first and the last sample
};

// y[m] is the sum over i of x[i] * h[m * down + shift - i * up].
struct Polyphase {
  Index up, down, shift;
  Extension extension;
  double fill;  // for Extension::constant
};

// x is (outer, n, inner) and y is (outer, m, inner), and neither is empty. y and h, which has one
// axis, are of the arithmetic type. x may be of any type that kernels/convert.h takes with that.
void run_polyphase(const Polyphase& problem, const Array& h, const Array& x, const Array& y);

}  // namespace convops::cpu::filters
