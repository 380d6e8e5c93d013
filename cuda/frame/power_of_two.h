#pragma once

#include <cfloat>
#include <cmath>

#include "cuda/frame/hardware.h"

namespace convops::cuda {

// For a normal number: a significand above the square root of two carries into the exponent.
CONVOPS_DEVICE float round_significand(float v) {
  constexpr std::uint32_t kOne = 1 << 23, kAboveRoot = 0x3504F4;
  return __uint_as_float((__float_as_uint(v) + kOne - kAboveRoot) & -kOne);
}

CONVOPS_DEVICE double round_significand(double v) {
  constexpr long long kOne = 1LL << 52, kAboveRoot = 0x6A09E667F3BCD;
  return __longlong_as_double((__double_as_longlong(v) + (kOne - kAboveRoot)) & -kOne);
}

// The nearest power of two on a log scale, at most `cap`, with the sign of `v`. 0 and NaN stay.
template <class T>
CONVOPS_DEVICE T nearest_power_of_two(T v, T cap = 1) {
  constexpr T kSmallestNormal = sizeof(T) == 4 ? FLT_MIN : DBL_MIN;
  const T size = std::abs(v);
  if (!(size < cap)) return size == size ? std::copysign(cap, v) : v;
  if (size >= kSmallestNormal) return round_significand(v);
  return round_significand(v * T(0x1p64)) * T(0x1p-64);
}

}  // namespace convops::cuda
