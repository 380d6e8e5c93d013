// pyconvops._cpu: unwrap the arrays, release the GIL, call a driver.
#include "bindings/numpy_array.h"

#include "bindings/casters.h"
#include "bindings/op_casters.h"

#include <pybind11/stl.h>

#include "bindings/call_path.h"
#include "bindings/cost_fitting.h"
#include "bindings/cython_api.h"
#include "bindings/kernel_call.h"
#include "bindings/shortcuts.h"
#include "conv/conv.h"
#include "conv/plan.h"
#include "core/isa.h"
#include "core/threads.h"
#include "elementwise/elementwise.h"
#include "ops/ctc.h"
#include "ops/packed.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"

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

template <Pass kPass>
void run_data_pass(const ConvProblem& problem, const Array& data, const Array& w,
                   const Array& result, const Epilogue& epilogue,
                   std::shared_ptr<cpu::SharedWeights> weights) {
  const ConvArrays arrays{result, data, w};
  cpu::ConvPlan(problem, kPass, arrays, epilogue, std::move(weights)).run(arrays, epilogue);
}

void bind_cost_model(py::module_& m) {
  m.def("force_conv_algorithm", cpu::force_conv_algorithm);
  m.def(
      "conv_candidates",
      [](const ConvProblem& problem, int pass, const Array& x, const Array& w, const Array& y,
         bool prepared) {
        py::list candidates;
        for (const auto& [algorithm, cycles] :
             cpu::conv_candidates(problem, static_cast<Pass>(pass), x, w, y, prepared)) {
          candidates.append(py::make_tuple(algorithm, cycles));
        }
        return candidates;
      },
      py::arg(), py::arg(), py::arg(), py::arg(), py::arg(), py::arg("prepared") = false);
}

}  // namespace

PYBIND11_MODULE(_cpu, m) {
  bind_call_path(m);
  bind_shortcuts(m);
  bind_runtime(m);
  bind_cost_model(m);
  bind_cost_fitting(m);
  m.def("cython_functions", cython_functions);
  py::class_<cpu::SharedWeights, std::shared_ptr<cpu::SharedWeights>>(m, "PreparedWeights")
      .def(py::init());

  const py::call_guard<KernelCall> kernel;
  m.def("conv_forward", run_data_pass<Pass::forward>, kernel);
  m.def("conv_backward_input", run_data_pass<Pass::backward_input>, kernel);
  m.def("conv_backward_weight", cpu::conv_backward_weight, kernel);
  m.def("apply_epilogue", cpu::apply_epilogue, kernel);
  m.def("activation_backward", cpu::activation_backward, kernel);
  m.def("bias_backward", cpu::bias_backward, kernel);
  m.def("log_quantize", cpu::log_quantize, kernel);
  m.def("mask_saturated", cpu::mask_saturated, kernel);
  m.def("largest_magnitude", cpu::largest_magnitude, kernel);
  m.def("pack_weights", cpu::pack_weights, kernel);
  m.def("unpack_weights", cpu::unpack_weights, kernel);
  m.def("packed_linear", cpu::packed_linear, kernel);
  m.def("space2depth", cpu::space2depth, kernel);
  m.def("depth2space", cpu::depth2space, kernel);
  m.def("max_pool", cpu::max_pool, kernel);
  m.def("max_pool_select", cpu::max_pool_select, kernel);
  m.def("max_pool_backward", cpu::max_pool_backward, kernel);
  m.def("avg_pool", cpu::avg_pool, kernel);
  m.def("avg_pool_backward", cpu::avg_pool_backward, kernel);
  m.def("ctc", cpu::ctc, kernel);
}

}  // namespace convops::bindings
