// All that decides the checks and the plan of an array function's call, as a key for their cache:
// the options, and of each array its dtype, shape, strides and flags, and which others it may
// overlap. No address is a part of it.
#pragma once

#include <pybind11/stl.h>

#include <array>
#include <tuple>
#include <vector>

#include "bindings/fingerprint.h"
#include "core/array.h"

namespace convops::bindings {

class CallKey {
 public:
  // `describe_gpu_array(value)` gives a CuPy array's (device, address, dtype, shape, strides), and
  // None for any other value.
  explicit CallKey(pybind11::handle describe_gpu_array) : describe_gpu_array_(describe_gpu_array) {}

  bool add(PyObject* value) {
    return key_.add(value, [this](PyObject* other) {
      const bool is_numpy = Py_TYPE(other) == NumPy::get().PyArray_Type_;
      return is_numpy ? add_numpy_array(other) : add_gpu_array(other);
    });
  }

  pybind11::object key() const { return key_.bytes(); }

  // In the order in which they were met.
  pybind11::list arrays() const {
    pybind11::list list(count_);
    for (int i = 0; i < count_; ++i) PyList_SET_ITEM(list.ptr(), i, arrays_[i].inc_ref().ptr());
    return list;
  }

 private:
  static constexpr int kMaxArrays = 16;

  bool add_numpy_array(PyObject* value) {
    const auto* array = pybind11::detail::array_proxy(value);
    const int flags = array->flags & (NumPy::NPY_ARRAY_ALIGNED_ | NumPy::NPY_ARRAY_WRITEABLE_);
    return key_.put('a', static_cast<std::int16_t>(flags)) &&
           add_array(value, array->data, array->descr, array->nd, array->dimensions,
                     array->strides);
  }

  bool add_gpu_array(PyObject* value) {
    using Lengths = std::vector<Py_ssize_t>;
    const pybind11::object description = describe_gpu_array_(pybind11::handle(value));
    if (description.is_none()) return false;
    const auto [device, address, dtype, shape, strides] =
        description.cast<std::tuple<int, pybind11::int_, pybind11::dtype, Lengths, Lengths>>();
    const void* data = PyLong_AsVoidPtr(address.ptr());
    const auto item = std::max<std::uintptr_t>(dtype.itemsize(), 1);
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(data) % item == 0;
    return shape.size() == strides.size() && key_.put('g', device, is_aligned) &&
           add_array(value, data, dtype.ptr(), static_cast<int>(shape.size()), shape.data(),
                     strides.data());
  }

  bool add_array(PyObject* value, const void* data, PyObject* dtype, int rank,
                 const Py_ssize_t* shape, const Py_ssize_t* strides) {
    if (count_ == kMaxArrays) return false;
    const Index item = pybind11::reinterpret_borrow<pybind11::dtype>(dtype).itemsize();
    ranges_[count_] = AddressRange::of(data, item, rank, shape, strides, 1);
    std::uint16_t overlaps = 0;  // a bit for each earlier array
    for (int i = 0; i < count_; ++i) overlaps |= ranges_[i].meets(ranges_[count_]) << i;
    arrays_[count_++] = pybind11::reinterpret_borrow<pybind11::object>(value);
    return key_.add_dtype(dtype) && key_.put(overlaps, static_cast<char>(rank)) &&
           key_.append(shape, rank * sizeof *shape) && key_.append(strides, rank * sizeof *strides);
  }

  const pybind11::handle describe_gpu_array_;
  Fingerprint key_;
  std::array<pybind11::object, kMaxArrays> arrays_;
  std::array<AddressRange, kMaxArrays> ranges_;
  int count_ = 0;
};

// describe_call(args, kwargs, describe_gpu_array): the key, and a list of the arrays among the
// arguments. The key is None if some argument is neither an array nor a plain option.
inline pybind11::object describe_call(pybind11::handle /*self*/, Arguments arguments) {
  if (arguments.size() != 3 || !PyDict_Check(arguments[1])) {
    throw pybind11::type_error("expected a tuple, a dict and a function");
  }
  CallKey call(arguments[2]);
  bool is_known = call.add(arguments[0]);
  PyObject *name = nullptr, *value = nullptr;
  for (Py_ssize_t at = 0; is_known && PyDict_Next(arguments[1], &at, &name, &value) != 0;) {
    is_known = call.add(name) && call.add(value);
  }
  return pybind11::make_tuple(is_known ? call.key() : pybind11::none(), call.arrays());
}

}  // namespace convops::bindings
