// The formulas of the activations in core/activation.h. The switches have no default, so a kind
// that is missing from one fails the emulator's build.
#pragma once

#include <cmath>

#include "core/activation.h"
#include "cuda/frame/storage.h"

namespace convops::cuda {

// An Activation with its bounds, for a kernel cannot index the table, which is in host memory.
struct KernelActivation {
  Activation::Kind kind;
  float low, high;  // of a clamp
  double slope;

  explicit KernelActivation(const Activation& activation)
      : kind(activation.kind),
        low(static_cast<float>(traits_of(activation).low)),
        high(static_cast<float>(traits_of(activation).high)),
        slope(activation.slope) {}
};

static_assert(
    [] {
      for (const ActivationTraits& row : kActivations) {
        if (static_cast<float>(row.low) != row.low) return false;
        if (static_cast<float>(row.high) != row.high) return false;
      }
      return true;
    }(),
    "KernelActivation holds the bounds in float");

// These are long. Inlined, a kernel would hold a copy for every value of a Vector.
template <class T>
__device__ __noinline__ T sigmoid(T x) {
  const T small = std::exp(-std::abs(x));
  return (x < 0 ? small : T(1)) / (1 + small);
}

template <class T>
__device__ __noinline__ T hyperbolic_tangent(T x) {
  return std::tanh(x);
}

template <class T>
CONVOPS_DEVICE T clamped(T x, T low, T high) {
  return x < low ? low : high < x ? high : x;
}

// Each activation that needs its input is x times a gate. This is that gate, or with
// `adds_slope` the activation's derivative.
template <class T>
__device__ __noinline__ T gate_of(T x, Activation::Kind kind, bool adds_slope) {
  x = clamped<T>(x, -kFlatBeyond, kFlatBeyond);
  T gate, slope;
  if (kind == Activation::gelu) {
    gate = std::erfc(x * T(-0.7071067811865476)) / 2;
    slope = adds_slope ? T(kNormalPeak) * std::exp(-x * x / 2) : 0;
  } else if (kind == Activation::hardswish) {
    gate = clamped<T>((x + 3) / 6, 0, 1);
    slope = x > -3 && x < 3 ? T(1) / 6 : 0;
  } else {
    const bool is_cubic = kind == Activation::gelu_tanh;
    const T linear = is_cubic ? T(kGeluLinear) : 1, cubic = is_cubic ? T(kGeluCubic) * x * x : 0;
    gate = sigmoid(x * (linear + cubic));
    slope = (linear + 3 * cubic) * gate * (1 - gate);
  }
  return adds_slope ? gate + x * slope : gate;
}

// Each comparison is written so that NaN fails it, and comes through unchanged.
template <class T, int W>
CONVOPS_DEVICE void activate(Vector<T, W>& values, const KernelActivation& activation) {
  const auto apply = [&](const auto& formula) {
#pragma unroll
    for (int i = 0; i < W; ++i) values[i] = formula(values[i]);
  };
  const T low = activation.low, high = activation.high;
  switch (activation.kind) {
    case Activation::none:
      return;
    case Activation::relu:
    case Activation::relu6:
      return apply([&](T x) { return clamped(x, low, high); });
    case Activation::leaky_relu:
      return apply(
          [slope = static_cast<T>(activation.slope)](T x) { return x < 0 ? x * slope : x; });
    case Activation::sigmoid:
      return apply([](T x) { return sigmoid(x); });
    case Activation::tanh:
      return apply([](T x) { return hyperbolic_tangent(x); });
    case Activation::gelu:
    case Activation::gelu_tanh:
    case Activation::silu:
    case Activation::hardswish:
      return apply([&](T x) {
        return clamped<T>(x, -kFlatBeyond, INFINITY) * gate_of(x, activation.kind, false);
      });
    case Activation::hardsigmoid:
      return apply([](T x) { return gate_of(x, Activation::hardswish, false); });
  }
}

// The derivative, from `y`: the activation's output, or its input if the table says so. Except for
// none, it is NaN where `y` is.
template <class T>
CONVOPS_DEVICE T derivative(T y, const KernelActivation& activation) {
  const bool is_nan = y != y;
  switch (activation.kind) {
    case Activation::none:
      return 1;
    case Activation::relu:  // It has no upper bound, so its derivative is 1 at infinity too.
      return is_nan ? y : T(y > activation.low);
    case Activation::relu6:
      return is_nan ? y : T(y > activation.low && y < activation.high);
    case Activation::leaky_relu:
      return is_nan ? y : y > 0 ? T(1) : static_cast<T>(activation.slope);
    case Activation::sigmoid:
      return y * (1 - y);
    case Activation::tanh:
      return (1 - y) * (1 + y);
    case Activation::gelu:
    case Activation::gelu_tanh:
    case Activation::silu:
    case Activation::hardswish:
      return gate_of(y, activation.kind, true);
    case Activation::hardsigmoid:
      return is_nan ? y : y > 0 && y < 1 ? T(1) / 6 : 0;
  }
  __builtin_unreachable();
}

}  // namespace convops::cuda
