// Operations on whole arrays of any float type and strides. Operands have the shape of `out`, which
// may be one of them, but overlaps none in any other way.
#pragma once

#include "core/problem.h"

namespace convops::cpu {

// Runs the epilogue on `x` in place of a sum, with the bias and the scale along axis 1. With an
// empty epilogue it copies, converts or changes the memory order.
void apply_epilogue(DType arithmetic, const Array& x, const Array& out, const Epilogue& epilogue);

// out = gy times the activation's derivative, taken from y: its output, or its input if the table
// of activations says so.
void activation_backward(DType arithmetic, Activation activation, const Array& gy, const Array& y,
                         const Array& out);

// gb (C,) = the sum of gy (N, C, ...) over every other axis.
void bias_backward(DType arithmetic, const Array& gy, const Array& gb, bool accumulate);

}  // namespace convops::cpu
