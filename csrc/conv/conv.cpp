#include "conv/conv.h"

#include "conv/algorithms.h"
#include "conv/fitting.h"
#include "conv/plan.h"

namespace convops::cpu {
namespace {

void run_once(const ConvProblem& problem, Pass pass, const ConvArrays& arrays,
              const Epilogue& epilogue) {
  ConvPlan(problem, pass, arrays, epilogue).run(arrays, epilogue);
}

}  // namespace

void conv_forward(const ConvProblem& problem, const Array& x, const Array& w, const Array& y,
                  const Epilogue& epilogue) {
  run_once(problem, Pass::forward, {.result = y, .first = x, .second = w}, epilogue);
}

void conv_backward_input(const ConvProblem& problem, const Array& gy, const Array& w,
                         const Array& gx, const Epilogue& epilogue) {
  run_once(problem, Pass::backward_input, {.result = gx, .first = gy, .second = w}, epilogue);
}

void conv_backward_weight(const ConvProblem& problem, const Array& gy, const Array& x,
                          const Array& gw, bool accumulate) {
  Epilogue epilogue;
  epilogue.accumulate = accumulate;
  run_once(problem, Pass::backward_weight, {.result = gw, .first = gy, .second = x}, epilogue);
}

std::vector<Candidate> conv_candidates(const ConvProblem& problem, Pass pass, const Array& x,
                                       const Array& w, const Array& y, bool constant_weights) {
  if (x.size() == 0 || w.size() == 0 || y.size() == 0) return {};
  const ConstantWeights constant;  // an estimate asks only whether there are any
  Layer layer = make_layer(problem, pass, x, w, y);
  if (constant_weights) layer.constant = &constant;
  return list_algorithms(layer, trial_costs());
}

}  // namespace convops::cpu
