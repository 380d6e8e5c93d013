// The table of algorithms. To add one, define its row beside its kernels, declare that here, and
// list it in algorithms.cpp.
#pragma once

#include "cuda/conv/correlation.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

// How an algorithm is expected to do beside implicit GEMM, the one that applies to everything. This
// is a rank from rules of thumb, and no time: only GEMM's tiles have a cost model.
enum class Estimate { faster_than_gemm, same_as_gemm, slower_than_gemm };

struct Algorithm {
  const char* name;
  // Whether `run` would give the right result.
  bool (*applies)(const Device&, const Subproblem&);
  Estimate (*estimate)(const Device&, const Subproblem&);
  // Writes the pass's result, except for the gaps of an input gradient (see leaves_gaps). A
  // residual has the result's strides. A weight gradient's epilogue can only accumulate.
  void (*run)(Stream&, const Subproblem&, const Epilogue&);
};

extern const Algorithm kGemm;      // implicit GEMM, for anything
extern const Algorithm kStencil;   // sliding windows in registers, for groups of few channels
extern const Algorithm kFewRows;   // one read of the weights, for a linear layer with few rows
extern const Algorithm kWinograd;  // a quarter of the products, for 3x3 filters in float32

// The one with the best estimate among those that apply, unless tuning() names a kernel.
const Algorithm& choose_algorithm(const Device& device, const Subproblem& sub);

}  // namespace convops::cuda
