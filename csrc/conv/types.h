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
  const bool is_float = dtype == DType::f32 || dtype == DType::f64;
  const bool is_unsigned = dtype >= DType::u8, is_signed = dtype >= DType::i8 && !is_unsigned;
  return item_size(dtype) == sizeof(T) && (std::is_floating_point_v<T> ? is_float
                                           : std::is_unsigned_v<T>     ? is_unsigned
                                                                       : is_signed);
}

}  // namespace convops::cpu
