// Layers that no algorithm takes whole, as sums of layers that they do.
#pragma once

#include "conv/layer.h"

namespace convops::cpu {

// Tables of taps and tiles of phases must stay small, and so must the rounding error of one sum.
constexpr Index kMostTaps = 4096, kMostPhases = 256;

// In float32 each addition can lose 2^-24 of the sum, and after one large term all of them can.
// Some 840 such losses would break the bound on a plain filter's local error.
constexpr Index kLongestPlainSum = 768;

// The most taps that an algorithm which adds its products in one chain may take at once.
Index most_taps_in_a_sum(const Layer& layer);

// Whether the sums of an eight-bit layer could overflow under a single tap.
inline bool has_too_many_channels(const Layer& layer) {
  return layer.is_eight_bit() && layer.source_channels > kLongestInt32Sum;
}

// Runs a layer with more taps, channels or phases, a part at a time.
void run_in_parts(const Layer& layer, Index most_taps);

// Runs an input gradient under a padding mode, which adds the gradient of each padded position to
// that of the position that it copies.
void run_folded(const Layer& layer);

}  // namespace convops::cpu
