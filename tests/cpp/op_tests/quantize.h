#pragma once

#include <cmath>

#include "op_tests/operand.h"

namespace convops::test {

constexpr int kFarExponent = 4096;

// The square of a fraction is compared with a half exactly, by a fused multiply-add.
inline double quantized(double value, int min_exponent = -kFarExponent, int max_exponent = 0) {
  if (value == 0 || std::isnan(value)) return value;
  int exponent = kFarExponent;
  if (std::isfinite(value)) {
    const double fraction = std::frexp(value, &exponent);
    exponent -= std::fma(fraction, fraction, -0.5) < 0;
  }
  const double power = std::ldexp(1.0, std::min(exponent, max_exponent));
  return std::copysign(exponent < min_exponent ? 0 : power, value);
}

// Both neighbours of each power of two and of each rounding boundary, subnormal ones too.
template <class T>
Values boundary_values() {
  using Limits = std::numeric_limits<T>;
  Values values{0, -0.0, INFINITY, -INFINITY, NAN, Limits::max()};
  for (int e = Limits::min_exponent - Limits::digits; e < Limits::max_exponent; ++e) {
    for (const T middle : {std::ldexp(T(1), e), std::ldexp(std::sqrt(T(2)), e)}) {
      for (const T value :
           {std::nextafter(middle, T(0)), middle, std::nextafter(middle, middle * 2)}) {
        values.insert(values.end(), {value, -value});
      }
    }
  }
  return values;
}

TEST(log_quantize_at_every_exponent) {
  Random random("exponents");
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Values values =
        dtype == DType::f32 ? boundary_values<float>() : boundary_values<double>();
    const Operand x(random, {std::ssize(values)}, {dtype, Layout::c_order}, values);
    for (const auto& [least, most] : {std::pair{-kFarExponent, 0},
                                      {-kFarExponent, kFarExponent},
                                      {-7, 3},
                                      {-140, -130},
                                      {-1074, -1030},
                                      {127, 127}}) {
      const Context context(text("exponents from ", least, " to ", most));
      const Operand out(random, {std::ssize(values)}, {dtype, Layout::c_order});
      RUN(log_quantize, dtype, x, out, least, most);
      Values expected = values;
      for (double& value : expected) value = quantized(value, least, most);
      out.check(expected);
    }
  }
}

TEST(log_quantize_and_its_mask_at_every_length) {
  Random random("lengths");
  for (Index length = 0; length < repeats(70); ++length) {
    const Shape shape{random.between(1, 2), random.between(1, 3),
                      length < 60 ? length : 50 * length};
    const Storage storage(random);
    const Operand x(random, shape, storage, random.normals(size_of(shape)));
    const Operand gy(random, shape, storage.or_another(random));
    const Operand y(random, shape, storage.or_another(random)), gx(random, shape, storage);
    const DType arithmetic = x.dtype() == DType::f64 ? DType::f64 : any_arithmetic(random);
    const int most = static_cast<int>(random.between(-1, 1));
    const bool accumulate = random.one_in(2);
    RUN(log_quantize, arithmetic, x, y, -5, most);
    RUN(mask_saturated, arithmetic, gy, x, gx, most, accumulate);
    Values powers = x.given, masked = gy.given;
    for (Index i = 0; i < size_of(shape); ++i) {
      powers[i] = quantized(x.given[i], -5, most);
      if (std::abs(x.given[i]) > std::ldexp(1, most)) masked[i] = 0;
    }
    y.check(powers);
    gx.check(masked, accumulate);
  }
}

}  // namespace convops::test
