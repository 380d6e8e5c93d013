// Making and using packed weights. `w`, `x` and `y` have any float type and strides.
#pragma once

#include "core/log_weights.h"
#include "core/problem.h"

namespace convops::cpu {

// largest, an f64 (1,) = the largest magnitude in w (M, K), or NaN if it holds one.
void largest_magnitude(const Array& w, const Array& largest);

// Fills the codes. `top_exponent` is that of the largest quantized weight.
void pack_weights(const Array& w, const convops::LogWeights& packed);

// w is f32, in C order.
void unpack_weights(const convops::LogWeights& packed, const Array& w);

// y (N, M) = the epilogue of q(x) (N, K) times the weights' transpose. There is no residual.
void packed_linear(DType arithmetic, const Array& x, const convops::LogWeights& packed,
                   const Array& y, const Epilogue& epilogue);

}  // namespace convops::cpu
