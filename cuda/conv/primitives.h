// The three primitives of csrc/conv/conv.h, on a GPU, under the same contract.
#pragma once

#include <optional>
#include <string>

#include "core/problem.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

void conv_forward(Stream& stream, const ConvProblem& problem, const Array& x, const Array& w,
                  const Array& y, const Epilogue& epilogue);

void conv_backward_input(Stream& stream, const ConvProblem& problem, const Array& gy,
                         const Array& w, const Array& gx, const Epilogue& epilogue);

void conv_backward_weight(Stream& stream, const ConvProblem& problem, const Array& gy,
                          const Array& x, const Array& gw, bool accumulate);

// For tests and benchmarks: overrules the drivers' choices, in this thread's calls.
struct Tuning {
  std::string
      kernel;       // "stencil", "few_rows", "gemm" or a tile, such as "128x64", where it applies
  Index parts = 0;  // of a sum, where it can be split
  std::optional<bool> reorders;           // C-order data for the tensor cores, where it can be
  Index scratch_bytes = Index{16} << 20;  // for partial sums, and again for copied data
  Index max_elements = Index{1} << 29;    // of the data that one launch walks over

  std::string last_choice;  // written by the drivers, as "128x64 / 4"
};

Tuning& tuning();

}  // namespace convops::cuda
