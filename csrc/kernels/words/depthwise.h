// Depthwise layers of eight bits, with vectors along the channels. A channel has no neighbours to
// share a word with, so a word holds two or four of its taps, which the kernel interleaves.
#pragma once

#include "kernels/rescale.h"
#include "kernels/word.h"

namespace convops {

// The kernel takes a block of channels at a time: as many as a vector has bytes. If there are fewer
// than that, a whole block of each array must be readable, and of `sums` writable.
template <class Word>
struct Depthwise {
  const std::uint8_t* const* pixels;  // of a window
  const std::uint8_t* padding;        // a pixel of zero points
  DType dtype;
  Index channels;
  const Index* taps;  // in the window. Any pixel fills the last word, whose spare weights are zero.
  Index tap_count;
  const Word* weights;  // a row of channels for each word of taps
  Index weight_pitch;
  const Index *steps, *places;  // of each output, in the window and in the target
  Index outputs;
  // The target is either `sums` or `bytes`. The latter are rescaled in f32, with no curve.
  WordSum* sums = nullptr;
  std::uint8_t* bytes = nullptr;
  Rescaling rescaling = {};
  // For each block: kDepthwiseRows rows, and one for each word of taps.
  WordSum* room;
};

constexpr Index kDepthwiseRows = 3;

struct DepthwiseKernels {
  void (*pairs)(const Depthwise<Pair>&);
  void (*quads)(const Depthwise<Quad>&);  // only with dot products
};

}  // namespace convops
