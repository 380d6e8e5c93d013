// One pass of a layer as a Python function, `kernel(result, first, second, bias=None,
// residual=None)`. It plans for the first arrays that it gets, and again only when the plan no
// longer serves.
#pragma once

#include <memory>
#include <utility>

#include "bindings/numpy_array.h"

#include "bindings/casters.h"
#include "bindings/fast_function.h"
#include "bindings/stretch.h"
#include "conv/plan.h"

namespace convops::bindings {

struct ConvKernel {
  // `weights` is null unless the weights are constant.
  static pybind11::object make(const ConvProblem& problem, Pass pass, Activation activation,
                               bool accumulate, std::shared_ptr<cpu::SharedWeights> weights) {
    const pybind11::capsule self(
        new ConvKernel{problem, pass, activation, accumulate, std::move(weights), nullptr},
        [](void* kernel) { delete static_cast<ConvKernel*>(kernel); });
    return fast_function<call>("kernel", self);
  }

  static pybind11::object call(pybind11::handle self, Arguments arguments) {
    if (arguments.size() < 3 || arguments.size() > 5) {
      throw pybind11::type_error("expected three arrays, and perhaps a bias and a residual");
    }
    auto& kernel = *static_cast<ConvKernel*>(PyCapsule_GetPointer(self.ptr(), nullptr));
    const auto array = [&](std::size_t i) {
      return i < arguments.size() ? pybind11::handle(arguments[i]).cast<Array>() : Array{};
    };
    kernel.run({.result = array(0), .first = array(1), .second = array(2)},
               {.bias = array(3),
                .residual = array(4),
                .activation = kernel.activation,
                .accumulate = kernel.accumulate});
    return pybind11::none();
  }

  // The GIL guards `latest`. An outdated plan stays there until the new one has run, so that the
  // packed weights which both need are not freed in between.
  void run(const ConvArrays& arrays, const Epilogue& epilogue) {
    std::shared_ptr<const cpu::ConvPlan> plan = latest;
    const auto find_plan = [&] {
      if (plan == nullptr || !plan->serves(arrays, epilogue)) {
        plan = std::make_shared<const cpu::ConvPlan>(problem, pass, arrays, epilogue, weights);
      }
      return [plan](const ConvArrays& given, const Epilogue& ending) { plan->run(given, ending); };
    };
    Stretch::call(find_plan, arrays, epilogue);
    latest = std::move(plan);
  }

  ConvProblem problem;
  Pass pass;
  Activation activation;
  bool accumulate;
  std::shared_ptr<cpu::SharedWeights> weights;
  std::shared_ptr<const cpu::ConvPlan> latest;
};

}  // namespace convops::bindings
