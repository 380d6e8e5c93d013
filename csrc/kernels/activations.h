// The CPU's formula for each activation of core/activation.h. For kernel files only.
//
// Each has `value(x)`, through which NaN passes, and `derivative(y)`, which is taken from the
// value.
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
    x = x < kLow ? broadcast(kLow) : x;
    if constexpr (kHasHigh) x = kHigh < x ? broadcast(kHigh) : x;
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
  }
}

}  // namespace convops::CONVOPS_ISA
