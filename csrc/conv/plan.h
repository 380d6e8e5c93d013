// A primitive of conv.h with its choices made, for calls that repeat the same layouts.
#pragma once

#include <memory>

#include "conv/conv.h"

namespace convops::cpu {

// The packed forms of one array of constant weights, which any number of plans may share.
class SharedWeights {
 public:
  // Of the forms that some plan still holds.
  Index bytes() const { return 0; }

  PreparedWeights prepared;
};

class ConvPlan {
 public:
  // Reads the dtypes, shapes and strides of the arrays, and which of the epilogue's are absent.
  // With `weights`, every call must have the same values in w.
  ConvPlan(const ConvProblem& problem, Pass pass, const ConvArrays&, const Epilogue&,
           std::shared_ptr<SharedWeights> weights = nullptr)
      : problem_(problem), pass_(pass), weights_(std::move(weights)) {}

  // Whether the layouts, the epilogue and the runtime's settings are still those of the plan.
  bool serves(const ConvArrays&, const Epilogue&) const { return false; }

  // For arrays that it serves. Any number of threads may run a plan at once.
  void run(const ConvArrays& arrays, const Epilogue& epilogue) const {
    const auto& [result, first, second] = arrays;
    if (pass_ == Pass::forward) return conv_forward(problem_, first, second, result, epilogue);
    if (pass_ == Pass::backward_input)
      return conv_backward_input(problem_, first, second, result, epilogue);
    conv_backward_weight(problem_, first, second, result, epilogue.accumulate);
  }

 private:
  ConvProblem problem_;
  Pass pass_;
  std::shared_ptr<SharedWeights> weights_;
};

}  // namespace convops::cpu
