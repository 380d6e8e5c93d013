// Rounding to powers of two, on dense rows of the arithmetic type T.
#pragma once

#include "core/array.h"

namespace convops {

// Below the exponent of every number, so that nothing is rounded to zero.
constexpr int kNoMinExponent = -4096;

template <class T>
struct QuantizeKernels {
  // The nearest power of two on a log scale, with the sign of `src`: at most 2^max_exponent, and
  // zero if below 2^min_exponent. NaN passes through. `dst` may be `src`.
  void (*log_quantize)(const T* src, Index count, T* dst, int min_exponent, int max_exponent);
  // `gradient`, but zero where |x| > 2^max_exponent. `dst` may be either operand.
  void (*mask_saturated)(const T* gradient, const T* x, Index count, T* dst, int max_exponent);
};

}  // namespace convops
