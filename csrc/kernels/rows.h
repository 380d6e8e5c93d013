// Kernels on one row of values. A strided row may be of any float type; the others are dense and
// of the arithmetic type T.
#pragma once

#include "core/problem.h"

namespace convops {

template <class T>
struct RowKernels {
  void (*load)(const void* src, DType dtype, Index stride, Index count, T* dst);
  void (*store)(const T* src, Index count, void* dst, DType dtype, Index stride, bool accumulate);
  void (*fill)(T* values, Index count, T value);
  void (*activate)(T* values, Index count, Activation activation);
  // Multiplies `gradient` by the activation's derivative, taken from its output `y`, or from its
  // input if the table says so.
  void (*scale_by_derivative)(T* gradient, const T* y, Index count, Activation activation);
  T (*sum)(const T* values, Index count);
  bool (*all_finite)(const T* values, Index count);
};

}  // namespace convops
