// Elementary functions on vectors, good to a few units in the last place. NaN passes through.
#pragma once

#include "simd/vec.h"

namespace convops::CONVOPS_ISA {

template <class T>
constexpr int kMantissaBits = sizeof(T) == 4 ? 23 : 52;

template <class T>
constexpr int kExponentBias = sizeof(T) == 4 ? 127 : 1023;

template <class T>
CONVOPS_INLINE Mask<T> to_bits(Vec<T> x) {
  return reinterpret_cast<Mask<T>>(x);
}

template <class T>
CONVOPS_INLINE Vec<T> from_bits(Mask<T> bits) {
  return reinterpret_cast<Vec<T>>(bits);
}

template <class T>
CONVOPS_INLINE Mask<T> sign_bits(Vec<T> x) {
  return reinterpret_cast<Mask<T>>(x) & reinterpret_cast<Mask<T>>(broadcast(T(-0.0)));
}

template <class T>
CONVOPS_INLINE Vec<T> flip_sign(Vec<T> x, Mask<T> sign) {
  return reinterpret_cast<Vec<T>>(reinterpret_cast<Mask<T>>(x) ^ sign);
}

template <class T>
CONVOPS_INLINE Vec<T> abs(Vec<T> x) {
  return flip_sign<T>(x, sign_bits<T>(x));
}

// 2^n, for n in the range of normal numbers.
template <class T>
CONVOPS_INLINE Vec<T> power_of_two(Mask<T> n) {
  return reinterpret_cast<Vec<T>>((n + kExponentBias<T>) << kMantissaBits<T>);
}

// Writes x as n ln 2 + r, with |r| <= ln 2 / 2, and returns e^r - 1.
template <class T>
CONVOPS_INLINE Vec<T> reduce_exponential(Vec<T> x, Mask<T>& n) {
  constexpr bool single = sizeof(T) == 4;
  const Vec<T> rounder = broadcast<T>(single ? 0x1.8p23 : 0x1.8p52);
  const Vec<T> shifted = fma(x, broadcast(T(1.4426950408889634)), rounder);
  const Vec<T> whole = shifted - rounder;
  n = reinterpret_cast<Mask<T>>(x == x ? shifted : rounder) - reinterpret_cast<Mask<T>>(rounder);
  // ln 2 in two parts, the first so short that its product is exact.
  Vec<T> r = fma(whole, broadcast<T>(single ? -0x1.63p-1 : -0x1.62e42feep-1), x);
  r = fma(whole, broadcast(T(single ? 2.1219444005469058e-4 : -1.9082149292705877e-10)), r);
  constexpr int degree = single ? 7 : 13;
  Vec<T> series{};
  static_for<degree - 1>([&]<int I>() __attribute__((always_inline)) {
    constexpr double coefficient = [] {
      double factorial = 1;
      for (int k = 2; k <= degree - I; ++k) factorial *= k;
      return 1 / factorial;
    }();
    series = I == 0 ? broadcast(T(coefficient)) : fma(series, r, broadcast(T(coefficient)));
  });
  return fma(series * r, r, r);
}

template <class T>
CONVOPS_INLINE Vec<T> exp(Vec<T> x) {
  const Vec<T> limit = broadcast<T>(sizeof(T) == 4 ? 105 : 746);  // beyond it, 0 or infinity
  x = limit < x ? limit : x;
  x = x < -limit ? -limit : x;
  Mask<T> n;
  const Vec<T> fraction = reduce_exponential<T>(x, n) + 1;
  // Scaling in two steps reaches the subnormals.
  return fraction * power_of_two<T>(n >> 1) * power_of_two<T>(n - (n >> 1));
}

template <class T>
CONVOPS_INLINE Vec<T> sigmoid(Vec<T> x) {
  const Vec<T> small = exp<T>(-abs<T>(x));
  return (x < 0 ? small : broadcast(T(1))) / (1 + small);
}

template <class T>
CONVOPS_INLINE Vec<T> tanh(Vec<T> x) {
  const Vec<T> limit = broadcast(T(20)), magnitude = abs<T>(x);
  Mask<T> n;
  const Vec<T> fraction = reduce_exponential<T>(2 * (limit < magnitude ? limit : magnitude), n);
  const Vec<T> scale = power_of_two<T>(n), expm1 = fma(fraction, scale, scale - 1);
  return flip_sign<T>(expm1 / (expm1 + 2), sign_bits<T>(x));
}

}  // namespace convops::CONVOPS_ISA
