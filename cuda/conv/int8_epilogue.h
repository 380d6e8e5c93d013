// The epilogue of an eight-bit layer, as a kernel of its own.
#pragma once

#include "core/problem.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

// Takes `sums`, which are whole numbers in f64, to `result` as core/problem.h says. Absent sums
// count as zeros. Each array may have its own strides.
void apply_int8_epilogue(Stream& stream, const Array& sums, const Array& result,
                         const Epilogue& epilogue, const Quantizations& quantizations);

}  // namespace convops::cuda
