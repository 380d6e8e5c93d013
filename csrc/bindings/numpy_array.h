// NumPy arrays and DLPack capsules as Array views. None is the absent operand.
#pragma once

#include "bindings/dlpack.h"
#include "bindings/numpy_dtype.h"

template <>
struct pybind11::detail::type_caster<convops::Array> {
  PYBIND11_TYPE_CASTER(convops::Array, const_name("numpy.ndarray | None"));

  bool load(handle source, bool /*convert*/) {
    if (source.is_none()) return true;
    if (!isinstance<array>(source)) {
      const auto* tensor = convops::bindings::readable_tensor(source);
      if (tensor != nullptr) value = tensor->view();
      return tensor != nullptr;
    }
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
