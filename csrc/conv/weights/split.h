// How the target channels are split among threads, where the weights must be packed.
//
// Threads that work on the same channels each pack those weights, and threads that work on
// different channels each read the source. This weighs the two.
#pragma once

#include "conv/tiles/blocking.h"
#include "conv/weights/layout.h"

namespace convops::cpu {

// As shares of the whole work:
struct SplitCosts {
  double packing;  // all the weights, once
  double reading;  // all the source, once
};

struct ChannelSplit {
  Index targets;  // the channels of a task
  Retention retention;
  Index threads;  // that work on the same channels
  // Whether smaller boxes would repeat no packing, or at least cost less than fewer channels would.
  bool prefers_small_boxes;

  // With no more boxes than threads, no thread meets a block twice. One buffer, which stays in L2,
  // then serves for all.
  Retention retention_for(Index boxes) const {
    return boxes > threads ? retention : Retention::none;
  }
};

// Each thread already holds `scratch` elements.
ChannelSplit split_channels(const Layer& layer, const PackedLayout& layout,
                            const Blocking& blocking, const SplitCosts& costs, double scratch,
                            double cycles);

// The elements of packed weights that each of so many threads may keep.
double room_for_weights(const Layer& layer, double scratch, Index threads);

}  // namespace convops::cpu
