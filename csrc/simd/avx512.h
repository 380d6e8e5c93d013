// AVX-512 F, BW, DQ and VL. simd/vec.h says what a path provides.
#pragma once

#include <immintrin.h>

#include "simd/vector.h"

namespace convops::avx512 {

constexpr int kVectorBytes = 64;
constexpr int kRegisters = 32;

using Floats = Vector<float, 64>;
using Doubles = Vector<double, 64>;
using Halves = Vector<std::uint16_t, 32>;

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

}  // namespace convops::avx512
