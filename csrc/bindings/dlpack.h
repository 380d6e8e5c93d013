// Another library's tensors as Array views, through DLPack. Unlike a NumPy view, a capsule can hold
// bfloat16, and leaves a PyTorch tensor free to be resized.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/array.h"

namespace convops::bindings {

// DLTensor of dlpack.h, with which a capsule named "dltensor" begins.
struct DLTensor {
  static constexpr std::int32_t kCpu = 1;
  static constexpr std::uint8_t kFloat = 2, kBrainFloat = 4;

  char* data;
  std::int32_t device_type, device_id;
  std::int32_t rank;
  std::uint8_t type_code, bits;
  std::uint16_t lanes;
  const std::int64_t *shape, *strides;
  std::uint64_t byte_offset;

  std::optional<DType> float_type() const {
    if (lanes != 1) return std::nullopt;
    if (type_code == kBrainFloat && bits == 16) return DType::bf16;
    for (const DType dtype : {DType::f32, DType::f64, DType::f16}) {
      if (type_code == kFloat && bits == 8 * item_size(dtype)) return dtype;
    }
    return std::nullopt;
  }

  // Whether it holds one or more aligned floats on the host.
  bool is_readable() const {
    if (!float_type() || device_type != kCpu || rank > kMaxRank) return false;
    if (data == nullptr || strides == nullptr || std::count(shape, shape + rank, 0) > 0)
      return false;
    return reinterpret_cast<std::uintptr_t>(data + byte_offset) % (bits / 8) == 0;
  }

  Array view() const {
    Array array{.data = data + byte_offset, .dtype = float_type().value_or(DType{}), .rank = rank};
    for (int axis = 0; axis < rank; ++axis) {
      array.shape[axis] = shape[axis];
      array.strides[axis] = shape[axis] > 1 ? strides[axis] : 0;
    }
    return array;
  }
};

// Null for any other value, and for a tensor that kernels cannot read. The capsule stays its
// maker's, and keeps the memory alive.
inline const DLTensor* readable_tensor(pybind11::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") == 0) return nullptr;
  const auto* tensor = static_cast<DLTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  return tensor->is_readable() ? tensor : nullptr;
}

}  // namespace convops::bindings
