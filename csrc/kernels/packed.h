// Products with packed weights, which are decoded in registers. The codes are those of
// core/log_weights.h, read as exponent fields; the caller scales x to make up for that.
#pragma once

#include "core/array.h"

namespace convops {

struct PackedProduct {
  const float* x;  // arranged rows
  Index rows, x_stride;
  const std::uint8_t* codes;      // of the first output
  const std::uint8_t* codes_end;  // of the whole matrix: nothing from here on is read
  Index outputs, row_bytes;
  float* y;  // (rows, outputs)
  Index y_stride;
};

template <int Bits>
struct PackedKernels {
  Index group;  // how many weights one vector of codes holds
  // Scales whole groups of `x`, and puts them in place in the order that the weights are decoded.
  void (*arrange)(float* x, Index count, float scale);
  void (*multiply)(const PackedProduct& product);
};

}  // namespace convops
