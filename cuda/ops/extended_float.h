#pragma once

#include <cmath>

#include "cuda/frame/hardware.h"

namespace convops::cuda {

// significand * 2^exponent, for probabilities beyond any float's range. The exponent is a whole
// number, or -infinity for zero. Unlike logarithms, these lose no precision as they grow small.
template <class T>
struct alignas(16) ExtendedFloat {
  double exponent;
  T significand;

  static constexpr double kLn2 = 0x1.62e42fefa39efp-1, kLn2Rest = 0x1.abc9e3b39803fp-56;

  CONVOPS_DEVICE static ExtendedFloat zero() { return {-INFINITY, 1}; }
  CONVOPS_DEVICE static ExtendedFloat one() { return {0, 1}; }

  // e^x, for x <= 0. Far down, x is so coarse that only the exponent means anything.
  CONVOPS_DEVICE static ExtendedFloat exp(double x) {
    const double whole = std::rint(x * (1 / kLn2));
    const double rest = std::fma(-whole, kLn2Rest, std::fma(-whole, kLn2, x));
    return {whole, x < -0x1p48 ? T(1) : std::exp(static_cast<T>(rest))};
  }

  CONVOPS_DEVICE double log() const { return std::log(double{significand}) + exponent * kLn2; }

  // The value over 2^scale, where scale >= exponent. Zero stays zero at a scale of -infinity.
  CONVOPS_DEVICE T at_scale(double scale) const {
    const double shift = exponent - scale;
    return shift > (sizeof(T) == 4 ? -126 : -1022)
               ? std::ldexp(significand, static_cast<int>(shift))
               : T(0);
  }

  CONVOPS_DEVICE ExtendedFloat operator+(const ExtendedFloat& other) const {
    const double scale = std::fmax(exponent, other.exponent);
    return {scale, at_scale(scale) + other.at_scale(scale)};
  }

  // The product's significand is from 1/2 to 1.
  CONVOPS_DEVICE ExtendedFloat operator*(const ExtendedFloat& other) const {
    int shift = 0;
    const T fraction = std::frexp(significand * other.significand, &shift);
    return {exponent + other.exponent + shift, fraction};
  }
};

}  // namespace convops::cuda
