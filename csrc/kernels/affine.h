// Between real numbers and the eight-bit values that stand for them, a row at a time.
#pragma once

#include "core/array.h"

namespace convops {

struct ByteRow {
  std::uint8_t* values;
  DType dtype;
  Index stride, count;
  // Each has an entry for each value, a step apart. The step may be 0.
  const float* scales;
  const std::int32_t* zero_points;
  Index scale_step, zero_point_step;
};

template <class T>
struct AffineKernels {
  void (*quantize)(const T* reals, const ByteRow& row);
  void (*dequantize)(const ByteRow& row, T* reals);
};

}  // namespace convops
