// One-dimensional Winograd transforms. A tile of m outputs under r taps takes n = m + r - 1
// products, one at each of n points:
//
//   y  = collect(n, m) [ evaluate(n, r) w   *  spread(n) x ]
//   gw = collect(n, r) [ evaluate(n, m) gy  *  spread(n) x ]
//
// `evaluate` takes a polynomial's values at the points, `collect` is its transpose, and `spread` is
// the transpose of interpolation. More axes are transformed one after another.
#pragma once

#include "core/array.h"

namespace convops {

constexpr int kMaxPoints = 9;

// Divides a multiple of an even number, modulo 2^32: by the inverse of its odd part, and a shift.
struct ExactDivisor {
  std::uint32_t inverse = 1;
  int shift = 0;
};

// Transforms `count` sets of lines, which start at the offsets in the two tables. The lines of a
// set are a step apart, and their width is a whole number of vectors.
template <class T>
struct Lines {
  const T* source;
  const Index* source_sets;
  Index source_step;
  T* target;
  const Index* target_sets;
  Index target_step;
  Index count, width;
  // Only `collect` heeds the rest.
  bool add = false;
  const T* bias = nullptr;    // as wide as a line
  T* probe = nullptr;         // a vector that turns NaN when a result is not finite
  ExactDivisor divisor = {};  // integers have this, and neither of those two
};

template <class T>
struct WinogradKernels {
  using Transform = void (*)(const Lines<T>&);
  Transform spread[kMaxPoints + 1];
  Transform evaluate[kMaxPoints + 1][kMaxPoints + 1];
  Transform collect[kMaxPoints + 1][kMaxPoints + 1];
};

}  // namespace convops
