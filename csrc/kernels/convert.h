// Kernels that carry rows between scratch and an array of float32, float64 or any integer type.
// Scratch of uint16_t meets only integers of 8 and 16 bits, and that of float also float32.
#pragma once

#include "core/array.h"

namespace convops {

// One element of a row that is read alone: where it goes in scratch, and where it lies in the row.
struct LoneRead {
  Index target, source;
};

// Each row gets `count` elements, `stride` apart, from position `first` on, and its lone ones.
template <class T>
struct RowReads {
  const void* source;
  DType dtype;
  const Index* row_offsets;
  Index rows;
  Index source_first, stride, count;
  T* target;
  Index target_pitch, target_first;
  const LoneRead* lone = nullptr;
  Index lone_count = 0;
};

// How a value joins the result. The steps come in this order, each in the result's own type.
// Scratch of uint16_t takes no root.
struct Merge {
  bool squares = false, adds = false, takes_root = false;

  bool operator==(const Merge&) const = default;
};

// Into an integer type a value is truncated toward zero, and wraps. In float it must fit an int32.
template <class T>
struct RowWrites {
  const T* source;
  Index source_pitch;
  void* target;
  DType dtype;
  Index target_pitch, stride;
  Index rows, count;
  Merge merge = {};
};

template <class T>
struct ConvertKernels {
  void (*read)(const RowReads<T>&);
  void (*write)(const RowWrites<T>&);
};

}  // namespace convops
