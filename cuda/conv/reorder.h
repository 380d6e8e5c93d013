// Tensor cores read channels-last data in 16-byte copies, but gather C-order data value by value,
// once for each tap and each tile of outputs. Where that is often, a few samples at a time are
// first copied to channels-last scratch, which stays in L2.
#pragma once

#include "core/problem.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

// How a pass reads the operand whose windows it multiplies.
struct WindowedOperand {
  const Array& data;   // x, or gy in an input gradient
  const Array& other;  // the operand that it is multiplied by
  const Array &w, &y;  // or their gradients. There is a window for each pixel of y.
  Index outputs;       // the channels of a group that each window contributes to
};

// Whether `data` is 16-bit, in C order, and has a whole number of runs of channels in each group.
bool can_reorder(const Array& data, Index groups);

bool should_reorder(const Device& device, const ConvProblem& problem, const WindowedOperand& read);

// For a weight gradient that reorders x.
bool should_reorder_gy_too(const Array& gy, Index groups);

// A channels-last copy of `data` in `scratch`.
Array reordered(Stream& stream, Scratch& scratch, const Array& data);

}  // namespace convops::cuda
