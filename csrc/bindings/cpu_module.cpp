// pyconvops._cpu: unwrap the arrays, release the GIL, call a driver.
#include "bindings/numpy_array.h"

#include <pybind11/stl.h>

#include "bindings/call_key.h"
#include "bindings/conv_kernel.h"
#include "bindings/cost_fitting.h"
#include "bindings/cython_api.h"
#include "bindings/kernel_call.h"
#include "conv/conv.h"
#include "core/isa.h"
#include "core/pages.h"
#include "core/threads.h"

#define CONVOPS_DRIVERS(header) #header
namespace drivers = convops::cpu;
#include "bindings/kernels.h"

namespace py = pybind11;

// threadpoolctl knows a library by its symbols.
extern "C" {
PYBIND11_EXPORT int pyconvops_get_num_threads() { return convops::num_threads(); }
PYBIND11_EXPORT void pyconvops_set_num_threads(int count) { convops::set_num_threads(count); }
}

namespace convops::bindings {
namespace {

void bind_runtime(py::module_& m) {
  m.attr("MAX_THREADS") = kMaxThreads;
  m.def("num_threads", num_threads);
  m.def("set_num_threads", set_num_threads);
  m.def("trim_heap", trim_heap);
  m.def("isa", [] { return isa_name(active_isa()); });
  m.def("select_isa", select_isa);
  m.def("available_isas", [] {
    std::vector<const char*> names;
    for (const Isa isa : available_isas()) names.push_back(isa_name(isa));
    return names;
  });
}

py::dict cython_functions() {
  py::dict capsules;
  for (const auto& [name, signature, address] : client::functions()) {
    capsules[name] = py::capsule(address, signature);
  }
  return capsules;
}

// The rows of the table of activations, as (name, is_clamp, default_slope).
py::list activations() {
  py::list rows;
  for (const ActivationTraits& traits : kActivations) {
    rows.append(py::make_tuple(traits.name, traits.is_clamp, traits.default_slope));
  }
  return rows;
}

void bind_call_steps(py::module_& m) {
  NumPy::get();  // the first use imports NumPy, which must not happen in the middle of a call
  UseResultBlocks::initialise();
  Fingerprint::initialise();
  m.attr("describe_call") = fast_function<describe_call>("describe_call");
  m.attr("fingerprint") = fast_function<fingerprint>("fingerprint");
  m.attr("empty") = fast_function<empty>("empty");
}

void bind_conv(py::module_& m) {
  py::class_<cpu::SharedWeights, std::shared_ptr<cpu::SharedWeights>>(m, "SharedWeights")
      .def(py::init())
      .def_property_readonly("nbytes", &cpu::SharedWeights::bytes);
  m.def("conv_kernel", ConvKernel::make);
  m.def("force_conv_algorithm", cpu::force_conv_algorithm);
  m.def("conv_candidates", [](const ConvProblem& problem, Pass pass, const Array& x, const Array& w,
                              const Array& y, bool constant_weights) {
    py::dict estimates;
    for (const auto& [algorithm, cycles] :
         cpu::conv_candidates(problem, pass, x, w, y, constant_weights)) {
      estimates[py::str(algorithm)] = cycles;
    }
    return estimates;
  });
}

}  // namespace

PYBIND11_MODULE(_cpu, m) {
  m.attr("ACTIVATIONS") = activations();
  m.def("cython_functions", cython_functions);
  bind_runtime(m);
  bind_call_steps(m);
  bind_conv(m);
  bind_cost_fitting(m);
  for_each_kernel(
      [&](const char* name, auto* driver) { m.def(name, driver, py::call_guard<KernelCall>()); });
}

}  // namespace convops::bindings
