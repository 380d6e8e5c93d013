// The step that follows a product with all the taps at once: what others call col2im.
#pragma once

#include "kernels/move.h"

namespace convops {

// Adds rows of products to the sums around their pixels, one pixel after another. Each row is cut
// into the same runs, whose offsets count from the pixel's own place among the sums.
template <class T>
struct Spread {
  const T* products;  // whole vectors must be readable
  const Index* product_rows;
  T* sums;  // followed by a spare vector
  const Index* sum_rows;
  Index rows;
  const Run* runs;
  Index run_count;
};

template <class T>
struct SpreadKernels {
  void (*spread)(const Spread<T>&);
};

}  // namespace convops
