// The CPU's formula for each activation of core/activation.h. For kernel files only.
//
// Each has `value(x)`, through which NaN passes, and a `derivative`. That is taken from the value
// y, or from x where the table says so.
#pragma once

#include "core/activation.h"
#include "simd/math.h"

namespace convops::CONVOPS_ISA {

template <class T, Activation::Kind Kind>
struct Clamp {
  using V = Vec<T>;
  static_assert(kActivations[Kind].is_clamp);
  static constexpr T kLow = kActivations[Kind].low, kHigh = kActivations[Kind].high;
  static constexpr bool kHasHigh = kHigh < T{__builtin_inff()};

  CONVOPS_INLINE V value(V x) const {
    x = at_least(x, kLow);
    if constexpr (kHasHigh) x = at_most(x, kHigh);
    return x;
  }
  CONVOPS_INLINE V derivative(V y) const {
    V slope = y > kLow ? broadcast(T{1}) : V{};
    if constexpr (kHasHigh) slope = y < kHigh ? slope : V{};
    return slope;
  }
};

template <class T>
struct LeakyRelu {
  using V = Vec<T>;
  V slope;
  CONVOPS_INLINE V value(V x) const { return x < 0 ? x * slope : x; }
  CONVOPS_INLINE V derivative(V y) const { return y > 0 ? broadcast(T{1}) : slope; }
};

template <class T>
struct Sigmoid {
  using V = Vec<T>;
  CONVOPS_INLINE V value(V x) const { return sigmoid<T>(x); }
  CONVOPS_INLINE V derivative(V y) const { return y * (1 - y); }
};

template <class T>
struct Tanh {
  using V = Vec<T>;
  CONVOPS_INLINE V value(V x) const { return tanh<T>(x); }
  CONVOPS_INLINE V derivative(V y) const { return (1 - y) * (1 + y); }
};

template <class T>
CONVOPS_INLINE Vec<T> within_curve(Vec<T> x) {
  return at_most<T>(at_least<T>(x, -kFlatBeyond), kFlatBeyond);
}

template <class T>
struct Gelu {
  using V = Vec<T>;
  CONVOPS_INLINE V value(V x) const {
    const V distance = distance_of(x);
    return at_least<T>(x, 0) - distance * scaled_normal_tail<T>(distance) * bell(distance);
  }
  CONVOPS_INLINE V derivative(V x) const {
    const V distance = distance_of(x);
    const V below = (scaled_normal_tail<T>(distance) - T(kNormalPeak) * distance) * bell(distance);
    return x < 0 ? below : 1 - below;
  }
  CONVOPS_INLINE static V distance_of(V x) {
    return at_most<T>(abs<T>(x), sizeof(T) == 4 ? 15 : 39);
  }
  CONVOPS_INLINE static V bell(V x) { return exp<T>(T(-0.5) * x * x); }
};

template <class T>
struct GeluTanh {
  using V = Vec<T>;
  CONVOPS_INLINE V value(V x) const { return gated<T>(x, x * slope(x, 1)); }
  CONVOPS_INLINE V derivative(V x) const {
    x = within_curve<T>(x);
    const V open = sigmoid<T>(x * slope(x, 1));
    return open + x * slope(x, 3) * open * (1 - open);
  }
  // With 1 it is the gate over x, and with 3 the gate's derivative.
  CONVOPS_INLINE static V slope(V x, T times) {
    return fma(x * x, broadcast(times * T(kGeluCubic)), broadcast(T(kGeluLinear)));
  }
};

template <class T>
struct Silu {
  using V = Vec<T>;
  CONVOPS_INLINE V value(V x) const { return gated<T>(x, x); }
  CONVOPS_INLINE V derivative(V x) const {
    x = within_curve<T>(x);
    const V open = sigmoid<T>(x);
    return open + x * open * (1 - open);
  }
};

template <class T>
struct HardSigmoid {
  using V = Vec<T>;
  CONVOPS_INLINE V value(V x) const { return at_most<T>(at_least<T>(x + 3, 0) * (T(1) / 6), 1); }
  CONVOPS_INLINE V derivative(V y) const { return ((y > 0) & (y < 1)) ? broadcast(T(1) / 6) : V{}; }
};

template <class T>
struct HardSwish {
  using V = Vec<T>;
  CONVOPS_INLINE V value(V x) const { return at_least<T>(x, -3) * HardSigmoid<T>{}.value(x); }
  CONVOPS_INLINE V derivative(V x) const {
    return x <= -3 ? V{} : x < 3 ? x * (T(1) / 3) + T(0.5) : broadcast(T{1});
  }
};

// Calls `body(formulas)`, unless there is no activation.
template <class T, class Body>
CONVOPS_INLINE void with_formulas(Activation activation, const Body& body) {
  switch (activation.kind) {
    case Activation::none:
      return;
    case Activation::relu:
      return body(Clamp<T, Activation::relu>{});
    case Activation::relu6:
      return body(Clamp<T, Activation::relu6>{});
    case Activation::leaky_relu:
      return body(LeakyRelu<T>{broadcast(static_cast<T>(activation.slope))});
    case Activation::sigmoid:
      return body(Sigmoid<T>{});
    case Activation::tanh:
      return body(Tanh<T>{});
    case Activation::gelu:
      return body(Gelu<T>{});
    case Activation::gelu_tanh:
      return body(GeluTanh<T>{});
    case Activation::silu:
      return body(Silu<T>{});
    case Activation::hardswish:
      return body(HardSwish<T>{});
    case Activation::hardsigmoid:
      return body(HardSigmoid<T>{});
  }
}

}  // namespace convops::CONVOPS_ISA
