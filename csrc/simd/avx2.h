// AVX2 with FMA and F16C. simd/vec.h says what a path provides.
#pragma once

#include <immintrin.h>

#include "simd/vector.h"

namespace convops::CONVOPS_ISA {

constexpr int kVectorBytes = 32;
constexpr int kRegisters = 16;

using Floats = Vector<float, 32>;
using Doubles = Vector<double, 32>;
using Halves = Vector<std::uint16_t, 16>;
using Words = Vector<std::uint32_t, 32>;
using Shorts = Vector<std::int16_t, 32>;
using Bytes = Vector<std::int8_t, 32>;

CONVOPS_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
CONVOPS_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }

#if !defined(CONVOPS_SIMDE)
// Left to choose among the three forms and to reorder them, GCC spills the sums of an unrolled
// loop.
CONVOPS_INLINE Floats add_product(Floats sum, Floats a, Floats b) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
#endif

CONVOPS_INLINE Floats sqrt(Floats v) { return _mm256_sqrt_ps(v); }
CONVOPS_INLINE Doubles sqrt(Doubles v) { return _mm256_sqrt_pd(v); }

CONVOPS_INLINE __m256i first_words(Index count) {
  const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), lanes);
}

CONVOPS_INLINE Floats load_first(const float* p, Index count) {
  return _mm256_maskload_ps(p, first_words(count));
}

CONVOPS_INLINE Doubles load_first(const double* p, Index count) {
  return _mm256_maskload_pd(p, first_words(2 * count));
}

// In pieces, because a masked store takes some 40 micro-ops on AMD before Zen 4.
CONVOPS_INLINE void store_first(float* p, Floats v, Index count) {
  if (count == 8) return _mm256_storeu_ps(p, v);
  __m128 rest = _mm256_castps256_ps128(v);
  if (count & 4) {
    _mm_storeu_ps(p, rest);
    rest = _mm256_extractf128_ps(v, 1);
    p += 4;
  }
  if (count & 2) {
    store_as(p, _mm_cvtsd_f64(_mm_castps_pd(rest)));
    rest = _mm_movehl_ps(rest, rest);
    p += 2;
  }
  if (count & 1) store_as(p, _mm_cvtss_f32(rest));
}

CONVOPS_INLINE void store_first(double* p, Doubles v, Index count) {
  store_first(reinterpret_cast<float*>(p), reinterpret_cast<Floats>(v), 2 * count);
}

CONVOPS_INLINE Floats load_quads(const void* p, Index byte_stride) {
  const __m128 high = load_as<__m128>(static_cast<const char*>(p) + byte_stride);
  return _mm256_insertf128_ps(_mm256_castps128_ps256(load_as<__m128>(p)), high, 1);
}

CONVOPS_INLINE Floats widen_half(Halves bits) {
  return _mm256_cvtph_ps(reinterpret_cast<__m128i>(bits));
}

CONVOPS_INLINE Halves narrow_half(Floats v) {
  return reinterpret_cast<Halves>(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

CONVOPS_INLINE __m256i as_native(auto v) { return reinterpret_cast<__m256i>(v); }

constexpr DType kQuadData = DType::u8;

#if defined(CONVOPS_DOT_PRODUCTS)
constexpr double kSlotsPerPair = 1;

CONVOPS_INLINE Words add_pairs(Words sums, Words a, Words b) {
  return reinterpret_cast<Words>(
      _mm256_dpwssd_avx_epi32(as_native(sums), as_native(a), as_native(b)));
}

CONVOPS_INLINE Words add_quads(Words sums, Words data, Words weights) {
  return reinterpret_cast<Words>(
      _mm256_dpbusd_avx_epi32(as_native(sums), as_native(data), as_native(weights)));
}
#else
constexpr double kSlotsPerPair = 1.3;

CONVOPS_INLINE Words add_pairs(Words sums, Words a, Words b) {
  const auto products = reinterpret_cast<Words>(_mm256_madd_epi16(as_native(a), as_native(b)));
#if defined(CONVOPS_SIMDE)
  return sums + products;
#else
  // GCC would add in an order that needs more registers, or copy the sums at each step.
  asm("vpaddd %1, %0, %0" : "+x"(sums) : "x"(products));
  return sums;
#endif
}
#endif

CONVOPS_INLINE Bytes round_to_bytes(const Floats (&v)[4], Shorts offset) {
  const auto to_shorts = [&](Floats a, Floats b) __attribute__((always_inline)) {
    const __m256i shorts = _mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b));
    return _mm256_adds_epi16(shorts, as_native(offset));
  };
  return reinterpret_cast<Bytes>(_mm256_packs_epi16(to_shorts(v[0], v[1]), to_shorts(v[2], v[3])));
}

}  // namespace convops::CONVOPS_ISA
