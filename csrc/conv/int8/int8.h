// The algorithms of eight-bit layers. Most are a float layer's, which see the layer in other terms.
#pragma once

#include <algorithm>

#include "conv/schedule.h"

namespace convops::cpu {

// In words of source channels.
extern const Algorithm kInt8Gemm, kInt8Dot, kInt8Winograd4, kInt8Winograd5, kInt8Winograd6;
// In words of taps.
extern const Algorithm kInt8Depthwise;
// In float32, for sums so short that they are exact there. These serve layers with too few channels
// to fill words or vectors.
extern const Algorithm kInt8AsGemmChannels, kInt8AsGemmPixels, kInt8AsStencilPixels,
    kInt8AsStencilChannels;

// Whether a layer can multiply quads. It needs dot products, and weights without a zero point.
inline bool takes_quads(const Layer& layer) {
  return has_dot_products() && layer.filter.zero_points == nullptr;
}

// The same layer, with so many source channels in a word.
inline Layer in_words(Layer layer, Index channels_per_word) {
  layer.channels_per_word = channels_per_word;
  layer.stored_channels = layer.source_channels;
  layer.source_channels = ceil_div(layer.source_channels, channels_per_word);
  return layer;
}

// The most taps that keep each sum within `longest` products, or 1.
inline Index most_taps_within(const Layer& layer, Index longest) {
  if (longest_sum(layer) <= longest) return kMostTaps;
  return std::clamp<Index>(longest / layer.source_channels, 1, kMostTaps);
}

inline Index most_taps_in_int32(const Layer& layer) {
  return most_taps_within(layer, kLongestInt32Sum);
}

}  // namespace convops::cpu
