// NumPy's dtypes, which CuPy shares, as DType.
#pragma once

#include <pybind11/numpy.h>

#include <optional>

#include "core/array.h"

namespace convops::bindings {

inline std::optional<DType> dtype_of(const pybind11::dtype& dtype) {
  constexpr int kFirstUserType = 256;
  const auto size = dtype.itemsize();
  if (dtype.byteorder() != '=' && dtype.byteorder() != '|' &&
      !dtype.attr("isnative").cast<bool>()) {
    return std::nullopt;
  }
  // Python lets no other user type through.
  if (dtype.num() >= kFirstUserType) return size == 2 ? std::optional(DType::bf16) : std::nullopt;
  const auto sized = [&](DType first, DType last) -> std::optional<DType> {
    for (int code = static_cast<int>(first); code <= static_cast<int>(last); ++code) {
      if (item_size(static_cast<DType>(code)) == size) return static_cast<DType>(code);
    }
    return std::nullopt;
  };
  switch (dtype.kind()) {
    case 'f':
      return sized(DType::f32, DType::f16);
    case 'i':
      return sized(DType::i8, DType::i64);
    case 'u':
    case 'b':
      return sized(DType::u8, DType::u64);
    default:
      return std::nullopt;
  }
}

}  // namespace convops::bindings
