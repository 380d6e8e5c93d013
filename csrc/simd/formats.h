// Vectors of the arithmetic type T, read from and written to any of the four float types.
#pragma once

#include "simd/vec.h"

namespace convops::CONVOPS_ISA {

struct Half {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

// Calls `body` with a value of the type that stores `dtype`, which is a float type.
template <class Body>
CONVOPS_INLINE void with_storage(DType dtype, const Body& body) {
  if (dtype == DType::f32) return body(float{});
  if (dtype == DType::f64) return body(double{});
  if (dtype == DType::f16) return body(Half{});
  return body(BFloat16{});
}

CONVOPS_INLINE Floats widen(Half, Halves bits) { return widen_half(bits); }
CONVOPS_INLINE Halves narrow(Half, Floats v) { return narrow_half(v); }

CONVOPS_INLINE Floats widen(BFloat16, Halves bits) {
  return reinterpret_cast<Floats>(__builtin_convertvector(bits, Vec<std::uint32_t>) << 16);
}

CONVOPS_INLINE Halves narrow(BFloat16, Floats v) {
  const auto bits = reinterpret_cast<Vec<std::uint32_t>>(v);
  const auto nearest_even = bits + 0x7FFF + (bits >> 16 & 1), quiet_nan = bits | 0x400000;
  return __builtin_convertvector((v == v ? nearest_even : quiet_nan) >> 16, Halves);
}

template <class T, class S>
CONVOPS_INLINE Vec<T> load_converted(const S* p) {
  constexpr int n = kLanes<T>;
  if constexpr (sizeof(S) > 2) {
    using Stored = Vector<S, n * sizeof(S)>;
    Stored stored;
    __builtin_memcpy(&stored, p, sizeof stored);
    return __builtin_convertvector(stored, Vec<T>);
  } else {
    Halves bits{};
    __builtin_memcpy(&bits, p, n * sizeof(S));
    const Floats wide = widen(S{}, bits);
    return load_converted<T>(reinterpret_cast<const float*>(&wide));
  }
}

template <class T, class S>
CONVOPS_INLINE void store_converted(S* p, Vec<T> v) {
  constexpr int n = kLanes<T>;
  if constexpr (sizeof(S) > 2) {
    using Stored = Vector<S, n * sizeof(S)>;
    const Stored stored = __builtin_convertvector(v, Stored);
    __builtin_memcpy(p, &stored, sizeof stored);
  } else {
    Floats wide{};
    store_converted<T>(reinterpret_cast<float*>(&wide), v);
    const Halves bits = narrow(S{}, wide);
    __builtin_memcpy(static_cast<void*>(p), &bits, n * sizeof(S));
  }
}

// The first `count` lanes, from elements `stride` apart. The other lanes are zero.
template <class T, class S>
CONVOPS_INLINE Vec<T> load_converted(const S* p, Index count, Index stride) {
  if constexpr (sizeof(S) == sizeof(T)) {
    return stride == 1 ? load_first(p, count) : load_by_lane<Vec<T>>(p, count, stride);
  } else {
    S lanes[kLanes<T>] = {};
    CONVOPS_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i < count) lanes[i] = p[i * stride];
    }
    return load_converted<T>(lanes);
  }
}

template <class T, class S>
CONVOPS_INLINE void store_converted(S* p, Vec<T> v, Index count, Index stride) {
  if constexpr (sizeof(S) == sizeof(T)) {
    stride == 1 ? store_first(p, v, count) : store_by_lane(p, v, count, stride);
  } else {
    S lanes[kLanes<T>];
    store_converted<T>(lanes, v);
    CONVOPS_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i < count) p[i * stride] = lanes[i];
    }
  }
}

}  // namespace convops::CONVOPS_ISA
