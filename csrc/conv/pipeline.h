// Pointwise and depthwise layers that follow each other, run a band of rows at a time. The rows
// between two layers stay in the cache of the thread that made them.
#pragma once

#include <memory>
#include <vector>

#include "conv/plan.h"

namespace convops::cpu {

// The forward pass of one layer, with zero padding and no dilation. It has one group, and runs as a
// plain matrix product. Or it has one channel in each group, and several taps along its last axis.
struct Stage {
  ConvProblem problem;
  Activation activation;
  std::vector<Index> y_shape;
  std::shared_ptr<SharedWeights> weights;  // null unless they are constant
};

// The data is of the arithmetic type and has two or more spatial axes. All but x are channels-last.
struct PipelineArrays {
  Array y, x;
  Array residual;                      // of the last stage
  std::vector<Array> weights, biases;  // one of each for a stage; a bias may be absent
};

// Whether layers gain by it, from the bytes between them, those of their weights, and the rows of
// all the samples of their result.
bool pipeline_pays(Index between, Index weights, Index rows);

// Like a ConvPlan, it is immutable and gives the same bits on any number of threads.
class PipelinePlan {
 public:
  PipelinePlan(const std::vector<Stage>& stages, const PipelineArrays& arrays);

  // For arrays of the layouts that it was made for.
  void run(const PipelineArrays& arrays) const;

  const Runtime runtime;

 private:
  class State;
  std::shared_ptr<const State> state_;
};

}  // namespace convops::cpu
