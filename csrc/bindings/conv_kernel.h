// One pass of a layer as a Python function, `kernel(result, first, second, bias=None,
// residual=None)`. It plans for the first arrays that it gets, and again only when the plan no
// longer serves. That of an eight-bit layer always takes those five, and then the scale and the
// zero point of the two operands, the result and the residual. Any of them that is absent is None.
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
  template <auto Call>
  static pybind11::object make(const ConvProblem& problem, Pass pass, Activation activation,
                               bool accumulate, std::shared_ptr<cpu::SharedWeights> weights) {
    const pybind11::capsule self(
        new ConvKernel{problem, pass, activation, accumulate, std::move(weights), nullptr},
        [](void* kernel) { delete static_cast<ConvKernel*>(kernel); });
    return fast_function<Call>("kernel", self);
  }

  static pybind11::object call(pybind11::handle self, Arguments arguments) {
    if (arguments.size() < 3 || arguments.size() > 5) {
      throw pybind11::type_error("expected three arrays, and perhaps a bias and a residual");
    }
    ConvKernel& kernel = of(self);
    kernel.run(arrays_in(arguments), kernel.epilogue_in(arguments));
    return pybind11::none();
  }

  static pybind11::object call_int8(pybind11::handle self, Arguments arguments) {
    if (arguments.size() != 13) throw pybind11::type_error("expected 13 arrays or Nones");
    const auto pair = [&](std::size_t i) {
      return Quantization{array_at(arguments, i), array_at(arguments, i + 1)};
    };
    ConvKernel& kernel = of(self);
    kernel.run(arrays_in(arguments), kernel.epilogue_in(arguments),
               Quantizations{pair(5), pair(7), pair(9), pair(11)});
    return pybind11::none();
  }

  static ConvKernel& of(pybind11::handle self) {
    return *static_cast<ConvKernel*>(PyCapsule_GetPointer(self.ptr(), nullptr));
  }
  static Array array_at(Arguments arguments, std::size_t i) {
    return i < arguments.size() ? pybind11::handle(arguments[i]).cast<Array>() : Array{};
  }
  static ConvArrays arrays_in(Arguments arguments) {
    return {array_at(arguments, 0), array_at(arguments, 1), array_at(arguments, 2)};
  }
  Epilogue epilogue_in(Arguments arguments) const {
    return {array_at(arguments, 3), array_at(arguments, 4), activation, accumulate};
  }

  // The GIL guards `latest`. An outdated plan stays there until the new one has run, so that the
  // packed weights which both need are not freed in between.
  template <class... Call>
  void run(const Call&... call) {
    std::shared_ptr<const cpu::ConvPlan> plan = latest;
    const auto find_plan = [&] {
      if (plan == nullptr || !plan->serves(call...)) {
        plan = std::make_shared<const cpu::ConvPlan>(problem, pass, call..., weights);
      }
      return [plan](const Call&... given) { plan->run(given...); };
    };
    Stretch::call(find_plan, call...);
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
