// The types in which a forward pass or an input gradient computes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/array.h"
#include "core/isa.h"
#include "kernels/words/products.h"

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

template <IsWord Word>
using WordArithmetic = Arithmetic<Word, Word, WordSum>;

template <class Types>
const auto& product_kernels() {
  using Data = typename Types::Data;
  if constexpr (std::is_same_v<Data, Pair>) {
    return dot_kernels<WordProductKernels>().pairs;
  } else if constexpr (std::is_same_v<Data, Quad>) {
    return dot_kernels<WordProductKernels>().quads;
  } else {
    return kernels<ProductKernels<Data, typename Types::Weight, typename Types::Sum>>();
  }
}

// Calls `body` with the Arithmetic of a float type.
template <class Body>
decltype(auto) with_types(DType arithmetic, const Body& body) {
  return with_arithmetic(arithmetic, [&]<class T>(T) { return body(Arithmetic<T, T, T>{}); });
}

// Whether an array of this dtype holds values of type T, so that a kernel can use it as it lies.
template <class T>
constexpr bool is_stored_as(DType dtype) {
  if constexpr (std::is_same_v<T, float>) return dtype == DType::f32;
  if constexpr (std::is_same_v<T, double>) return dtype == DType::f64;
  return false;
}

}  // namespace convops::cpu
