// Takes tiles of sums, bias included, through the rest of the epilogue and into the target.
#pragma once

#include <vector>

#include "conv/tiles/sweep.h"
#include "kernels/move.h"

namespace convops::cpu {

// Where the steps of each phase of a box lie in a tile. Lengths are in pixels.
struct TileLayout {
  Point pitch;  // between steps
  Index
      phase_pitch;  // from one phase to the next, in C order of the phases, or 0 if they interlace
  Index pixels;     // in all

  // One phase after another, so that vectors can run along the steps.
  static TileLayout by_phase(const Sweep& sweep);
  // In the target's own order.
  static TileLayout interlaced(const Sweep& sweep);

  Point phase_strides(const Sweep& sweep) const;
  Index phase_start(const Sweep& sweep, Index phase) const {
    return dot(sweep.phases[phase].position, phase_strides(sweep), sweep.rank);
  }
};

template <class T>
class Writer {
 public:
  Writer(const Sweep& sweep, const TileLayout& layout);

  // Whether a kernel can do the whole epilogue, and so write to the target itself.
  static bool kernels_can_finish(const Layer& layer);
  // What such a kernel applies, when its output starts at `offset` in the target.
  static Finish<T> kernel_finish(const Layer& layer, Index offset);

  // Where a phase of a box starts in the target, and how far apart its steps are.
  static Index phase_start(const Sweep& sweep, const Box& box, const Sweep::Phase& phase);
  static Point step_strides(const Sweep& sweep);

  void aim(const Box& box);

  // These may change the tile, which is followed by kSlack elements.
  void write_planes(Range channels, T* tile, Index pitch);
  void write_pixels(Range channels, T* tile, Index pitch);

 private:
  void scatter_planes(Range channels, const T* tile, Index pitch);
  void scatter_pixels(Range channels, const T* tile, Index pitch);
  void scatter(Scatter<T> job, const std::vector<Index>& lines, Index channel);
  void activate(T* tile, Index count) const;

  const Sweep& sweep_;
  const Layer& layer_;
  const TileLayout layout_;
  const MoveKernels<T>& move_;
  // Where each row of the box starts, and for an interleaved target each piece of one.
  std::vector<Index> tile_lines_, target_lines_;
  std::vector<Index> pixel_sources_, pixel_targets_;
  Range pixel_lines_are_for_ = {0, 0};  // a pitch, and the pixels of a line
  Box box_;
  Index line_length_ = 0, line_phases_ = 1;
};

}  // namespace convops::cpu
