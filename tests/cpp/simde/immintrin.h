// Stands in for the compiler's header, so that the AVX2 and AVX-512 paths run on any CPU.
#pragma once

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/setzero.h>  // which insert.h forgets

#include <simde/x86/avx2.h>
#include <simde/x86/avx512/adds.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/packs.h>
#include <simde/x86/fma.h>

// SIMDe 0.7 lacks the rest, or reads the lanes that are masked off. The hardware touches none.
namespace convops::CONVOPS_ISA::emulated {

using Halves8 = _Float16 __attribute__((vector_size(16)));
using Halves16 = _Float16 __attribute__((vector_size(32)));

template <class V, class T>
[[gnu::noinline]] V masked_load(unsigned mask, const T* p) {
  V v{};
  for (unsigned i = 0; i < sizeof(V) / sizeof(T); ++i) {
    if ((mask >> i & 1) != 0) v[i] = p[i];
  }
  return v;
}

template <class V, class T>
[[gnu::noinline]] void masked_store(T* p, unsigned mask, V v) {
  for (unsigned i = 0; i < sizeof(V) / sizeof(T); ++i) {
    if ((mask >> i & 1) != 0) p[i] = v[i];
  }
}

template <class To, class From>
[[gnu::noinline]] To masked_convert(unsigned mask, From v) {
  To converted{};
  for (unsigned i = 0; i < sizeof v / sizeof v[0]; ++i) {
    if ((mask >> i & 1) != 0) converted[i] = v[i];
  }
  return converted;
}

template <class V>
[[gnu::noinline]] V square_roots(V v) {
  for (unsigned i = 0; i < sizeof v / sizeof v[0]; ++i) v[i] = __builtin_sqrt(v[i]);
  return v;
}

[[gnu::noinline]] inline __m512i nearest_integers(__m512 v) {
  int integers[16] __attribute__((aligned(64)));
  for (int i = 0; i < 16; ++i) {
    const bool fits = v[i] >= -0x1p31F && v[i] < 0x1p31F;
    integers[i] = fits ? static_cast<int>(__builtin_nearbyintf(v[i])) : INT32_MIN;
  }
  return __builtin_bit_cast(__m512i, integers);
}

}  // namespace convops::CONVOPS_ISA::emulated

#undef _mm512_madd_epi16  // whose alias has the wrong arguments
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_maskz_cvtps_epi32(all, v) emulated::nearest_integers(v)
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

#undef _mm512_maskz_sqrt_ps
#undef _mm512_maskz_sqrt_pd
#define _mm512_maskz_sqrt_ps(all, v) emulated::square_roots(v)
#define _mm512_maskz_sqrt_pd(all, v) emulated::square_roots(v)
#define _mm512_maskz_loadu_ps emulated::masked_load<__m512>
#define _mm512_maskz_loadu_pd emulated::masked_load<__m512d>
#define _mm512_mask_storeu_ps emulated::masked_store
#define _mm512_mask_storeu_pd emulated::masked_store
#define _mm512_maskz_cvtph_ps(mask, bits) \
  emulated::masked_convert<__m512>(mask, reinterpret_cast<emulated::Halves16>(bits))
#define _mm512_maskz_cvtps_ph(mask, v, to_nearest) \
  emulated::masked_convert<emulated::Halves16>(mask, v)

#undef _mm256_maskload_ps
#undef _mm256_maskload_pd
#define _mm256_maskload_ps(p, mask) \
  emulated::masked_load<__m256>(_mm256_movemask_ps(_mm256_castsi256_ps(mask)), p)
#define _mm256_maskload_pd(p, mask) \
  emulated::masked_load<__m256d>(_mm256_movemask_pd(_mm256_castsi256_pd(mask)), p)
#define _mm256_cvtph_ps(bits) \
  emulated::masked_convert<__m256>(0xFF, reinterpret_cast<emulated::Halves8>(bits))
#define _mm256_cvtps_ph(v, to_nearest) emulated::masked_convert<emulated::Halves8>(0xFF, v)
