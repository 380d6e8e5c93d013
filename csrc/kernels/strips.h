// Direct sums for one output, or from one source value, of a filter over a flat window.
#pragma once

#include "core/array.h"

namespace convops {

// A filter in strips of one vector each. Lane j of strip i is the weight of the tap at offset
// starts[i] + j, or zero if there is no such tap. So the values that it meets must be finite.
template <class T>
struct Strips {
  const T* weights;
  const Index* starts;  // in rising order
  Index count;
};

template <class T>
struct StripKernels {
  int lanes;
  // The output whose tap at offset 0 would read `window[0]`.
  T (*sum_window)(const Strips<T>& filter, const T* window);
  // Adds the products of the value at `pixel` to the sums of all the outputs that read it. A vector
  // before the sums is overwritten.
  void (*spread_value)(const Strips<T>& filter, T value, Index pixel, T* sums);
};

}  // namespace convops
