// Chooses the tile and the blocking of a convolution by FFT.
#pragma once

#include <algorithm>

#include "conv/tiles/grid.h"
#include "core/threads.h"

namespace convops::cpu {

struct FftBlocking {
  // A box's window fits the tile, but for zeros at its end that wrap around onto those at its
  // start.
  Point tile = {}, box = {};
  Index boxes = 0;
  Index bundle = 1;  // boxes that are multiplied at once
  // The filters whose spectra are held at once: some target channels of some groups.
  Index groups = 1, targets = 1;
  Index chunk = 1;                   // target channels that are transformed back, or read, at once
  Index parts = 1;                   // of a weight gradient's sum
  double slots = 0;                  // the cost, in the time of one vector multiply-add
  Index most_threads = kMaxThreads;  // for which the bound on memory leaves room

  // Work that deserves no more threads than that.
  double capped(double cycles) const { return std::min(cycles, cycles_for(most_threads)); }
  bool exists() const { return boxes > 0; }  // if not, no tile fits the bound on memory
};

FftBlocking choose_fft_blocking(const Layer& layer);

}  // namespace convops::cpu
