// The multiply-add of each kind of word. For kernel files only.
#pragma once

#include "kernels/word.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {

template <class Word>
CONVOPS_INLINE Words add_products(Words sums, Words data, Words weights) {
#if defined(CONVOPS_DOT_PRODUCTS)
  if constexpr (std::is_same_v<Word, Quad>) return add_quads(sums, data, weights);
#endif
  return add_pairs(sums, data, weights);
}

#if defined(CONVOPS_DOT_PRODUCTS)
constexpr bool kHasQuads = true;
#else
constexpr bool kHasQuads = false;
#endif

}  // namespace convops::CONVOPS_ISA
