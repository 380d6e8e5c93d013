// Pooling over a block of windows that all have the same taps, and so need no test of bounds.
#pragma once

#include "core/pool_problem.h"

namespace convops {

// A loop, with its steps through the operands.
struct PoolLoop {
  Index count = 1;
  Index x = 0, y = 0;
  Index twin = 0;  // through a second array of x's shape, such as its gradient
};

struct PoolBlock {
  static constexpr int kOuterLoops = kMaxPoolAxes + 1;

  PoolLoop lanes;               // the loop over windows that vectors lie along
  PoolLoop outer[kOuterLoops];  // the other loops over windows, innermost first
  PoolLoop taps[kMaxPoolAxes];  // in the order that settles ties: outermost first
  double divisor = 1;           // of an average
};

// Each pointer is at the first window, or at its first tap.
template <class T>
struct PoolKernels {
  int lanes;
  void (*max)(const PoolBlock& block, const T* x, T* y);
  void (*average)(const PoolBlock& block, const T* x, T* y);
  // The same, with vectors along the last loop of taps, which is dense and at least `lanes` long.
  void (*max_along_taps)(const PoolBlock& block, const T* x, T* y);
  void (*average_along_taps)(const PoolBlock& block, const T* x, T* y);
  // y = the twin at the window's first maximum. For float, the twin spans under 2^31 elements.
  void (*select_at_max)(const PoolBlock& block, const T* x, const T* twin, T* y);
  // The adjoint: adds gy to the twin there.
  void (*add_at_max)(const PoolBlock& block, const T* x, const T* gy, T* twin);
  // `taps` lies as y does, and counts the block's taps up to each window's first maximum.
  void (*find_maxima)(const PoolBlock& block, const T* x, T* y, T* taps);
  // Adds gy to gx at those taps.
  void (*add_at_taps)(const PoolBlock& block, const T* gy, const T* taps, T* gx);
  // Adds gy / divisor to every tap of gx, which steps as x does. It may add zero to elements
  // between the taps.
  void (*spread)(const PoolBlock& block, const T* gy, T* gx);
  void (*spread_along_taps)(const PoolBlock& block, const T* gy, T* gx);
};

struct IntegerPoolKernels {
  int (*lanes)(DType dtype);
  void (*max)(const PoolBlock& block, DType dtype, const void* x, void* y);
};

}  // namespace convops
