// Which outputs of a tile a transform computes well enough.
//
// An output may err in proportion to the largest value in its own window, but a transform errs in
// proportion to the largest in the tile. A value that is large enough to excuse that error is a
// witness for the outputs that read it. A box is even if all its outputs have one.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "conv/layer.h"
#include "kernels/magnitudes.h"

namespace convops::cpu {

template <class T>
bool has_nan(const Magnitude<T>& tile) {
  return std::isnan(tile.energy);
}

// Whether a finite tile can be transformed as it is, far from overflow and underflow.
template <class T>
bool is_moderate(const Magnitude<T>& tile) {
  constexpr T kLimit = sizeof(T) == 4 ? 0x1p80 : 0x1p900;
  return tile.peak == 0 || (tile.peak > 1 / kLimit && tile.peak < kLimit);
}

// The least absolute value of a witness, under filters of this sharpness: see FilterSpectra.
template <class T>
T least_witness(const Layer& layer, const Magnitude<T>& tile, T sharpness) {
  // What docs/api.md allows, as a share of sum|w| times the window's max|x|.
  constexpr T kPlainBound = sizeof(T) == 4 ? 5e-5 : 1e-12, kWideBound = 20 * kPlainBound;
  // A transform errs by at most so many roundings of sum|w| times the tile's max|x|, and also of
  // the product of their 2-norms. These are over twice the worst that was found, which is under a
  // filter that matches a tone: a complex result adds up two. Twiddles in double are less exact.
  constexpr T kPeakRoundings = sizeof(T) == 4 ? 32 : 64, kNormRoundings = kPeakRoundings / 4;
  constexpr T kRounding = std::numeric_limits<T>::epsilon() / 2;

  if (tile.peak == 0) return 0;
  const T share = kRounding / (layer.is_plain_filter() ? kPlainBound : kWideBound);
  const T by_peak = kPeakRoundings * share * tile.peak;
  const T by_norm = kNormRoundings * share * sharpness * std::sqrt(tile.energy);
  // Squares may have overflowed or underflowed, and so may the threshold: a zero is no witness.
  const bool has_norm = std::isnormal(tile.energy * kRounding);
  return std::max(has_norm ? std::min(by_peak, by_norm) : by_peak,
                  std::numeric_limits<T>::denorm_min());
}

// Whether one of a pixel's channels, which are `pitch` apart, is a witness.
template <class T>
bool has_witness(const T* pixel, Index channels, Index pitch, T least) {
  for (Index c = 0; c < channels; ++c) {
    if (std::abs(pixel[c * pitch]) >= least) return true;
  }
  return false;
}

}  // namespace convops::cpu
