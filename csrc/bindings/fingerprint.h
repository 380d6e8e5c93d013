// Keys for Python's caches. Two fingerprints are equal only if no check could tell the values
// apart, so `(1, 1)` differs from `(1.0, True)`, and a valid call never lets an invalid one
// through.
#pragma once

#include <pybind11/numpy.h>

#include <cstring>

#include "bindings/dlpack.h"
#include "bindings/fast_function.h"
#include "bindings/result_memory.h"

namespace convops::bindings {

class Fingerprint {
 public:
  // Call this once, before any other use.
  static void initialise() {
    const auto numpy_type = [](const char* name) {
      pybind11::object type = pybind11::module_::import("numpy").attr(name);
      return reinterpret_cast<PyTypeObject*>(type.release().ptr());
    };
    numpy_integer = numpy_type("integer");
    numpy_float32 = numpy_type("float32");
    numpy_float64 = numpy_type("float64");
  }

  // Fails when it is full. For a value that is no plain option it asks `add_other`.
  template <class AddOther>
  bool add(PyObject* value, const AddOther& add_other) {
    if (PyLong_CheckExact(value)) return add_integer(value);
    if (value == Py_None) return put('N');
    if (PyBool_Check(value)) return put(value == Py_True ? 'T' : 'F');
    if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) return add_items(value, add_other);
    if (PyFloat_CheckExact(value)) return put('f', PyFloat_AS_DOUBLE(value));
    if (PyUnicode_CheckExact(value) && PyUnicode_IS_COMPACT_ASCII(value)) {
      const Py_ssize_t length = PyUnicode_GET_LENGTH(value);
      return put('s', static_cast<std::int16_t>(length)) && append(PyUnicode_DATA(value), length);
    }
    if (Py_TYPE(value) == NumPy::get().PyArray_Type_) return add_other(value);
    if (NumPy::get().PyArrayDescr_Check_(value)) return add_dtype(value);
    // Such as numpy.float32, and a numpy.int64. A static type is never freed or changed.
    if (PyType_Check(value) && is_static(reinterpret_cast<PyTypeObject*>(value))) {
      return put('c', reinterpret_cast<std::uintptr_t>(value));
    }
    if (is_integer_scalar(value)) {
      return put('i', reinterpret_cast<std::uintptr_t>(Py_TYPE(value))) && add_integer(value);
    }
    if (Py_TYPE(value) == numpy_float32 || Py_TYPE(value) == numpy_float64) {
      return put('r', reinterpret_cast<std::uintptr_t>(Py_TYPE(value)), PyFloat_AsDouble(value));
    }
    if (PyAnySet_CheckExact(value)) {
      const pybind11::tuple items(pybind11::reinterpret_borrow<pybind11::object>(value));
      return put('{') && add_items(items.ptr(), add_other);
    }
    return add_other(value);
  }

  // `add_other` may run Python, and another thread may then change a list.
  template <class AddOther>
  bool add_items(PyObject* sequence, const AddOther& add_other) {
    if (!put(PyTuple_Check(sequence) ? '(' : '[')) return false;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(sequence); ++i) {
      const auto item =
          pybind11::reinterpret_borrow<pybind11::object>(PySequence_Fast_GET_ITEM(sequence, i));
      if (!add(item.ptr(), add_other)) return false;
    }
    return put(')');
  }

  bool add_dtype(PyObject* value) {
    const auto* dtype = pybind11::detail::array_descriptor_proxy(value);
    return put('t', static_cast<std::int16_t>(dtype->type_num), dtype->byteorder);
  }

  // A DLPack capsule, if kernels can read it. The stride of an axis of length 1 counts too, since
  // PyTorch tells a tensor's memory format by it.
  bool add_tensor(PyObject* value) {
    const DLTensor* tensor = readable_tensor(value);
    return tensor != nullptr && put('d', tensor->type_code, tensor->bits, tensor->rank) &&
           append(tensor->shape, tensor->rank * sizeof *tensor->shape) &&
           append(tensor->strides, tensor->rank * sizeof *tensor->strides);
  }

  template <class... Fields>
  bool put(const Fields&... fields) {
    return (append(&fields, sizeof fields) && ...);
  }

  bool append(const void* data, std::size_t count) {
    if (count > kCapacity - size_) return false;
    if (count > 0) std::memcpy(buffer_ + size_, data, count);
    size_ += count;
    return true;
  }

  pybind11::bytes bytes() const { return {buffer_, size_}; }

 private:
  static constexpr std::size_t kCapacity = 1536;
  static inline PyTypeObject *numpy_integer = nullptr, *numpy_float32 = nullptr,
                             *numpy_float64 = nullptr;

  static bool is_static(PyTypeObject* type) { return (type->tp_flags & Py_TPFLAGS_HEAPTYPE) == 0; }

  static bool is_integer_scalar(PyObject* value) {
    return is_static(Py_TYPE(value)) && PyIndex_Check(value) != 0 &&
           PyObject_TypeCheck(value, numpy_integer);
  }

  bool add_integer(PyObject* value) {
    int overflow = 0;
    const std::int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
    const auto small = static_cast<std::int16_t>(number);
    return overflow == 0 && (small == number ? put('h', small) : put('q', number));
  }

  char buffer_[kCapacity];
  std::size_t size_ = 0;
};

// fingerprint(options): bytes, or None if some value is no plain option. The tuple may also hold
// named tuples of options, and DLPack capsules.
inline pybind11::object fingerprint(pybind11::handle /*self*/, Arguments arguments) {
  if (arguments.size() != 1 || !PyTuple_Check(arguments[0])) {
    throw pybind11::type_error("expected a tuple");
  }
  Fingerprint key;
  const auto refuse = [](PyObject*) { return false; };
  const auto tensor = [&](PyObject* value) { return key.add_tensor(value); };
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(arguments[0]); ++i) {
    PyObject* const value = PyTuple_GET_ITEM(arguments[0], i);
    if (!(PyTuple_Check(value) ? key.add_items(value, refuse) : key.add(value, tensor))) {
      return pybind11::none();
    }
  }
  return key.bytes();
}

}  // namespace convops::bindings
