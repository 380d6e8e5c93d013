// Takes tiles of sums, bias included, through the rest of the epilogue and into the target, which
// may be of another type.
#pragma once

#include <vector>

#include "conv/tiles/sweep.h"
#include "kernels/move.h"

namespace convops::cpu {

// Where the steps of each phase of a box lie in a tile. Lengths are in pixels.
struct TileLayout {
  Point pitch;  // between steps
  // From one phase to the next, in C order of the phases. It is 0 in the target's own order.
  Index phase_pitch;
  Index pixels;  // in all

  // One phase after another, so that vectors can run along the steps.
  static TileLayout by_phase(const Sweep& sweep);
  // With the phases of each step together, as the target has them.
  static TileLayout in_target_order(const Sweep& sweep);

  Point phase_strides(const Sweep& sweep) const;
  Index phase_start(const Sweep& sweep, Index phase) const {
    return dot(sweep.phases[phase].position, phase_strides(sweep), sweep.rank);
  }
};

template <class Sum>
class Writer {
 public:
  Writer(const Layer& layer, const Sweep& sweep, const TileLayout& layout);

  // Chooses the steps that the next tiles hold.
  void aim(const Box& box);

  // These may change the tile, which is followed by kSlack elements.
  void write_planes(Range channels, Sum* tile, Index pitch);
  void write_pixels(Range channels, Sum* tile, Index pitch);

 private:
  void scatter_planes(Range channels, const Sum* tile, Index pitch);
  void scatter_pixels(Range channels, const Sum* tile, Index pitch);
  enum Lines { in_planes, along_channels };
  void scatter(Scatter<Sum> job, const std::vector<Index>& lines, Index channel, Lines kind) const;
  void rescale(const Scatter<Sum>& job, Index channel, Lines kind) const;
  void activate(Sum* tile, Index count) const;

  const Sweep& sweep_;
  const Layer& layer_;
  const TileLayout layout_;
  // Where each row of the box starts, and for an interleaved target each piece of one.
  std::vector<Index> tile_lines_, target_lines_;
  std::vector<Index> pixel_sources_, pixel_targets_;
  Range pixel_lines_are_for_ = {0, 0};  // a pitch, and the pixels of a line
  Box box_;
  Index line_length_ = 0, line_phases_ = 1;
};

}  // namespace convops::cpu
