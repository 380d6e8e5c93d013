// NEON on AArch64. simd/vec.h says what a path provides.
#pragma once

#include <arm_neon.h>

#include "simd/vector.h"

namespace convops::CONVOPS_ISA {

constexpr int kVectorBytes = 16;
constexpr int kRegisters = 32;

using Floats = Vector<float, 16>;
using Doubles = Vector<double, 16>;
using Halves = Vector<std::uint16_t, 8>;
using Words = Vector<std::uint32_t, 16>;
using Shorts = Vector<std::int16_t, 16>;
using Bytes = Vector<std::int8_t, 16>;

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

constexpr DType kQuadData = DType::i8;
constexpr double kSlotsPerPair = 4;

CONVOPS_INLINE Words add_pairs(Words sums, Words a, Words b) {
  const int16x8_t x = vreinterpretq_s16_u32(a), y = vreinterpretq_s16_u32(b);
  const int32x4_t low = vmull_s16(vget_low_s16(x), vget_low_s16(y)), high = vmull_high_s16(x, y);
  return sums + vreinterpretq_u32_s32(vpaddq_s32(low, high));
}

#if defined(CONVOPS_DOT_PRODUCTS)
CONVOPS_INLINE Words add_quads(Words sums, Words data, Words weights) {
  return vreinterpretq_u32_s32(vdotq_s32(vreinterpretq_s32_u32(sums), vreinterpretq_s8_u32(weights),
                                         vreinterpretq_s8_u32(data)));
}
#endif

CONVOPS_INLINE Bytes round_to_bytes(const Floats (&v)[4], Shorts offset) {
  const auto to_shorts = [&](Floats a, Floats b) __attribute__((always_inline)) {
    return vqaddq_s16(vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(a)), vcvtnq_s32_f32(b)), offset);
  };
  return vqmovn_high_s16(vqmovn_s16(to_shorts(v[0], v[1])), to_shorts(v[2], v[3]));
}

}  // namespace convops::CONVOPS_ISA
