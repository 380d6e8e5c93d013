// Sizes for the algorithms that put vectors along pixels.
#pragma once

#include "conv/tiles/blocking.h"

namespace convops::cpu {

// For boxes whose windows hold `channels` channels in `room` elements. Rows are kept long, and are
// cut only between vectors.
inline BoxLimits planar_limits(const Layer& layer, const Registers& registers, double room,
                               double channels, double most_steps) {
  BoxLimits limits{
      .steps = most_steps, .window = room / channels, .aspect = tuning::planes::kAspect};
  const Index length = step_counts(layer)[layer.inner()];
  if (length > registers.panel) {
    limits.granule[layer.inner()] =
        length > tuning::planes::kLongRow * registers.panel ? registers.panel : registers.lanes;
  }
  return limits;
}

// A box that was rounded up to its granule need not reach past the layer.
inline Point trimmed(const Layer& layer, Point box) {
  const Point steps = step_counts(layer);
  for (int a = 0; a < layer.rank; ++a) box[a] = lesser(box[a], steps[a]);
  return box;
}

// How many narrow groups to take together. Interleaved operands are best read in long pieces.
inline Index group_unit(const Layer& layer) {
  if (!layer.source.interleaved && !layer.target.interleaved) return 1;
  const Index widest = greater(layer.source_channels, layer.target_channels);
  return even_part(layer.groups, greater(1, tuning::planes::kGroupChannels / widest));
}

// Small planes are taken several units at a time, for as long as they stay in L1. A group holds
// `held` elements.
inline Index groups_in_l1(const Layer& layer, const Registers& registers, Index unit, double held) {
  const Index units = std::max(1.0, registers.block / tuning::kBlocksPerL1 / (unit * held));
  return lesser(layer.groups, even_part(ceil_div(layer.groups, unit), units) * unit);
}

// Vectors may run on from one row of a window into the next, and waste the lanes in between. This
// is the choice of how many of the innermost axes they run along.
struct Flattening {
  int outer_rank;  // the outer axes, along which they do not run
  Index span;      // from the first step of a line to just past its last
  Index vectors;   // in a box
  bool gapless;
};

inline Flattening flatten(const Layer& layer, const Point& box, const Point& extent, Index lanes) {
  using namespace tuning::planes;
  Flattening best{};
  double least = 0;
  Index span = 1, pitch = 1, steps = 1;
  for (int a = layer.inner(); a >= 0; pitch *= extent[a--]) {
    span += (box[a] - 1) * pitch;
    steps *= box[a];
    const Index vectors = volume(box, a) * ceil_div(span, lanes);
    const double cost = vectors * (span > kShortLine * lanes ? 1 : kShortLinePenalty) *
                        (span == steps ? 1 : kGapPenalty);
    if (a == layer.inner() || (cost <= least && box[a] > 1)) {
      least = cost;
      best = {.outer_rank = a, .span = span, .vectors = vectors, .gapless = span == steps};
    }
  }
  return best;
}

}  // namespace convops::cpu
