// A pipeline of layers as a Python object. Its first call makes the plan, and all later ones have
// the same layouts.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "bindings/stretch.h"
#include "conv/pipeline.h"

namespace convops::bindings {

class PipelineKernel {
 public:
  explicit PipelineKernel(std::vector<cpu::Stage> stages) : stages_(std::move(stages)) {}

  // The GIL guards `latest_`, as in ConvKernel.
  void run(const Array& y, const Array& x, const Array& residual, const std::vector<Array>& weights,
           const std::vector<Array>& biases) {
    std::shared_ptr<const cpu::PipelinePlan> plan = latest_;
    const cpu::PipelineArrays arrays{y, x, residual, weights, biases};
    const auto find_plan = [&] {
      if (plan == nullptr || plan->runtime != cpu::Runtime{}) {
        plan = std::make_shared<const cpu::PipelinePlan>(stages_, arrays);
      }
      return [plan](const cpu::PipelineArrays& given) { plan->run(given); };
    };
    Stretch::call(find_plan, arrays);
    latest_ = std::move(plan);
  }

 private:
  const std::vector<cpu::Stage> stages_;
  std::shared_ptr<const cpu::PipelinePlan> latest_;
};

}  // namespace convops::bindings
