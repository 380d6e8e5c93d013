// Chooses the tile and the blocking of a convolution by FFT.
#pragma once

#include "conv/tiles/grid.h"

namespace convops::cpu {

// A tile for more would not fit the bound on memory.
constexpr Index kMostFftTaps = 1 << 16;

// Transforms do so little work for each value that they wait for the last cache too. So they fetch
// ahead wherever the operands have more bytes than this.
constexpr double kFftPrefetchBytes = 2 << 20;

struct FftPlan {
  Point tile = {}, box = {};  // a box's window fits the tile
  Index boxes = 0;
  Index bundle = 1;  // boxes that are multiplied at once
  // The filters whose spectra are held at once: some target channels of some groups.
  Index groups = 1, targets = 1;
  Index chunk = 1;   // target channels that are transformed back, or read, at once
  Index parts = 1;   // of a weight gradient's sum
  double slots = 0;  // the cost, in the time of one vector multiply-add

  bool applies() const { return boxes > 0; }
};

FftPlan plan_fft(const Layer& layer);

// The cost of a layer, of one whose filter must be taken in slices too. Infinite if there is no
// plan.
double fft_slots(const Layer& layer);

}  // namespace convops::cpu
