// The steps that the Python layer takes on every call, where Python itself would cost more than a
// small kernel does. They use CPython's own calling convention, at a fifth of pybind11's cost.
#pragma once

#include <pybind11/numpy.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "bindings/result_memory.h"

namespace convops::bindings {

// Whether the kernels can read `value` as it is: an ndarray itself, of aligned, native floats.
inline bool is_plain(PyObject* value) {
  constexpr int kHalf = 23;
  if (Py_TYPE(value) != NumPy::get().PyArray_Type_) return false;
  const auto* array = pybind11::detail::array_proxy(value);
  const auto* dtype = pybind11::detail::array_descriptor_proxy(array->descr);
  const int type = dtype->type_num;
  return (type == NumPy::NPY_FLOAT_ || type == NumPy::NPY_DOUBLE_ || type == kHalf) &&
         dtype->byteorder == '=' && (array->flags & NumPy::NPY_ARRAY_ALIGNED_) != 0;
}

// are_plain(values, skip_last)
inline PyObject* are_plain(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count) {
  if (count != 2 || !PyTuple_Check(args[0])) {
    return PyErr_Format(PyExc_TypeError, "expected a tuple and a bool");
  }
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args[0]) - (args[1] == Py_True); ++i) {
    if (!is_plain(PyTuple_GET_ITEM(args[0], i))) Py_RETURN_FALSE;
  }
  Py_RETURN_TRUE;
}

// Writes options as bytes that are equal only for equal values of the same types.
class Fingerprint {
 public:
  // Fails for a type that it does not know, and when it is full.
  bool add(PyObject* value) {
    if (PyLong_CheckExact(value)) {
      int overflow = 0;
      const std::int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
      const auto small = static_cast<std::int16_t>(number);
      return overflow == 0 && (small == number ? put('h', small) : put('q', number));
    }
    if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) {
      PyObject** items = PySequence_Fast_ITEMS(value);
      const Py_ssize_t count = PySequence_Fast_GET_SIZE(value);
      return put(PyTuple_CheckExact(value) ? '(' : '[') &&
             std::all_of(items, items + count, [&](PyObject* item) { return add(item); }) &&
             put(')');
    }
    if (value == Py_None) return put('N');
    if (PyBool_Check(value)) return put(value == Py_True ? 'T' : 'F');
    if (PyFloat_CheckExact(value)) return put('d', PyFloat_AS_DOUBLE(value));
    if (PyUnicode_CheckExact(value) && PyUnicode_IS_COMPACT_ASCII(value)) {
      const Py_ssize_t length = PyUnicode_GET_LENGTH(value);
      return put('s', static_cast<std::int16_t>(length)) && append(PyUnicode_DATA(value), length);
    }
    if (NumPy::get().PyArrayDescr_Check_(value)) {
      const auto* dtype = pybind11::detail::array_descriptor_proxy(value);
      return put('t', dtype->type_num) && put(dtype->byteorder);
    }
    return false;
  }

  // An array's dtype, shape and strides. Fails for one that is not plain.
  bool add_layout(PyObject* value) {
    if (!is_plain(value)) return false;
    const auto* array = pybind11::detail::array_proxy(value);
    const auto bytes = static_cast<Py_ssize_t>(array->nd * sizeof(Py_intptr_t));
    return array->nd > 0 &&
           put('a', pybind11::detail::array_descriptor_proxy(array->descr)->type_num, array->nd) &&
           append(array->dimensions, bytes) && append(array->strides, bytes);
  }

  std::string_view view() const { return {buffer_, static_cast<std::size_t>(size_)}; }

 private:
  static constexpr Py_ssize_t kCapacity = 768;

  bool append(const void* data, Py_ssize_t count) {
    if (count > kCapacity - size_) return false;
    std::memcpy(buffer_ + size_, data, count);
    size_ += count;
    return true;
  }

  template <class... Fields>
  bool put(const Fields&... fields) {
    return (append(&fields, sizeof fields) && ...);
  }

  char buffer_[kCapacity];
  Py_ssize_t size_ = 0;
};

// fingerprint(values): a key for a cache of plans, or None.
inline PyObject* fingerprint(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count) {
  Fingerprint key;
  if (count != 1 || !key.add(args[0])) Py_RETURN_NONE;
  const std::string_view bytes = key.view();
  return PyBytes_FromStringAndSize(bytes.data(), static_cast<Py_ssize_t>(bytes.size()));
}

// empty(shape, dtype, channels_last=False): like numpy.empty, but for a result.
inline PyObject* empty(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count) {
  constexpr Py_ssize_t kMaxAxes = 64;
  const NumPy& numpy = NumPy::get();
  if (count < 2 || count > 3 || !PyTuple_Check(args[0]) || PyTuple_GET_SIZE(args[0]) > kMaxAxes ||
      !numpy.PyArrayDescr_Check_(args[1])) {
    return PyErr_Format(PyExc_TypeError, "expected a shape of at most 64 axes, and a dtype");
  }
  const int rank = static_cast<int>(PyTuple_GET_SIZE(args[0]));
  const bool channels_last = count == 3 && args[2] == Py_True && rank > 2;
  Py_intptr_t shape[kMaxAxes], strides[kMaxAxes];
  Py_intptr_t bytes = pybind11::reinterpret_borrow<pybind11::dtype>(args[1]).itemsize();
  for (int place = rank - 1; place >= 0; --place) {
    const int axis = !channels_last || place == 0 ? place : place == rank - 1 ? 1 : place + 1;
    shape[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(args[0], axis));
    strides[axis] = bytes;
    if (shape[axis] < 0 ||
        __builtin_mul_overflow(bytes, std::max<Py_intptr_t>(shape[axis], 1), &bytes)) {
      PyErr_Clear();
      return PyErr_Format(PyExc_MemoryError, "cannot allocate an array of shape %R", args[0]);
    }
  }
  return new_result(args[1], rank, shape, strides, bytes);
}

inline void bind_call_path(pybind11::module_& m) {
  const auto fast = [](const char* name, auto* function) {
    return PyMethodDef{name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function)),
                       METH_FASTCALL, nullptr};
  };
  static PyMethodDef methods[] = {
      fast("are_plain", are_plain), fast("fingerprint", fingerprint), fast("empty", empty), {}};
  NumPy::get();  // the first use imports NumPy and may throw, which these functions must not
  UseResultBlocks::initialise();
  if (PyModule_AddFunctions(m.ptr(), methods) != 0) throw pybind11::error_already_set();
}

}  // namespace convops::bindings
