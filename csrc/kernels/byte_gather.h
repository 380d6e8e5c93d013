// Kernels that fill tiles from data of eight bits: with words, or with floats, which are exact too.
#pragma once

#include "kernels/move.h"
#include "kernels/word.h"

namespace convops {

struct ByteSource {
  int zero_point;
  // A load may reach beyond the bytes that are wanted, within their page and up to this address.
  // What it finds there goes into channels that the weights meet with zeros, or is dropped.
  std::uintptr_t end;
};

// Fills a line of words for each pixel. It may write up to a vector past the last one.
template <class Word>
struct PixelGather {
  const std::uint8_t* source;
  DType dtype;
  const Index* lines;  // as in a Gather, with runs of pixels
  Index line_count;
  const Run* runs;
  Index run_count;
  const Run* spans;  // of a pixel's channels. Each starts a new word.
  Index span_count;
  Word* target;
  Index pitch;
};

template <class T>
struct ByteGatherKernels {
  // An element of the gather holds `channels` bytes, up to as many as fit, `channel_stride` apart.
  void (*gather)(const Gather<T>&, const ByteSource&, Index channels, Index channel_stride);
  void (*gather_pixels)(const PixelGather<T>&, const ByteSource&);  // only for words
};

}  // namespace convops
