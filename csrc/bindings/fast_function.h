// Functions with CPython's own calling convention, at a fifth of pybind11's cost. They are for the
// steps of every call, which would otherwise take longer than a small kernel does.
#pragma once

#include <pybind11/pybind11.h>

#include <span>

namespace convops::bindings {

using Arguments = std::span<PyObject* const>;

// `body` gets the object that the function is bound to, and the positional arguments.
template <pybind11::object (*body)(pybind11::handle, Arguments)>
pybind11::object fast_function(const char* name, pybind11::handle self = {}) {
  const auto call = [](PyObject* bound, PyObject* const* values, Py_ssize_t count) -> PyObject* {
    try {
      return body(bound, {values, static_cast<std::size_t>(count)}).release().ptr();
    } catch (const std::exception&) {
      pybind11::detail::try_translate_exceptions();
      return nullptr;
    }
  };
  static PyMethodDef definition{name,
                                reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+call)),
                                METH_FASTCALL, nullptr};
  PyObject* const function = PyCFunction_New(&definition, self.ptr());
  if (function == nullptr) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(function);
}

}  // namespace convops::bindings
