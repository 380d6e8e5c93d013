// Tensor cores read channels-last data in 16-byte copies, but gather C-order data value by value,
// once for each tap and each tile of outputs. Where that is often, a few samples at a time are
// first copied to channels-last scratch, which stays in L2.
#pragma once

#include "core/problem.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

// Whether `data` is 16-bit, in C order, and with channels that come in whole runs.
bool can_reorder(const Array& data, Index groups);

Array reordered(Stream& stream, Scratch& scratch, const Array& data);

}  // namespace convops::cuda
