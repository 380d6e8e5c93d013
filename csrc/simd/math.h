// Elementary functions on vectors, good to a few units in the last place. NaN passes through.
#pragma once

#include "simd/vec.h"

namespace convops::CONVOPS_ISA {

template <class T>
constexpr int kMantissaBits = sizeof(T) == 4 ? 23 : 52;

template <class T>
constexpr int kExponentBias = sizeof(T) == 4 ? 127 : 1023;

template <class T>
constexpr T kInfinity = __builtin_inff();

// With a bound that it knows, GCC compares and blends, which takes the multipliers' ports.
template <class T>
CONVOPS_INLINE Vec<T> at_least(Vec<T> x, T low) {
  const Vec<T> bound = pinned(broadcast(low));
  return x < bound ? bound : x;
}

template <class T>
CONVOPS_INLINE Vec<T> at_most(Vec<T> x, T high) {
  const Vec<T> bound = pinned(broadcast(high));
  return bound < x ? bound : x;
}

// The coefficients start with that of the highest power.
template <class T, int N>
CONVOPS_INLINE Vec<T> polynomial(Vec<T> x, const double (&coefficients)[N]) {
  Vec<T> sum = broadcast(static_cast<T>(coefficients[0]));
  CONVOPS_UNROLL
  for (int i = 1; i < N; ++i) sum = fma(sum, x, broadcast(static_cast<T>(coefficients[i])));
  return sum;
}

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
  const Vec<T> rounder = broadcast(kRounder<T>);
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
  constexpr T kLimit = sizeof(T) == 4 ? 105 : 746;  // beyond it, 0 or infinity
  x = at_least(at_most(x, kLimit), -kLimit);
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

// x * sigmoid(gate), for a gate that is far below zero wherever x is. Networks spend a good part of
// their time here, so float has a shorter way, whose error grows to 1e-6 as the result underflows.
template <class T>
CONVOPS_INLINE Vec<T> gated(Vec<T> x, Vec<T> gate) {
  if constexpr (sizeof(T) == 8) {
    return at_least<T>(x, -800) * sigmoid<T>(gate);
  } else {
    // At the low end 2^n is infinite, and the result zero.
    constexpr T kLowest = -89, kHighest = 87, kMinusLog2e = -1.4426950408889634;
    constexpr double kPowerOfTwo[] = {0.0013390863364671234, 0.009676031918322054,
                                      0.05550357114219078,   0.2402210748530834,
                                      0.6931471880262288,    1};
    gate = at_most(at_least(gate, kLowest), kHighest);
    // Adding this rounds to a whole number n, and leaves the biased n in the lowest bits.
    const Vec<T> rounder = broadcast<T>(0x1.8p23F + kExponentBias<T>);
    const Vec<T> shifted = fma(gate, broadcast(kMinusLog2e), rounder);
    const Vec<T> fraction = fma(gate, broadcast(kMinusLog2e), rounder - shifted);
    const auto scale =
        reinterpret_cast<Vec<T>>(reinterpret_cast<Vec<std::uint32_t>>(shifted) << kMantissaBits<T>);
    return at_least(x, kLowest) / fma(polynomial<T>(fraction, kPowerOfTwo), scale, broadcast<T>(1));
  }
}

// The chance that a standard normal value exceeds `distance`, over exp(-distance^2 / 2). These are
// Chebyshev fits in 2t - 1, for the distances at which that exponential is not yet zero.
template <class T>
CONVOPS_INLINE Vec<T> scaled_normal_tail(Vec<T> distance) {
  constexpr double kFloat[] = {
      0.00010873250528788211, -0.00040107820356065815, -0.0009206617470058719,
      0.0018960832053156944,  0.015110129056162153,    0.046627654375373744,
      0.09678353711412328,    0.1519743012499531,      0.18882129313624557};
  constexpr double kDouble[] = {
      -2.413356355057126e-10, -1.8173863697566723e-11, 3.4810059983754273e-09,
      -3.644648336759115e-09, -1.9095205133726126e-08, 3.856580134192769e-08,
      6.592062144101906e-08,  -2.549512129533793e-07,  -1.56283026011967e-07,
      1.479723182940809e-06,  1.7875139898040247e-07,  -8.786045289440243e-06,
      -4.769666329153394e-07, 5.777370457984405e-05,   3.333606350476228e-05,
      -0.0004077046104725899, -0.0008699230905606333,  0.0018850472413982648,
      0.015099143722674867,   0.04663046448992354,     0.09678435018555472,
      0.15197416049297294,    0.18882128260393788};
  const Vec<T> t = 4 / (4 + distance);
  return t *
         (sizeof(T) == 4 ? polynomial<T>(2 * t - 1, kFloat) : polynomial<T>(2 * t - 1, kDouble));
}

template <class T>
CONVOPS_INLINE Vec<T> log(Vec<T> x) {
  constexpr bool single = sizeof(T) == 4;
  constexpr T kLeastNormal = single ? 0x1p-126 : 0x1p-1022, kLift = 0x1p54;
  const Mask<T> is_subnormal = x < kLeastNormal;
  // x is m * 2^n, with m between the square roots of 1/2 and of 2.
  const Mask<T> bits = to_bits<T>(abs<T>(is_subnormal ? x * kLift : x));
  const Mask<T> n = (bits - to_bits<T>(broadcast(T(0.7071067811865476)))) >> kMantissaBits<T>;
  const Vec<T> m = from_bits<T>(bits - n * ((Mask<T>{} + 1) << kMantissaBits<T>));
  const Vec<T> rounder = broadcast(kRounder<T>);
  const Vec<T> exponent = from_bits<T>(to_bits<T>(rounder) + n + (is_subnormal & -54)) - rounder;
  // log m is 2 (s + s^3 / 3 + s^5 / 5 + ...).
  const Vec<T> s = (m - 1) / (m + 1), square = s * s;
  Vec<T> series{};
  CONVOPS_UNROLL
  for (int odd = single ? 9 : 21; odd > 1; odd -= 2) series = (series + T(2) / odd) * square;
  const Vec<T> result = fma(exponent, broadcast(T(0.6931471805599453)), fma(series, s, 2 * s));
  const Vec<T> at_edge = x == 0  ? broadcast(-kInfinity<T>)
                         : x < 0 ? broadcast<T>(__builtin_nanf(""))
                                 : x;
  return ((x > 0) & (x < kInfinity<T>)) ? result : at_edge;
}

template <class T>
CONVOPS_INLINE Vec<T> tanh(Vec<T> x) {
  constexpr T kOneBeyond = 20;
  Mask<T> n;
  const Vec<T> fraction = reduce_exponential<T>(2 * at_most(abs<T>(x), kOneBeyond), n);
  const Vec<T> scale = power_of_two<T>(n), expm1 = fma(fraction, scale, scale - 1);
  return flip_sign<T>(expm1 / (expm1 + 2), sign_bits<T>(x));
}

}  // namespace convops::CONVOPS_ISA
