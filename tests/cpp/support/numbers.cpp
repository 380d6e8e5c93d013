#include "support/numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string>

#include "support/harness.h"

namespace convops::test {
namespace {

struct ShortFloat {
  int mantissa_bits, bias;

  int infinity() const { return (2 * bias + 1) << mantissa_bits; }

  double decode(std::uint16_t bits) const {
    const int magnitude = bits & 0x7FFF, exponent = std::max(magnitude >> mantissa_bits, 1);
    const int significand = magnitude - ((exponent - 1) << mantissa_bits);
    double value = std::ldexp(significand, exponent - bias - mantissa_bits);
    if (magnitude >= infinity()) value = magnitude == infinity() ? INFINITY : NAN;
    return (bits & 0x8000) != 0 ? -value : value;
  }

  std::uint16_t encode(double value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return 0x7FFF;
    if (value == 0) return sign;
    if (std::isinf(value)) return sign | infinity();
    const int exponent = std::max(std::ilogb(value) + bias, 1);
    const auto significand =
        static_cast<int>(std::rint(std::ldexp(std::abs(value), mantissa_bits + bias - exponent)));
    return sign | std::min(significand + ((exponent - 1) << mantissa_bits), infinity());
  }
};

ShortFloat short_float(DType dtype) {
  return dtype == DType::f16 ? ShortFloat{10, 15} : ShortFloat{7, 127};
}

// Calls `body` with a value of the built-in type that stores `dtype`.
template <class Body>
auto with_type(DType dtype, const Body& body) {
  switch (dtype) {
      // clang-format off
    case DType::f32: return body(float{});
    case DType::f64: return body(double{});
    case DType::i8: return body(std::int8_t{});
    case DType::i16: return body(std::int16_t{});
    case DType::i32: return body(std::int32_t{});
    case DType::i64: return body(std::int64_t{});
    case DType::u8: return body(std::uint8_t{});
    case DType::u32: return body(std::uint32_t{});
    case DType::u64: return body(std::uint64_t{});
    default: return body(std::uint16_t{});
      // clang-format on
  }
}

bool is_short_float(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

std::string position(Index flat, const std::vector<Index>& shape) {
  if (shape.empty()) return text(flat);
  std::string indices;
  for (auto length = shape.rbegin(); length != shape.rend(); flat /= *length++) {
    indices = text(flat % *length, indices.empty() ? "" : ", ", indices);
  }
  return indices;
}

}  // namespace

const char* name(DType dtype) {
  constexpr const char* kNames[] = {"f32", "f64", "f16", "bf16", "i8",  "i16",
                                    "i32", "i64", "u8",  "u16",  "u32", "u64"};
  return kNames[static_cast<int>(dtype)];
}

double read_number(const void* p, DType dtype) {
  const double stored =
      with_type(dtype, [&]<class S>(S) { return static_cast<double>(*static_cast<const S*>(p)); });
  return is_short_float(dtype) ? short_float(dtype).decode(static_cast<std::uint16_t>(stored))
                               : stored;
}

void write_number(void* p, DType dtype, double value) {
  if (is_short_float(dtype)) value = short_float(dtype).encode(value);
  with_type(dtype, [&]<class S>(S) { *static_cast<S*>(p) = static_cast<S>(value); });
}

double rounded(double value, DType dtype) {
  if (is_short_float(dtype)) return short_float(dtype).decode(short_float(dtype).encode(value));
  return with_type(dtype, [&]<class S>(S) { return static_cast<double>(static_cast<S>(value)); });
}

Values rounded(Values values, DType dtype) {
  for (double& value : values) value = rounded(value, dtype);
  return values;
}

double epsilon(DType dtype) {
  constexpr double kEpsilons[] = {0x1p-23, 0x1p-52, 0x1p-10, 0x1p-7};
  return kEpsilons[static_cast<int>(dtype)];
}

double activated(double x, Activation activation) {
  if (std::isnan(x)) return x;
  const double finite = std::max(x, std::numeric_limits<double>::lowest());
  switch (activation.kind) {
    case Activation::relu:
      return std::max(x, 0.0);
    case Activation::relu6:
      return std::clamp(x, 0.0, 6.0);
    case Activation::leaky_relu:
      return x < 0 ? x * activation.slope : x;
    case Activation::sigmoid:
      return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x));
    case Activation::tanh:
      return std::tanh(x);
    case Activation::gelu:
      return finite * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:
      return finite * activated(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x),
                                {Activation::sigmoid});
    case Activation::silu:
      return finite * activated(x, {Activation::sigmoid});
    case Activation::hardswish:
      return finite * activated(x, {Activation::hardsigmoid});
    case Activation::hardsigmoid:
      return std::clamp(x + 3, 0.0, 6.0) / 6;
    case Activation::none:
      break;
  }
  return x;
}

double derivative(double y, Activation activation) {
  if (activation.kind == Activation::none) return 1;
  if (std::isnan(y)) return y;
  switch (activation.kind) {
    case Activation::relu:
      return y > 0 ? 1 : 0;
    case Activation::relu6:
      return y > 0 && y < 6 ? 1 : 0;
    case Activation::leaky_relu:
      return y > 0 ? 1 : activation.slope;
    case Activation::sigmoid:
      return y * (1 - y);
    case Activation::tanh:
      return 1 - y * y;
    case Activation::hardsigmoid:
      return y > 0 && y < 1 ? 1.0 / 6 : 0;
    default:
      break;
  }
  // The others take their input. This difference has an error of the fourth order.
  if (activation.kind == Activation::hardswish && std::abs(y) == 3) return y > 0 ? 1 : 0;
  if (std::isinf(y)) return y > 0 ? 1 : 0;
  constexpr double kStep = 0x1p-11;
  const auto rise = [&](double h) {
    return activated(y + h, activation) - activated(y - h, activation);
  };
  return (8 * rise(kStep) - rise(2 * kStep)) / (12 * kStep);
}

bool close(double actual, double expected, double absolute, double relative) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= absolute + relative * std::abs(expected);
}

void check_close(const Values& actual, const Values& expected, double absolute, double relative,
                 const std::vector<Index>& shape) {
  CHECK_EQ(actual.size(), expected.size());
  Index first = 0, last = 0, wrong = 0;
  for (Index i = 0; i < std::ssize(actual); ++i) {
    if (close(actual[i], expected[i], absolute, relative)) continue;
    if (wrong++ == 0) first = i;
    last = i;
  }
  if (wrong == 0) return;
  FAIL("[", position(first, shape), "] is ", actual[first], ", and not ", expected[first],
       " (within ", absolute, "); ", wrong, " of ", actual.size(), " are wrong, the last at [",
       position(last, shape), "]");
}

}  // namespace convops::test
