#pragma once

#include "core/activation.h"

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

}  // namespace convops
