// AVX-512 F, BW, DQ and VL. simd/vec.h says what a path provides.
#pragma once

#include <immintrin.h>

#include "simd/vector.h"

namespace convops::CONVOPS_ISA {

constexpr int kVectorBytes = 64;
constexpr int kRegisters = 32;

using Floats = Vector<float, 64>;
using Doubles = Vector<double, 64>;
using Halves = Vector<std::uint16_t, 32>;
using Words = Vector<std::uint32_t, 64>;
using Shorts = Vector<std::int16_t, 64>;
using Bytes = Vector<std::int8_t, 64>;

CONVOPS_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
CONVOPS_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }

CONVOPS_INLINE unsigned first_lanes(Index count) { return (1U << count) - 1; }

CONVOPS_INLINE Floats load_first(const float* p, Index count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), p);
}

CONVOPS_INLINE Doubles load_first(const double* p, Index count) {
  return _mm512_maskz_loadu_pd(first_lanes(count), p);
}

CONVOPS_INLINE void store_first(float* p, Floats v, Index count) {
  _mm512_mask_storeu_ps(p, first_lanes(count), v);
}

CONVOPS_INLINE void store_first(double* p, Doubles v, Index count) {
  _mm512_mask_storeu_pd(p, first_lanes(count), v);
}

CONVOPS_INLINE Floats load_quads(const void* p, Index byte_stride) {
  const char* bytes = static_cast<const char*>(p);
  __m512 v = _mm512_castps128_ps512(load_as<__m128>(bytes));
  v = _mm512_insertf32x4(v, load_as<__m128>(bytes + byte_stride), 1);
  v = _mm512_insertf32x4(v, load_as<__m128>(bytes + 2 * byte_stride), 2);
  return _mm512_insertf32x4(v, load_as<__m128>(bytes + 3 * byte_stride), 3);
}

// The masked forms, because GCC 12 warns of the undefined operand inside the plain ones.
CONVOPS_INLINE Floats sqrt(Floats v) { return _mm512_maskz_sqrt_ps(0xFFFF, v); }
CONVOPS_INLINE Doubles sqrt(Doubles v) { return _mm512_maskz_sqrt_pd(0xFF, v); }

CONVOPS_INLINE Floats widen_half(Halves bits) {
  return _mm512_maskz_cvtph_ps(0xFFFF, reinterpret_cast<__m256i>(bits));
}

CONVOPS_INLINE Halves narrow_half(Floats v) {
  return reinterpret_cast<Halves>(_mm512_maskz_cvtps_ph(0xFFFF, v, _MM_FROUND_TO_NEAREST_INT));
}

CONVOPS_INLINE __m512i as_native(auto v) { return reinterpret_cast<__m512i>(v); }

constexpr DType kQuadData = DType::u8;

#if defined(CONVOPS_DOT_PRODUCTS)
constexpr double kSlotsPerPair = 1;

CONVOPS_INLINE Words add_pairs(Words sums, Words a, Words b) {
  return reinterpret_cast<Words>(_mm512_dpwssd_epi32(as_native(sums), as_native(a), as_native(b)));
}

CONVOPS_INLINE Words add_quads(Words sums, Words data, Words weights) {
  return reinterpret_cast<Words>(
      _mm512_dpbusd_epi32(as_native(sums), as_native(data), as_native(weights)));
}
#else
constexpr double kSlotsPerPair = 2;

CONVOPS_INLINE Words add_pairs(Words sums, Words a, Words b) {
  const auto products = reinterpret_cast<Words>(_mm512_madd_epi16(as_native(a), as_native(b)));
#if defined(CONVOPS_SIMDE)
  return sums + products;
#else
  // GCC would add in an order that needs more registers, or copy the sums at each step.
  asm("vpaddd %1, %0, %0" : "+v"(sums) : "v"(products));
  return sums;
#endif
}
#endif

CONVOPS_INLINE Bytes round_to_bytes(const Floats (&v)[4], Shorts offset) {
  const auto to_shorts = [&](Floats a, Floats b) __attribute__((always_inline)) {
    const __m512i shorts = _mm512_packs_epi32(_mm512_maskz_cvtps_epi32(0xFFFF, a),
                                              _mm512_maskz_cvtps_epi32(0xFFFF, b));
    return _mm512_adds_epi16(shorts, as_native(offset));
  };
  return reinterpret_cast<Bytes>(_mm512_packs_epi16(to_shorts(v[0], v[1]), to_shorts(v[2], v[3])));
}

}  // namespace convops::CONVOPS_ISA
