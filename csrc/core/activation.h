// The table of activations. Python reads it from the CPU module, and each device has one switch
// over the kinds for the formulas, with no default, so the compiler finds a kind that is missing.
#pragma once

#include <cstddef>
#include <iterator>

namespace convops {

struct Activation {
  // The numbers are those of cython_api.pxd, and never change.
  enum Kind : int {
    none,
    relu,
    relu6,
    leaky_relu,
    sigmoid,
    tanh,
    gelu,
    gelu_tanh,
    silu,
    hardswish,
    hardsigmoid
  };

  Kind kind = none;
  double slope = 0;  // of leaky_relu
};

struct ActivationTraits {
  Activation::Kind kind;
  const char* name;
  // A clamp only limits its input to the range from `low` to `high`. So a kernel can apply it in
  // registers, and its derivative is exactly 0 or 1.
  bool is_clamp = false;
  double low = -__builtin_inf(), high = __builtin_inf();
  double default_slope = 0;  // An activation takes a slope only if this is not 0.
  // One that is not monotonic has its derivative taken from its input, and the others from their
  // output.
  bool needs_input = false;
};

// The rows are in the order of the kinds.
inline constexpr ActivationTraits kActivations[] = {
    {.kind = Activation::none, .name = "none", .is_clamp = true},
    {.kind = Activation::relu, .name = "relu", .is_clamp = true, .low = 0},
    {.kind = Activation::relu6, .name = "relu6", .is_clamp = true, .low = 0, .high = 6},
    {.kind = Activation::leaky_relu, .name = "leaky_relu", .default_slope = 0.01},
    {.kind = Activation::sigmoid, .name = "sigmoid"},
    {.kind = Activation::tanh, .name = "tanh"},
    {.kind = Activation::gelu, .name = "gelu", .needs_input = true},
    {.kind = Activation::gelu_tanh, .name = "gelu_tanh", .needs_input = true},
    {.kind = Activation::silu, .name = "silu", .needs_input = true},
    {.kind = Activation::hardswish, .name = "hardswish", .needs_input = true},
    {.kind = Activation::hardsigmoid, .name = "hardsigmoid"},
};
inline constexpr int kActivationCount = std::size(kActivations);

static_assert([] {
  for (int row = 0; row < kActivationCount; ++row) {
    if (kActivations[row].kind != row) return false;
  }
  return true;
}());

// gelu_tanh is x * sigmoid(x * (kGeluLinear + kGeluCubic * x * x)).
constexpr double kGeluLinear = 1.5957691216057308, kGeluCubic = 0.044715 * kGeluLinear;
constexpr double kNormalPeak = 0.3989422804014327;  // the standard normal density at 0
// Beyond this, each smooth activation's derivative is exactly 0 or 1, in double too.
constexpr double kFlatBeyond = 800;

constexpr const ActivationTraits& traits_of(const Activation& activation) {
  return kActivations[activation.kind];
}

}  // namespace convops
