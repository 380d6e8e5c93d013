// Lists the memory that a thread will touch next, for its kernels to fetch while they compute.
//
// Tiles are read and written in pieces too short for the hardware to follow, and each miss then
// costs as much as twenty multiply-adds of a vector.
#pragma once

#include <vector>

#include "conv/tiles/partition.h"
#include "core/scratch.h"
#include "kernels/lookahead.h"
#include "kernels/stencil.h"

namespace convops::cpu {

// The cache lines that hold these bytes.
Lookahead::Span lines_of(const void* first, Index bytes);

class Prefetcher {
 public:
  // It does nothing unless the operands have more than `fewest_bytes`, nor for a layer in words.
  Prefetcher(const Layer& layer, const Sweep& sweep,
             double fewest_bytes = tuning::prefetch::kFewestBytes);

  // Starts a new list, of these channels of a box's window and of its target.
  void aim(Index box, Range sources, Range targets);

  // Likewise, for the task after `index`, which this thread will most likely get.
  void aim_past(const Partition& partition, Index index);
  // In a weight gradient: for the box that follows `box` of that task.
  void aim_past(const Partition& partition, Index index, Index box);

  // Null when there is nothing to fetch.
  Lookahead* lookahead() { return ahead_.is_done() ? nullptr : &ahead_; }

  // Spreads the list over a stencil's work on one box.
  template <class... Types>
  void pace(Stencil<Types...>& stencil, Index channels, Index lanes) {
    stencil.ahead = lookahead();
    const Index blocks = volume(sweep_.size, sweep_.rank) * channels / lanes / kStencilOutputs;
    stencil.ahead_lines = ceil_div(lines_, greater(1, blocks * count_of(sweep_.phases)));
  }

 private:
  void aim(const Task& task, Index box);
  void add_box(const Tensor& tensor, const Box& box, Range channels);
  void add_window(const Box& box, Range channels);

  const Sweep& sweep_;
  const Layer& layer_;
  const bool is_active_;
  std::vector<Lookahead::Span> spans_;
  Index lines_ = 0;
  std::vector<Index> starts_;
  Lookahead ahead_;
};

}  // namespace convops::cpu
