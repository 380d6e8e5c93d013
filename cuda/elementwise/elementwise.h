// Kernels over whole arrays. The first three are those of csrc/elementwise/elementwise.h.
#pragma once

#include "core/problem.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

// An absent `x` counts as zeros.
void apply_epilogue(Stream& stream, DType arithmetic, const Array& x, const Array& out,
                    const Epilogue& epilogue);

void activation_backward(Stream& stream, DType arithmetic, Activation activation, const Array& gy,
                         const Array& y, const Array& out);

void bias_backward(Stream& stream, DType arithmetic, const Array& gy, const Array& gb,
                   bool accumulate);

// The end of a split reduction: adds `count` arrays in a fixed order, and runs the epilogue on the
// sum. They are of the arithmetic type, look like `first`, and lie `spacing` elements apart.
void sum_parts(Stream& stream, const Array& first, Index count, Index spacing, const Array& out,
               const Epilogue& epilogue);

}  // namespace convops::cuda
