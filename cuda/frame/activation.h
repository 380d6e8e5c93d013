#pragma once

#include <cmath>

#include "core/problem.h"
#include "cuda/frame/storage.h"

namespace convops::cuda {

// Out of line: it is long, and a kernel would otherwise hold a copy for every value of a Pack.
template <class T>
__device__ __noinline__ T squash(T x, Activation::Kind kind) {
  if (kind == Activation::tanh) return std::tanh(x);
  const T small = std::exp(-std::abs(x));
  return (x < 0 ? small : T(1)) / (1 + small);
}

// Each comparison is written so that NaN fails it, and passes through.
template <class T, int W>
CONVOPS_DEVICE void activate(Pack<T, W>& values, const Activation& activation) {
  const Activation::Kind kind = activation.kind;
  if (kind == Activation::none) return;
  if (kind == Activation::sigmoid || kind == Activation::tanh) {
#pragma unroll
    for (int i = 0; i < W; ++i) values[i] = squash(values[i], kind);
    return;
  }
  const T slope = static_cast<T>(activation.slope);
  const T ceiling = kind == Activation::relu6 ? T(6) : T(INFINITY);
#pragma unroll
  for (int i = 0; i < W; ++i) {
    const T x = values[i], negative = kind == Activation::leaky_relu ? x * slope : T(0);
    values[i] = x < 0 ? negative : ceiling < x ? ceiling : x;
  }
}

// The derivative, from the activation's output.
template <class T>
CONVOPS_DEVICE T derivative(T y, const Activation& activation) {
  switch (activation.kind) {
    case Activation::none:
      return 1;
    case Activation::sigmoid:
      return y * (1 - y);
    case Activation::tanh:
      return (1 - y) * (1 + y);
    case Activation::relu6:
      return y != y ? y : T(y > 0 && y < 6);
    case Activation::leaky_relu:
      return y != y ? y : y > 0 ? T(1) : static_cast<T>(activation.slope);
    default:
      return y != y ? y : T(y > 0);
  }
}

}  // namespace convops::cuda
