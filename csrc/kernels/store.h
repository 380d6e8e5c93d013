// How kernels finish a vector and store it. For kernel files only.
#pragma once

#include "kernels/finish.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {

// Applies an activation to rows that have just been stored, and are still in L1. The formulas are
// too long to have a copy in each register tile, so there is one, in rows.cpp.
template <class T>
void activate_rows(T* values, const Index* starts, Index rows, Index width, Activation activation);

// The `load` and `store` of rows.h, which are there for the same reason.
template <class T>
void load_row(const void* source, DType dtype, Index stride, Index count, T* dst);
template <class T>
void store_row(const T* src, Index count, void* target, DType dtype, Index stride, bool accumulate);

// NaN fails both comparisons, and passes through.
template <class V>
CONVOPS_INLINE V clamp(V v, V low, V high) {
  v = v < low ? low : v;
  return high < v ? high : v;
}

template <class T>
CONVOPS_INLINE void clamp_all(Vec<T>* values, int count, const Finish<T>& finish) {
  if (!finish.clamps) return;
  const Vec<T> low = broadcast(finish.low), high = broadcast(finish.high);
  CONVOPS_UNROLL
  for (int i = 0; i < count; ++i) values[i] = values[i] < low ? low : values[i];
  if (finish.high == T{__builtin_inff()}) return;
  CONVOPS_UNROLL
  for (int i = 0; i < count; ++i) values[i] = high < values[i] ? high : values[i];
}

}  // namespace convops::CONVOPS_ISA
