// Running sums down the columns of a tile, in a time that does not grow with their length.
//
// The rows are cut into blocks as long as the sum, so each window is the end of one block and the
// start of the next. Those two run outward from the cut, and nothing is ever subtracted: a sum
// cannot drift, and no value reaches beyond its own windows.
#pragma once

#include "kernels/taps.h"

namespace convops {

template <class T>
struct RunningSums {
  TapRows<T> rows;
  Index taps;
  Index first_cut;  // the row where a block starts, from 0 to taps - 1
  double weight;    // of every tap
  Division division;
  void* spare;  // kSpareBytes for each row, or for each tap if those are fewer
};

template <class T>
struct MeanKernels {
  static constexpr Index kSpareBytes = 512;

  void (*sum)(const RunningSums<T>&);
  // The same, with sums in double.
  void (*sum_widely)(const RunningSums<T>&);
};

}  // namespace convops
