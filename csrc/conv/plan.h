// A primitive of conv.h with its choices made, for calls that repeat the same layouts.
#pragma once

#include <memory>

#include "conv/conv.h"
#include "conv/weights/shared.h"
#include "core/isa.h"

namespace convops::cpu {

struct Algorithm;

// The settings that a plan is made for, as they are now.
struct Runtime {
  Runtime();
  bool operator==(const Runtime&) const = default;

  int threads;
  Isa isa;
  bool dot_products;
  const Algorithm* forced;  // for this thread
};

// It is immutable, and its copies are the same plan. It holds a few kilobytes, or a few hundred
// under thousands of taps, besides the packed weights that it shares.
class ConvPlan {
 public:
  // Reads the dtypes, shapes and strides of the arrays, and which of the epilogue's are absent.
  // With `weights`, every call must have the same values in w. The address of w then tells its
  // views apart, so plans share packed weights only if they were made for the same memory.
  // A plan that will run within a task names its algorithm, which must apply, and takes one thread.
  ConvPlan(const ConvProblem& problem, Pass pass, const ConvArrays& arrays,
           const Epilogue& epilogue, std::shared_ptr<SharedWeights> weights = nullptr,
           const Algorithm* in_a_task = nullptr);

  // For an eight-bit layer. Of the quantizations it reads only whether the weights are centered.
  // With `weights`, every call must have the same zero points for them too.
  ConvPlan(const ConvProblem& problem, Pass pass, const ConvArrays& arrays,
           const Epilogue& epilogue, const Quantizations& quantizations,
           std::shared_ptr<SharedWeights> weights = nullptr);

  // Whether the layouts, the epilogue, the number of threads, the vector path and this thread's
  // forced algorithm are still those of the plan.
  bool serves(const ConvArrays& arrays, const Epilogue& epilogue) const;
  bool serves(const ConvArrays& arrays, const Epilogue& epilogue,
              const Quantizations& quantizations) const;

  // For arrays that it serves. Any number of threads may run a plan at once.
  void run(const ConvArrays& arrays, const Epilogue& epilogue) const;
  void run(const ConvArrays& arrays, const Epilogue& epilogue,
           const Quantizations& quantizations) const;

 private:
  class State;
  std::shared_ptr<const State> state_;
};

}  // namespace convops::cpu
