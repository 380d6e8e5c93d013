#pragma once

#include "core/array.h"

namespace convops {

// Column j of the source becomes the row at `target_rows[j]`, or else at j * target_pitch.
template <class T>
struct Transpose {
  const T* source;
  Index source_pitch, rows, columns;
  T* target;
  Index target_pitch;
  const Index* target_rows = nullptr;
  Index count = 1, source_stride = 0, target_stride = 0;  // of a batch of matrices
};

template <class T>
struct TransposeKernels {
  void (*transpose)(const Transpose<T>&);
};

}  // namespace convops
