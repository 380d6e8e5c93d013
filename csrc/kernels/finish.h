#pragma once

#include "core/activation.h"
#include "kernels/rescale.h"

namespace convops {

// The part of the epilogue that kernels apply in registers, as they store: add `addend`, which is
// laid out like the target and may be the target, and then clamp.
template <class T>
struct Finish {
  const T* addend = nullptr;
  bool clamps = false;
  T low = 0, high = 0;
  Activation curve = {};  // one that is no clamp, which the products and the stencils apply last
};

// For the sums of an eight-bit layer. With a `target` they go there in place of C, rescaled in f32
// and with no curve. That takes panels of whole vectors.
template <>
struct Finish<WordSum> {
  const WordSum* addend = nullptr;
  void* target = nullptr;  // of bytes or floats, and laid out like C
  DType dtype = DType::f32;
  const std::uint8_t* residual = nullptr;  // likewise
  DType residual_dtype = DType::u8;
  const Rescaling* rescaling = nullptr;
  Index channel = 0;  // of C's first column
};

}  // namespace convops
