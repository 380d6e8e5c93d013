// The three primitives behind conv, deconv and linear, on the CPU.
//
// Operands may be of any float type and have any strides, and any axis may be empty. A result
// overlaps neither itself nor an operand. The callers have checked that the shapes agree.
//
// Each makes a ConvPlan and runs it once. A caller that repeats a call keeps the plan: see plan.h.
#pragma once

#include <string>
#include <vector>

#include "core/problem.h"

namespace convops::cpu {

void conv_forward(const ConvProblem& problem, const Array& x, const Array& w, const Array& y,
                  const Epilogue& epilogue);

// The adjoint of conv_forward in x. A padding mode other than zeros takes no bias, residual or
// activation.
void conv_backward_input(const ConvProblem& problem, const Array& gy, const Array& w,
                         const Array& gx, const Epilogue& epilogue);

// The adjoint of conv_forward in w.
void conv_backward_weight(const ConvProblem& problem, const Array& gy, const Array& x,
                          const Array& gw, bool accumulate);

// What follows is for tests and benchmarks.

struct Candidate {
  std::string algorithm;
  double cycles;  // the cost model's estimate, on one core
};

// The algorithms that apply, cheapest first. x, w and y are the convolution's operands or their
// gradients; only their shapes and strides are read. A plan with SharedWeights has
// `constant_weights`.
std::vector<Candidate> conv_candidates(const ConvProblem& problem, Pass pass, const Array& x,
                                       const Array& w, const Array& y,
                                       bool constant_weights = false);

// Makes this thread's calls use `algorithm` wherever it applies. "" leaves the choice to the model.
void force_conv_algorithm(const std::string& algorithm);

}  // namespace convops::cpu
