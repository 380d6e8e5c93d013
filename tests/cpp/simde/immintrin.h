// Stands in for the compiler's header, so that the AVX-512 path runs on any CPU.
#pragma once

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/setzero.h>  // which insert.h forgets

#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>

// SIMDe 0.7 lacks the rest. As on the hardware, a lane that is masked off touches no memory.
namespace convops::avx512::emulated {

using Halves = _Float16 __attribute__((vector_size(32)));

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
  for (unsigned i = 0; i < 16; ++i) {
    if ((mask >> i & 1) != 0) converted[i] = v[i];
  }
  return converted;
}

}  // namespace convops::avx512::emulated

#define _mm512_maskz_loadu_ps emulated::masked_load<__m512>
#define _mm512_maskz_loadu_pd emulated::masked_load<__m512d>
#define _mm512_mask_storeu_ps emulated::masked_store
#define _mm512_mask_storeu_pd emulated::masked_store
#define _mm512_maskz_cvtph_ps(mask, bits) \
  emulated::masked_convert<__m512>(mask, reinterpret_cast<emulated::Halves>(bits))
#define _mm512_maskz_cvtps_ph(mask, v, to_nearest) \
  emulated::masked_convert<emulated::Halves>(mask, v)
