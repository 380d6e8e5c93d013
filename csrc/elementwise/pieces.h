// Element-wise work in pieces that stay in L1.
#pragma once

#include "core/integers.h"
#include "core/isa.h"
#include "core/scratch.h"
#include "core/threads.h"
#include "core/walk.h"
#include "kernels/rows.h"

namespace convops::cpu {

constexpr Index kPiece = 1024;      // values held in L1 between the steps of an operation
constexpr Index kTaskSize = 32768;  // values in one task

// Calls `body(offsets, count)` in parallel for pieces that cover all `size` elements.
template <int N, class Body>
void for_each_piece(const RowWalk<N>& walk, Index size, const Body& body) {
  parallel_for(ceil_div(size, kTaskSize), static_cast<double>(size), [&](Index task) {
    walk.for_each(task * kTaskSize, lesser(size, (task + 1) * kTaskSize), kPiece, body);
  });
}

// A row of `array` as dense values of type T: where it lies if it can be, and else in `buffer`.
template <class T>
const T* read_row(const Array& array, Index offset, Index stride, Index count, T* buffer) {
  const void* source = array.at(offset);
  if (array.dtype == kArithmeticType<T> && stride == 1) return static_cast<const T*>(source);
  kernels<RowKernels<T>>().load(source, array.dtype, stride, count, buffer);
  return buffer;
}

// Has `fill(T*)` make a row of `array`: where it lies if it can, and else by way of `buffer`.
template <class T, class Fill>
void write_row(const Array& array, Index offset, Index stride, Index count, bool accumulate,
               T* buffer, const Fill& fill) {
  void* target = array.at(offset);
  const bool in_place = array.dtype == kArithmeticType<T> && stride == 1 && !accumulate;
  fill(in_place ? static_cast<T*>(target) : buffer);
  if (in_place) return;
  kernels<RowKernels<T>>().store(buffer, count, target, array.dtype, stride, accumulate);
}

}  // namespace convops::cpu
