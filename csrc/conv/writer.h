// Takes tiles of sums, bias included, through the rest of the epilogue and into the target.
#pragma once

#include <vector>

#include "conv/sweep.h"
#include "kernels/move.h"

namespace convops::cpu {

// A tile holds one grid of steps for each phase, in C order of the phases. Lengths are in pixels.
struct TileLayout {
  Point pitch;        // of a grid
  Index phase_pitch;  // from one grid to the next
  Index pixels;       // in all

  static TileLayout dense(const Sweep& sweep) {
    const Index grid = volume(sweep.size, sweep.rank);
    return {dense_strides(sweep.size, sweep.rank), grid, grid * count_of(sweep.phases)};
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
  void scatter(Scatter<T> job, Index channel);
  void activate(T* tile, Index count) const;

  const Sweep& sweep_;
  const Layer& layer_;
  const TileLayout layout_;
  const MoveKernels<T>& move_;
  // A line is a row of a plane, or a pixel if the target is interleaved.
  std::vector<Index> tile_lines_, target_lines_, scaled_lines_;
  Box box_;
  Index line_length_ = 0, scale_ = 0;
};

}  // namespace convops::cpu
