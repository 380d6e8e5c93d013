// The size of a task: first small enough for the caches, and then to keep the threads busy.
#pragma once

#include <algorithm>

#include "conv/tiles/sweep.h"
#include "conv/tuning.h"

namespace convops::cpu {

// The vector path, as far as sizing a task needs it.
struct Registers {
  explicit Registers(DType arithmetic);

  // The width of the panels into which so many columns are best cut. With few rows, wider ones fill
  // the registers.
  Index panel_for(Index columns, Index rows = INT64_MAX) const;

  Index lanes = 0, panel = 0;  // the elements of a vector, and of a row of the best register tile
  const int* tile_rows = nullptr;  // of an outer product's register tile, by its vectors
  int inner_rows = 0;              // of a dot product's
  Index block = 0;                 // tuning::kBlockBytes, in elements
};

// How many steps, of so many products each, make a matrix product's set-up negligible.
inline double steps_for_a_task(double products) {
  using namespace tuning::boxes;
  return std::clamp(kProductsPerTask / products, kFewestTaskSteps, kMostTaskSteps);
}

// The most that a task takes at a time. With several groups, it has all the channels of each.
struct Blocking {
  Point box = {};
  Index groups = 1, sources = 1, targets = 1;
};

// How finely a blocking may be cut for more threads.
struct Granularity {
  Index groups = 1, sources = 1, targets = 1;  // a block is a multiple of these
  // The steps of the smallest efficient box. Of the box and the block of targets, the one that is
  // further above its granularity is cut first.
  double steps = 1;
  BoxLimits box = {};
  // A kernel adds in another order when a side is shorter than its threshold. So no cut may take a
  // side across one, or the bits would depend on the threads.
  Point thresholds = {};
};

// For a forward pass or an input gradient. No sum is cut, so the bits stay the same.
Blocking cut_for_threads(const Layer& layer, const Blocking& blocking,
                         const Granularity& granularity, double cycles);

// How many parts to cut the boxes of a weight gradient into, if each costs `overhead` of the whole
// work. It does not depend on the threads.
Index choose_parts(const Layer& layer, Index boxes, double overhead);

// For a weight gradient, whose boxes are in `parts` already, and stay as they are.
Blocking cut_channels_for_threads(const Layer& layer, const Blocking& blocking,
                                  const Granularity& granularity, double cycles, Index parts);

// The channels of an operand that a range within each of some groups comes to.
inline Range span_of(Range groups, Range within, Index group_channels) {
  return {groups.begin * group_channels + within.begin,
          (groups.count - 1) * group_channels + within.count};
}

}  // namespace convops::cpu
