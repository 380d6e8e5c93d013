// NumPy's dtypes, which CuPy shares, as DType.
#pragma once

#include <pybind11/numpy.h>

#include <optional>
#include <string_view>

#include "core/array.h"

namespace convops::bindings {

// It is known by name, so that ml_dtypes need not be installed.
inline bool is_bfloat16(const pybind11::dtype& dtype) {
  PyObject* scalar = pybind11::detail::array_descriptor_proxy(dtype.ptr())->typeobj;
  return std::string_view(reinterpret_cast<PyTypeObject*>(scalar)->tp_name).ends_with("bfloat16");
}

inline std::optional<DType> dtype_of(const pybind11::dtype& dtype) {
  constexpr int kFirstUserType = 256;
  const auto size = dtype.itemsize();
  if (dtype.byteorder() != '=' && dtype.byteorder() != '|' &&
      !dtype.attr("isnative").cast<bool>()) {
    return std::nullopt;
  }
  if (dtype.num() >= kFirstUserType) {
    return is_bfloat16(dtype) ? std::optional(DType::bf16) : std::nullopt;
  }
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
