// What Python resolves a call into. Every device reads the same descriptions.
#pragma once

#include "core/activation.h"
#include "core/array.h"

namespace convops {

enum class PaddingMode : int { zeros, reflect, symmetric, replicate, circular };

// A convolution of x (N, C_in, *n) with w (C_out, C_in / groups, *k) into y (N, C_out, *m), over
// 0 to kMaxSpatial axes. Sizes are read from the arrays. Along each axis, tap t of output o reads
// position o * stride + t * dilation - before. Positions from -before to n + after - 1 that lie
// outside x follow `padding_mode`; any others are zero. So m is free: it need not be the length
// that the padding implies, and with zero padding `before` may be negative.
struct ConvProblem {
  DType arithmetic = DType::f32;  // i32 in an eight-bit layer
  Index groups = 1;
  PaddingMode padding_mode = PaddingMode::zeros;
  bool direct = false;        // only sum products: no Winograd, no FFT
  bool log_quantize = false;  // both operands are rounded to powers of two as they are read
  Index stride[kMaxSpatial] = {1, 1, 1, 1, 1, 1};
  Index dilation[kMaxSpatial] = {1, 1, 1, 1, 1, 1};
  Index before[kMaxSpatial] = {};
  Index after[kMaxSpatial] = {};
};

// Which of the convolution's arrays is computed: y, the gradient of x, or the gradient of w.
enum class Pass : int { forward, backward_input, backward_weight };

// For the three passes these are (y, x, w), (gx, gy, w) and (gw, gy, x).
struct ConvArrays {
  Array result, first, second;
};

// out = activation(sum + bias + residual) + (accumulate ? out : 0), rounded once to out's type.
struct Epilogue {
  Array bias;      // (C,), of any float type
  Array residual;  // of out's shape and any float type; it does not overlap out
  Activation activation;
  bool accumulate = false;
};

// What the integers of an eight-bit array stand for: (value - zero_point) * scale. The scale is
// f32, positive and finite, and the zero point is i32, within the array's type. Each has rank 0 or
// 1, and its entry `c % size()` serves channel c.
struct Quantization {
  Array scale, zero_point;
};

// An eight-bit layer is a forward pass, or an input gradient with zero padding, on operands of i8
// or u8. It sums (first - its zero point) * (second - its zero point) exactly, however long the
// sum, and zero padding adds nothing. Only the weights have more than one scale or zero point:
// theirs follow the channels of the result.
//
// A result of i32 gets the bare sums, and needs no scales. A float one gets
//
//   activation(sum * first.scale * second.scale + bias + residual),
//
// and one of i8 or u8 gets that value quantized: divided by its scale, rounded to the nearest even,
// moved by its zero point and saturated, with NaN as zero. The residual is of i8, u8 or a float
// type. The epilogue does not accumulate.
struct Quantizations {
  Quantization first, second;
  Quantization result = {}, residual = {};  // absent unless that array has eight bits
};

// A product is at most 255 * 255, and so many of them fit an int32.
constexpr Index kLongestInt32Sum = 33025;

}  // namespace convops
