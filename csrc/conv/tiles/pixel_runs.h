// Where the pixels of a tile lie in an operand: as lines, each made of the same runs.
#pragma once

#include <vector>

#include "conv/tiles/sweep.h"
#include "kernels/byte_gather.h"
#include "kernels/move.h"

namespace convops::cpu {

class PixelRuns {
 public:
  PixelRuns(const Layer& layer, const Tensor& tensor);

  // Chooses the pixels: the source's window for a box, or a box of the target, which reads as zero
  // where it overhangs.
  void aim_at_window(const Sweep& sweep, const Box& box);
  void aim_at_target(const Box& box);
  // Only the positions of the window that lie in `part` along one axis.
  void aim_at_window(const Sweep& sweep, const Box& box, int axis, Range part);

  // Where each pixel's first channel lies in the operand, or kZeros.
  const std::vector<Index>& pixel_offsets();

 protected:
  // Calls `body(offset or kZeros, run, pixel)` for each run of each line.
  template <class Body>
  void for_each_run(const Body& body) const {
    Index pixel = 0;
    for (const Index line : lines_) {
      for (const Run& run : runs_) {
        body(line == kZeros || run.offset == kZeros ? kZeros : line + run.offset, run, pixel);
        pixel += run.count;
      }
    }
  }

  const Layer& layer_;
  const Tensor& tensor_;
  ByteSource bytes_ = {};  // of an eight-bit layer
  std::vector<Index> lines_, positions_;
  std::vector<Run> runs_;
  Index line_length_ = 0, pixel_count_ = 0;
  bool flat_ = false;  // one run, and no padding

 private:
  void add_runs(const Axis& axis, Index length, const Stretch& stretch, Index stride);
  void finish_axis(int a);

  std::vector<Index> pixels_;
};

}  // namespace convops::cpu
