// From the tuples that Python passes to the problem descriptions, for every device's module. Each
// module brings its own caster for Array, and includes that first.
#pragma once

#include <pybind11/pybind11.h>

#include <type_traits>

#include "core/problem.h"

namespace convops::bindings {

// Reads a tuple's items in order into the fields of a struct.
class TupleReader {
 public:
  explicit TupleReader(pybind11::handle tuple) : tuple_(tuple) {
    if (!PyTuple_Check(tuple.ptr())) throw pybind11::type_error("expected a tuple");
  }

  template <class... Fields>
  bool read(Fields&... fields) {
    if (PyTuple_GET_SIZE(tuple_.ptr()) != sizeof...(fields)) return false;
    Py_ssize_t position = 0;
    (assign(fields, PyTuple_GET_ITEM(tuple_.ptr(), position++)), ...);
    return true;
  }

 private:
  template <class Field>
  static void assign(Field& field, pybind11::handle item) {
    if constexpr (std::is_enum_v<Field>) {
      field = static_cast<Field>(item.cast<int>());
    } else {
      field = item.cast<Field>();
    }
  }

  // One value for each spatial axis. Those of absent axes keep their defaults.
  template <std::size_t N>
  static void assign(Index (&field)[N], pybind11::handle item) {
    if (!PyTuple_Check(item.ptr()) || PyTuple_GET_SIZE(item.ptr()) > Py_ssize_t{N}) {
      throw pybind11::type_error("expected a tuple with one int for each axis");
    }
    for (Py_ssize_t axis = 0; axis < PyTuple_GET_SIZE(item.ptr()); ++axis) {
      assign(field[axis], PyTuple_GET_ITEM(item.ptr(), axis));
    }
  }

  pybind11::handle tuple_;
};

}  // namespace convops::bindings

// Lets `Type` be passed as a tuple of the given fields of `value`. Enums are passed as ints.
#define CONVOPS_TUPLE_CASTER(Type, ...)                                \
  template <>                                                          \
  struct pybind11::detail::type_caster<Type> {                         \
    PYBIND11_TYPE_CASTER(Type, const_name("tuple"));                   \
    bool load(handle source, bool /*convert*/) {                       \
      return convops::bindings::TupleReader(source).read(__VA_ARGS__); \
    }                                                                  \
  }

// Lets an enum be passed as an int.
#define CONVOPS_ENUM_CASTER(Type)                    \
  template <>                                        \
  struct pybind11::detail::type_caster<Type> {       \
    PYBIND11_TYPE_CASTER(Type, const_name("int"));   \
    bool load(handle source, bool /*convert*/) {     \
      value = static_cast<Type>(source.cast<int>()); \
      return true;                                   \
    }                                                \
  }

CONVOPS_ENUM_CASTER(convops::DType);
CONVOPS_ENUM_CASTER(convops::Pass);
CONVOPS_TUPLE_CASTER(convops::ConvProblem, value.arithmetic, value.groups, value.padding_mode,
                     value.direct, value.log_quantize, value.stride, value.dilation, value.before,
                     value.after);
CONVOPS_TUPLE_CASTER(convops::Activation, value.kind, value.slope);
CONVOPS_TUPLE_CASTER(convops::Epilogue, value.bias, value.residual, value.activation,
                     value.accumulate);
