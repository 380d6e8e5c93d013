// The loop of every elementwise kernel. For kernel files only.
#pragma once

#include "simd/vec.h"

namespace convops::CONVOPS_ISA {

// result[i] = op(a[i], b[i]). The result may be either operand.
template <class T, class Op>
CONVOPS_INLINE void map(const T* a, const T* b, Index count, T* result, const Op& op) {
  Index i = 0;
#pragma GCC unroll 4
  for (; i + kLanes<T> <= count; i += kLanes<T>) store(result + i, op(load(a + i), load(b + i)));
  if (const Index rest = count - i; rest > 0) {
    store_first(result + i, op(load_first(a + i, rest), load_first(b + i, rest)), rest);
  }
}

}  // namespace convops::CONVOPS_ISA
