// NumPy arrays as Array views. None is the absent operand.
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

template <>
struct pybind11::detail::type_caster<convops::Array> {
  PYBIND11_TYPE_CASTER(convops::Array, const_name("numpy.ndarray | None"));

  bool load(handle source, bool /*convert*/) {
    if (source.is_none()) return true;
    if (!isinstance<array>(source)) return false;
    const auto numpy = reinterpret_borrow<array>(source);
    const auto dtype = convops::bindings::dtype_of(numpy.dtype());
    const bool aligned = (numpy.flags() & npy_api::NPY_ARRAY_ALIGNED_) != 0;
    if (!dtype || !aligned || numpy.ndim() > convops::kMaxRank) return false;
    value.data = const_cast<void*>(numpy.data());
    value.dtype = *dtype;
    value.rank = static_cast<int>(numpy.ndim());
    const int size_bits = __builtin_ctzll(convops::item_size(*dtype));
    for (int axis = 0; axis < value.rank; ++axis) {
      value.shape[axis] = numpy.shape()[axis];
      value.strides[axis] = value.shape[axis] > 1 ? numpy.strides()[axis] >> size_bits : 0;
    }
    return true;
  }
};
