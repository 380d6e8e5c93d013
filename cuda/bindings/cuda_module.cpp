// pyconvops._cuda: the functions of pyconvops._cpu, on CuPy arrays. None waits for the device.
#include "cuda/bindings/cupy.h"

#include <pybind11/stl.h>

#include "cuda/conv/primitives.h"

#define CONVOPS_QUOTED(path) #path
// clang-format off
#define CONVOPS_DRIVERS(header) CONVOPS_QUOTED(cuda/header)
// clang-format on
namespace drivers = convops::cuda;
#include "bindings/kernels.h"

namespace py = pybind11;

namespace convops::bindings {
namespace {

// Unwraps `values` as `Arguments`, and calls the driver with the stream of their device.
template <class... Arguments, class Driver>
void launch(const py::tuple& values, const Driver& driver) {
  OperandDevices devices;
  const auto arguments = values.cast<std::tuple<std::decay_t<Arguments>...>>();
  if (devices.other) {
    throw py::type_error("the operands are on GPU " + std::to_string(*devices.first) +
                         " and on GPU " + std::to_string(*devices.other));
  }
  if (!devices.first) return;  // there is nothing to write
  const cuda::CurrentDevice current(*devices.first);
  CupyStream stream(*devices.first);
  const WithoutGil no_gil;  // a launch blocks while the queue is full
  std::apply([&](const auto&... unwrapped) { driver(stream, unwrapped...); }, arguments);
}

template <class... Arguments>
void bind(py::module_& m, const char* name, void (*driver)(cuda::Stream&, Arguments...)) {
  m.def(name, [driver](const py::args& values) { launch<Arguments...>(values, driver); });
}

// Like the CPU's, but it keeps no plan: a GPU's choice also follows the arrays' addresses.
py::cpp_function conv_kernel(const ConvProblem& problem, Pass pass, Activation activation,
                             bool accumulate, const py::none& /*shared_weights*/) {
  const auto run = [=](cuda::Stream& stream, const Array& result, const Array& first,
                       const Array& second, const Array& bias, const Array& residual) {
    const Epilogue epilogue{
        .bias = bias, .residual = residual, .activation = activation, .accumulate = accumulate};
    switch (pass) {
      case Pass::forward:
        return cuda::conv_forward(stream, problem, first, second, result, epilogue);
      case Pass::backward_input:
        return cuda::conv_backward_input(stream, problem, first, second, result, epilogue);
      case Pass::backward_weight:
        return cuda::conv_backward_weight(stream, problem, first, second, result, accumulate);
    }
  };
  const auto call = [run](py::handle result, py::handle first, py::handle second, py::handle bias,
                          py::handle residual) {
    launch<Array, Array, Array, Array, Array>(py::make_tuple(result, first, second, bias, residual),
                                              run);
  };
  return py::cpp_function(call, py::arg("result"), py::arg("first"), py::arg("second"),
                          py::arg("bias") = py::none(), py::arg("residual") = py::none());
}

// The callable takes 13 arrays, of which those that a layer does not need are None.
py::cpp_function int8_kernel(const ConvProblem& problem, Pass pass, Activation activation,
                             const py::none& /*shared_weights*/) {
  const auto run = [=](cuda::Stream& stream, const Array& result, const Array& first,
                       const Array& second, const Array& bias, const Array& residual,
                       const Array& first_scale, const Array& first_zero_point,
                       const Array& second_scale, const Array& second_zero_point,
                       const Array& result_scale, const Array& result_zero_point,
                       const Array& residual_scale, const Array& residual_zero_point) {
    const Epilogue epilogue{.bias = bias, .residual = residual, .activation = activation};
    const Quantizations quantizations{.first = {first_scale, first_zero_point},
                                      .second = {second_scale, second_zero_point},
                                      .result = {result_scale, result_zero_point},
                                      .residual = {residual_scale, residual_zero_point}};
    cuda::int8_conv(stream, problem, pass, {result, first, second}, epilogue, quantizations);
  };
  return py::cpp_function([run](const py::args& arrays) {
    if (arrays.size() != 13) throw py::type_error("an eight-bit kernel takes 13 arguments");
    launch<Array, Array, Array, Array, Array, Array, Array, Array, Array, Array, Array, Array,
           Array>(arrays, run);
  });
}

void bind_tuning(py::module_& m) {
  m.def("force_conv_kernel",
        [](const std::string& kernel, Index parts, std::optional<bool> reorders) {
          cuda::tuning().kernel = kernel;
          cuda::tuning().parts = parts;
          cuda::tuning().reorders = reorders;
        });
  m.def("last_conv_choice", [] { return cuda::tuning().last_choice; });
}

}  // namespace

PYBIND11_MODULE(_cuda, m) {
  bind_tuning(m);
  m.def("conv_kernel", conv_kernel);
  m.def("int8_kernel", int8_kernel);
  for_each_kernel([&](const char* name, auto* driver) { bind(m, name, driver); });
}

}  // namespace convops::bindings
