// Kernels that carry tiles between an array, of any float type and strides, and scratch.
#pragma once

#include "core/array.h"
#include "kernels/finish.h"

namespace convops {

// In place of an offset: there is only zero padding here.
constexpr Index kZeros = INT64_MIN;

// `count` elements of a line, `step` apart, from `offset` (or kZeros) on.
struct Run {
  Index offset, step, count;
};

// Fills planes of lines, each from the same runs, one after another.
template <class T>
struct Gather {
  const void* source;
  DType dtype;
  const Index* lines;  // where each starts in the source, or kZeros
  Index line_count;
  const Run* runs;
  Index run_count;
  T* target;
  Index target_line;
  Index planes = 1, source_plane = 0, target_plane = 0;
};

// Writes planes of lines. Element i of a line lies at i / phases + i % phases * phase_pitch in the
// source, of which whole vectors must be readable.
template <class T>
struct Scatter {
  const T* source;
  const Index* source_lines;
  void* target = nullptr;
  DType dtype = DType::f32;
  const Index* target_lines = nullptr;
  Index line_count = 0, length, target_step;
  Finish<T> finish = {};
  bool accumulate = false;
  Index planes = 1, source_plane = 0, target_plane = 0;
  Index phases = 1, phase_pitch = 0;
};

template <class T>
struct MoveKernels {
  void (*gather)(const Gather<T>&);
  void (*scatter)(const Scatter<T>&);
};

}  // namespace convops
