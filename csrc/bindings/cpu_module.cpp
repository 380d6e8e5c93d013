// pyconvops._cpu: unwrap the arrays, release the GIL, call a driver.
#include "bindings/numpy_array.h"

#include "bindings/casters.h"

#include <pybind11/stl.h>

#include <limits>

#include "conv/conv.h"
#include "core/float_mode.h"
#include "core/isa.h"
#include "core/scratch.h"
#include "core/threads.h"
#include "ops/elementwise.h"

namespace py = pybind11;

namespace convops::bindings {
namespace {

// Runs Python's signal handlers, if this is the main thread.
void poll_signals() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

// Surrounds every driver call.
struct KernelCall {
  py::gil_scoped_release no_gil;
  InterruptScope interrupts{poll_signals};
  DefaultFloatMode float_mode;
};

// Like numpy.empty, but in either memory order, and aligned so that no vector spans two cache
// lines. The memory is NumPy's own, so tracemalloc sees it.
py::array empty(const py::tuple& shape, const py::dtype& dtype, bool channels_last) {
  constexpr py::ssize_t kWorthAligning = 16384, kPadding = kCacheLine;
  const auto rank = static_cast<py::ssize_t>(shape.size());
  std::vector<py::ssize_t> sizes(rank), strides(rank);
  py::ssize_t bytes = dtype.itemsize();
  bool is_empty = false;
  const auto place = [&](py::ssize_t axis) {
    sizes[axis] = shape[axis].cast<py::ssize_t>();
    strides[axis] = bytes;
    is_empty |= sizes[axis] == 0;
    if (__builtin_mul_overflow(bytes, std::max<py::ssize_t>(sizes[axis], 1), &bytes) ||
        bytes > std::numeric_limits<py::ssize_t>::max() - kPadding) {
      throw std::bad_alloc();
    }
  };
  channels_last &= rank > 2;
  if (channels_last) place(1);
  for (py::ssize_t axis = rank - 1; axis >= 0; --axis) {
    if (!channels_last || axis != 1) place(axis);
  }
  if (is_empty || bytes < kWorthAligning) return {dtype, std::move(sizes), std::move(strides)};
  py::array_t<std::uint8_t> buffer(bytes + kPadding);
  std::uint8_t* start = buffer.mutable_data();
  start += -reinterpret_cast<std::uintptr_t>(start) % kCacheLine;
  return {dtype, std::move(sizes), std::move(strides), start, buffer};
}

void bind_runtime(py::module_& m) {
  m.def("empty", empty);
  m.def("num_threads", num_threads);
  m.def("set_num_threads", set_num_threads);
  m.def("isa", [] { return isa_name(active_isa()); });
  m.def("select_isa", select_isa);
  m.def("available_isas", [] {
    std::vector<const char*> names;
    for (const Isa isa : available_isas()) names.push_back(isa_name(isa));
    return names;
  });
}

void bind_cost_model(py::module_& m) {
  m.def("force_conv_algorithm", cpu::force_conv_algorithm);
  m.def("conv_candidates",
        [](const ConvProblem& problem, int pass, const Array& x, const Array& w, const Array& y) {
          py::list candidates;
          for (const auto& [algorithm, cycles] :
               cpu::conv_candidates(problem, static_cast<cpu::Pass>(pass), x, w, y)) {
            candidates.append(py::make_tuple(algorithm, cycles));
          }
          return candidates;
        });
}

}  // namespace

PYBIND11_MODULE(_cpu, m) {
  bind_runtime(m);
  bind_cost_model(m);
  py::class_<cpu::PreparedWeights>(m, "PreparedWeights").def(py::init());

  const py::call_guard<KernelCall> kernel;
  m.def("conv_forward", cpu::conv_forward, kernel);
  m.def("conv_backward_input", cpu::conv_backward_input, kernel);
  m.def("conv_backward_weight", cpu::conv_backward_weight, kernel);
  m.def("apply_epilogue", cpu::apply_epilogue, kernel);
  m.def("activation_backward", cpu::activation_backward, kernel);
  m.def("bias_backward", cpu::bias_backward, kernel);
}

}  // namespace convops::bindings
