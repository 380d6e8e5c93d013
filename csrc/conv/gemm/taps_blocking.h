// The tasks of gemm_taps. Each has a box of the target, and takes every source pixel whose taps
// reach into it. Its tile has a margin for the rest of their taps, so no product needs a test.
#pragma once

#include "conv/tiles/blocking.h"

namespace convops::cpu {

// The source pixels and the taps that reach a box of the target. No size is 0 unless all are.
struct Reaching {
  Reaching(const Layer& layer, const Box& box);

  Box pixels, taps;
  Point corner = {};  // the target position at which the box's tile starts
};

class TapsBlocking {
 public:
  // For one thread.
  explicit TapsBlocking(const Layer& layer);
  TapsBlocking cut_for(const Layer& layer, int threads) const;

  double boxes(const Layer& layer) const;
  double pixels_of_a_box(const Layer& layer) const;  // at most

  Blocking task;
  Point extent = {};              // of a tile
  Index pixels = 1, columns = 1;  // of one product
  bool fits = false;              // if not, even the smallest tile is too large
  // Whether all the products are made first, by blocks of taps, so that the boxes repeat none and
  // each weight is read once. The bits are the same either way.
  bool shares_products = false;

 private:
  double tile_values(const Layer& layer) const;
  double tasks(const Layer& layer) const;
  bool halve(const Layer& layer);
  void fit_to_task(const Layer& layer);
};

}  // namespace convops::cpu
