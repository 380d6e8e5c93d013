// Weighted sums of whole lines, and of the positions along a line.
#pragma once

#include "core/array.h"

namespace convops {

template <class T>
struct WeightedLine {
  const T* values;
  T weight;
};

// Output o of a line is the sum of weights[i] * input[sources[i]], for i from starts[o] up to
// starts[o + 1]. With none it is zero.
template <class T>
struct LineMap {
  const Index *starts, *sources;
  const T* weights;
  Index outputs;
};

// The same for a vector of outputs at a time. Its terms are `depth` vectors of sources and of
// weights, where a lane that needs fewer has weights of zero.
struct VectorTerms {
  Index first, depth;
  bool is_copy;  // of adjacent inputs, from the first source on
};

template <class T>
struct ResampleKernels {
  Index lanes;
  void (*blend)(const WeightedLine<T>* lines, Index count, Index length, T* result);
  // Each position holds `channels` adjacent values.
  void (*along_pixels)(const LineMap<T>& map, Index channels, const T* line, T* result);
  // Each position holds one value.
  void (*along_values)(const VectorTerms* vectors, const Index* sources, const T* weights,
                       Index outputs, const T* line, T* result);
};

}  // namespace convops
