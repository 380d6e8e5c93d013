// Kernels for layers with too few channels to fill a register tile. They slide along one axis and
// keep a column of the filter in registers, so that each vector loaded serves several outputs.
#pragma once

#include "core/array.h"
#include "kernels/finish.h"
#include "kernels/lookahead.h"

namespace convops {

constexpr int kMaxColumnHeight = 7;
constexpr int kStencilOutputs = 8;  // vectors along the sliding axis that a kernel sums at once

// Taps that follow each other along the sliding axis, by the offsets of the first.
struct Column {
  Index source, weight;
};

// `length` outputs along the sliding axis, by the offsets of the first.
struct Strip {
  Index source, target, length;
};

// Vectors lie across `width` pixels of a plane, or across `width` channels of a pixel.
//
// Across pixels, whole vectors of `source` must be readable. Across channels, source offsets index
// `pixels`, and the width is at least one vector.
//
// Across channels, a vector may hold whole groups of `turns` channels, a power of two. The filter
// then runs once for each turn, and in between the sums change lanes: in turn t, lane i holds the
// sum of channel i ^ g, where g is the Gray code of t. So each sum meets every source of its group.
template <class Data, class Weight = Data, class Sum = Data>
struct Stencil {
  const Data* source = nullptr;
  const Data* const* pixels = nullptr;
  Sum* target;                                  // the gradient kernels read it
  Weight* weights;                              // the gradient kernels add to them
  Index source_step, target_step, weight_step;  // along the sliding axis
  Index width;
  Index turns = 1, weight_turn = 0;
  const Strip* strips;
  Index strip_count;
  const Column* columns;  // by rising height
  Index columns_of_height[kMaxColumnHeight + 1] = {};
  const Sum* bias = nullptr;
  Finish<Sum> finish = {};  // without an addend
  Index planes = 1, source_plane = 0, target_plane = 0, weight_plane = 0, bias_plane = 0;
  Lookahead* ahead = nullptr;
  Index ahead_lines = 0;  // for each block of up to kStencilOutputs outputs
};

template <class Data, class Weight = Data, class Sum = Data>
struct StencilKernels {
  void (*across_pixels)(const Stencil<Data, Weight, Sum>&);
  void (*across_channels)(const Stencil<Data, Weight, Sum>&);
  // `sums` is room for a vector for each tap.
  void (*gradient_across_pixels)(const Stencil<Data, Weight, Sum>&, Sum* sums);
  // A ragged last vector is moved back to end at the last channel, but its sums are not.
  void (*gradient_across_channels)(const Stencil<Data, Weight, Sum>&);
};

}  // namespace convops
