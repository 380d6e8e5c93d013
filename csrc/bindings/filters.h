// The drivers behind pyconvops.ndimage and pyconvops.signal.
#pragma once

#include "bindings/numpy_array.h"

#include <pybind11/stl.h>

#include "bindings/casters.h"
#include "bindings/kernel_call.h"
#include "filters/filter.h"
#include "filters/polyphase.h"

template <>
struct pybind11::detail::type_caster<convops::cpu::filters::Samples> {
  PYBIND11_TYPE_CASTER(convops::cpu::filters::Samples, const_name("numpy.ndarray"));

  bool load(handle source, bool /*convert*/) {
    if (!isinstance<array>(source)) return false;
    const auto numpy = reinterpret_borrow<array>(source);
    const auto dtype = convops::bindings::dtype_of(numpy.dtype());
    const bool aligned = (numpy.flags() & npy_api::NPY_ARRAY_ALIGNED_) != 0;
    if (!dtype || !aligned || dtype == convops::DType::f16 || dtype == convops::DType::bf16) {
      return false;
    }
    value.data = const_cast<void*>(numpy.data());
    value.dtype = *dtype;
    value.shape.assign(numpy.shape(), numpy.shape() + numpy.ndim());
    value.strides.resize(numpy.ndim());
    for (int axis = 0; axis < numpy.ndim(); ++axis) {
      value.strides[axis] = value.shape[axis] > 1 ? numpy.strides()[axis] / item_size(*dtype) : 0;
    }
    return true;
  }
};

CONVOPS_TUPLE_CASTER(convops::cpu::filters::Span, value.axis, value.taps, value.before, value.mode);
CONVOPS_TUPLE_CASTER(convops::cpu::filters::Pass, value.spans, value.weights, value.skips_zeros);
CONVOPS_TUPLE_CASTER(convops::Merge, value.squares, value.adds, value.takes_root);
CONVOPS_TUPLE_CASTER(convops::cpu::filters::Polyphase, value.up, value.down, value.shift,
                     value.extension, value.fill);

namespace convops::bindings {

inline void bind_filters(pybind11::module_& m) {
  using namespace cpu::filters;
  m.def("run_filter", [](const Samples& y, const Samples& x, std::vector<cpu::filters::Pass> passes,
                         double fill, Merge merge) {
    const KernelCall call;
    run_filter({std::move(passes), fill, merge}, x, y);
  });
  m.def("run_polyphase",
        [](const Array& y, const Array& x, const Array& h, const Polyphase& problem) {
          const KernelCall call;
          run_polyphase(problem, h, x, y);
        });
}

}  // namespace convops::bindings
