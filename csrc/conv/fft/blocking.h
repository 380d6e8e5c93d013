// Chooses the tile and the blocking of a convolution by FFT.
#pragma once

#include "conv/tiles/grid.h"

namespace convops::cpu {

struct FftBlocking {
  Point tile = {}, box = {};  // a box's window fits the tile
  Index boxes = 0;
  Index bundle = 1;  // boxes that are multiplied at once
  // The filters whose spectra are held at once: some target channels of some groups.
  Index groups = 1, targets = 1;
  Index chunk = 1;   // target channels that are transformed back, or read, at once
  Index parts = 1;   // of a weight gradient's sum
  double slots = 0;  // the cost, in the time of one vector multiply-add

  bool exists() const { return boxes > 0; }  // if not, no tile fits the bound on memory
};

FftBlocking choose_fft_blocking(const Layer& layer);

}  // namespace convops::cpu
