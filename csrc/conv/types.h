// The types in which a forward pass or an input gradient computes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/array.h"

namespace convops::cpu {

// Readers turn the source into tiles of Data, packers turn the filter into panels of Weight, and
// kernels multiply the two into Sums. A Writer takes those to the result, whose type is known only
// at run time.
template <class DataType, class WeightType, class SumType>
struct Arithmetic {
  using Data = DataType;
  using Weight = WeightType;
  using Sum = SumType;
};

// Calls `body` with the Arithmetic that a problem asks for.
template <class Body>
decltype(auto) with_types(DType arithmetic, const Body& body) {
  return with_arithmetic(arithmetic, [&]<class T>(T) { return body(Arithmetic<T, T, T>{}); });
}

// Whether an array of this dtype holds values of type T, so that a kernel can use it as it lies.
template <class T>
constexpr bool is_stored_as(DType dtype) {
  if constexpr (std::is_same_v<T, float>) return dtype == DType::f32;
  if constexpr (std::is_same_v<T, double>) return dtype == DType::f64;
  if constexpr (std::is_same_v<T, std::int8_t>) return dtype == DType::i8;
  if constexpr (std::is_same_v<T, std::uint8_t>) return dtype == DType::u8;
  if constexpr (std::is_same_v<T, std::int32_t>) return dtype == DType::i32;
  return false;
}

}  // namespace convops::cpu
