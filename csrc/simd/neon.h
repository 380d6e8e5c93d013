// NEON on AArch64. simd/vec.h says what a path provides.
#pragma once

#include <arm_neon.h>

#include "simd/vector.h"

namespace convops::neon {

constexpr int kVectorBytes = 16;
constexpr int kRegisters = 32;

using Floats = Vector<float, 16>;
using Doubles = Vector<double, 16>;
using Halves = Vector<std::uint16_t, 8>;

CONVOPS_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
CONVOPS_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }

CONVOPS_INLINE Floats sqrt(Floats v) { return vsqrtq_f32(v); }
CONVOPS_INLINE Doubles sqrt(Doubles v) { return vsqrtq_f64(v); }

template <class T>
CONVOPS_INLINE Vector<T, 16> load_first(const T* p, Index count) {
  return load_by_lane<Vector<T, 16>>(p, count);
}

template <class T>
CONVOPS_INLINE void store_first(T* p, Vector<T, 16> v, Index count) {
  store_by_lane(p, v, count);
}

CONVOPS_INLINE Floats load_quads(const void* p, Index /*byte_stride*/) {
  return load_as<Floats>(p);
}

CONVOPS_INLINE Floats widen_half(Halves bits) { return vcvt_f32_f16(vreinterpret_f16_u16(bits)); }
CONVOPS_INLINE Halves narrow_half(Floats v) { return vreinterpret_u16_f16(vcvt_f16_f32(v)); }

}  // namespace convops::neon
