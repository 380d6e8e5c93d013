#pragma once

#include "core/array.h"

namespace convops {

// What logits (T, N, V) should spell. The three arrays are i64. Every length is in range, and so
// is every label within its length, which is not the blank.
struct CtcProblem {
  DType arithmetic = DType::f32;
  Index blank = 0;
  Array labels;         // (N, L)
  Array input_lengths;  // (N,)
  Array label_lengths;  // (N,)
};

}  // namespace convops
