// Kernels that measure values, and that pick among them with marks: one bit for each value.
#pragma once

#include <cstdint>

#include "core/array.h"

namespace convops {

using MarkWord = std::uint64_t;
constexpr Index kMarksPerWord = 64;

template <class T>
struct Magnitude {
  T peak = 0;    // the largest absolute value that is not NaN
  T energy = 0;  // the sum of squares, which is NaN only if a value is
};

// Where there are marks, `count` is a multiple of kMarksPerWord.
template <class T>
struct MagnitudeKernels {
  // Adds the values to those that `magnitude` describes.
  void (*measure)(const T* values, Index count, Magnitude<T>& magnitude);
  // Adds marks for the values whose absolute value is at least `least`.
  void (*mark)(const T* values, Index count, T least, MarkWord* marks);
  // result = factor * values where they are marked, and zero elsewhere. It may work in place.
  void (*scale_marked)(const T* values, Index count, const MarkWord* marks, T factor, T* result);
  // sums += factor * values, where they are marked.
  void (*add_marked)(const T* values, Index count, const MarkWord* marks, T factor, T* sums);
};

struct MarkKernels {
  // Adds mark i wherever `other`, which may be the same marks, has mark i + shift. The words fill
  // whole cache lines.
  void (*include)(MarkWord* marks, Index words, const MarkWord* other, Index shift);
};

}  // namespace convops
