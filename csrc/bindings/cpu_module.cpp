// pyconvops._cpu: unwrap the arrays, release the GIL, call a driver.
#include "bindings/numpy_array.h"

#include <pybind11/stl.h>

#include "bindings/call_key.h"
#include "bindings/conv_kernel.h"
#include "bindings/cost_fitting.h"
#include "bindings/cython_api.h"
#include "bindings/filters.h"
#include "bindings/open_mp.h"
#include "bindings/pipeline_kernel.h"
#include "bindings/stretch.h"
#include "conv/conv.h"
#include "core/isa.h"
#include "core/pages.h"
#include "core/threads.h"
#include "elementwise/affine.h"
#include "elementwise/formula.h"
#include "elementwise/look_up.h"
#include "ops/resample.h"

#define CONVOPS_DRIVERS(header) #header
namespace drivers = convops::cpu;
#include "bindings/kernels.h"

namespace py = pybind11;

CONVOPS_TUPLE_CASTER(convops::cpu::Stage, value.problem, value.activation, value.y_shape,
                     value.weights);
CONVOPS_TUPLE_CASTER(convops::Quantization, value.scale, value.zero_point);
CONVOPS_ENUM_CASTER(convops::Operation);
CONVOPS_TUPLE_CASTER(convops::Instruction, value.operation, value.first, value.second,
                     value.activation);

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
  m.def("team_runner", team_runner);
  m.def("trim_heap", trim_heap);
  m.def("keep_free_heap", keep_free_heap);
  m.def("isa", [] { return isa_name(active_isa()); });
  m.def("select_isa", select_isa);
  m.def("has_dot_products", has_dot_products);
  m.def("allow_dot_products", allow_dot_products);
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

// The rows of the table of activations, as (name, is_clamp, default_slope, needs_input).
py::list activations() {
  py::list rows;
  for (const ActivationTraits& traits : kActivations) {
    rows.append(
        py::make_tuple(traits.name, traits.is_clamp, traits.default_slope, traits.needs_input));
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
  m.def(
      "address",
      [](const py::array& array) { return reinterpret_cast<std::uintptr_t>(array.data()); },
      py::arg().noconvert());
}

void bind_conv(py::module_& m) {
  py::class_<cpu::SharedWeights, std::shared_ptr<cpu::SharedWeights>>(m, "SharedWeights")
      .def(py::init())
      .def_property_readonly("nbytes", &cpu::SharedWeights::bytes);
  m.def("conv_kernel", ConvKernel::make<ConvKernel::call>);
  m.def("int8_kernel", [](const ConvProblem& problem, Pass pass, Activation activation,
                          std::shared_ptr<cpu::SharedWeights> weights) {
    return ConvKernel::make<ConvKernel::call_int8>(problem, pass, activation, false,
                                                   std::move(weights));
  });
  m.def("pipeline_pays", cpu::pipeline_pays);
  py::class_<PipelineKernel>(m, "PipelineKernel")
      .def(py::init<std::vector<cpu::Stage>>())
      .def("run", &PipelineKernel::run);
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

template <class... Arguments>
void bind_driver(py::module_& m, const char* name, void (*driver)(Arguments...)) {
  m.def(name, [driver](Arguments... arguments) {
    Stretch::call([driver] { return driver; }, arguments...);
  });
}

template <class T>
std::vector<T> as_vector(py::handle values) {
  const auto array = values.cast<py::array_t<T, py::array::c_style>>();
  return {array.data(), array.data() + array.size()};
}

// On a GPU, the ops that call these are composed of CuPy's own.
void bind_host_kernels(py::module_& m) {
  m.attr("MAX_FORMULA_OPERANDS") = kMaxFormulaOperands;
  m.attr("MOST_NOTED_TAPS") = kMostNotedTaps;
  m.attr("MAX_INSTRUCTIONS") = kMaxInstructions;
  bind_driver(m, "map_formula", cpu::map_formula);
  bind_driver(m, "fold_formula", cpu::fold_formula);
  bind_driver(m, "find_maxima", cpu::find_maxima);
  bind_driver(m, "add_at_maxima", cpu::add_at_maxima);
  bind_driver(m, "look_up", cpu::look_up);
  bind_driver(m, "quantize", cpu::quantize);
  bind_driver(m, "dequantize", cpu::dequantize);
  bind_driver(m, "resample", cpu::resample);
  py::class_<cpu::Resampling>(m, "Resampling").def(py::init([](const std::vector<py::tuple>& maps) {
    std::vector<cpu::AxisMap> axes;
    axes.reserve(maps.size());
    for (const py::tuple& map : maps) {
      axes.push_back(
          {as_vector<Index>(map[0]), as_vector<Index>(map[1]), as_vector<double>(map[2])});
    }
    return cpu::Resampling(std::move(axes));
  }));
  py::class_<Stretch>(m, "Stretch")
      .def(py::init())
      .def("record", &Stretch::record)
      .def("is_current", &Stretch::is_current)
      .def("run", &Stretch::run);
}

}  // namespace

PYBIND11_MODULE(_cpu, m) {
  m.attr("ACTIVATIONS") = activations();
  m.def("cython_functions", cython_functions);
  bind_runtime(m);
  bind_call_steps(m);
  bind_conv(m);
  bind_cost_fitting(m);
  bind_filters(m);
  bind_host_kernels(m);
  for_each_kernel([&](const char* name, auto* driver) { bind_driver(m, name, driver); });
}

}  // namespace convops::bindings
