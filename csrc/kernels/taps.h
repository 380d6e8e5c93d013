// A filter as a list of taps, each at any offset in a tile. So one loop serves every axis, every
// number of interleaved channels, and filters with holes.
#pragma once

#include <cstdint>

#include "core/array.h"

namespace convops {

// T is float, double, or uint16_t, whose sums wrap and which has only `sum_products`.

// Rows of outputs. If they are shorter than a vector, a whole one must be readable at every tap.
template <class T>
struct TapRows {
  const T* source;
  Index source_pitch;
  T* target;
  Index target_pitch;
  Index rows, length;
};

// What follows a sum. In float a quotient is only good for truncating, and only if the sum is whole
// and below 2^21. In uint16_t the sum must be below 2^15.
struct Division {
  Index divisor = 1;
  bool truncates = false;  // toward zero; the quotient must fit a signed integer of T's size
};

template <class T>
struct TapList {
  Index count;
  const Index* offsets;
  const T* weights;
  // Only `sum_differences` reads these two: the weights before they were rounded, and their sum.
  const double* exact_weights = nullptr;
  T total = 0;
  Division division = {};
};

template <class T>
struct Extremes {
  T least = 0, most = 0;  // with zero among the values, and without NaN
  bool has_nan = false;
};

template <class T>
struct TapKernels {
  Index lanes, block;  // the outputs of a vector, and of a register tile
  // The sum of w * x.
  void (*sum_products)(const TapList<T>&, const TapRows<T>&);
  // The same, as total * a + the sum of w * (x - a), where a is the value at the first tap. An
  // offset that all the values share then costs no digits, and a constant is scaled exactly. The
  // first tap should have the largest weight, or the result could lose its sign.
  void (*sum_differences)(const TapList<T>&, const TapRows<T>&);
  // Adds the values to those that `extremes` describes.
  void (*find_extremes)(const T* values, Index count, Extremes<T>& extremes);
};

}  // namespace convops
