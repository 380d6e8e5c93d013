// How a layer is cut into tasks: first to fit the caches, then to keep the threads busy.
#pragma once

#include <algorithm>

#include "conv/tiles/sweep.h"

namespace convops::cpu {

// What one operand of a task may take. Two or three of these fit the L2 of any recent core.
constexpr Index kBlockBytes = 256 << 10;

// The vector path, as far as sizing a task needs it.
struct Registers {
  explicit Registers(DType arithmetic);

  // The width of the panels into which so many columns are best cut. With few rows, wider ones fill
  // the registers.
  Index panel_for(Index columns, Index rows = INT64_MAX) const;

  Index lanes = 0, panel = 0;  // the elements of a vector, and of a row of the best register tile
  const int* tile_rows = nullptr;
  Index block = 0;  // kBlockBytes, in elements
};

// How many steps, of so many products each, make a matrix product's set-up negligible.
inline double steps_for_a_task(double products) {
  return std::clamp(2e6 / products, 256.0, 1024.0);
}

// The most that a task takes at a time. With several groups, it has all the channels of each.
struct Blocking {
  Point box = {};
  Index groups = 1, sources = 1, targets = 1;
};

// The units in which work may be cut for more threads.
struct Grain {
  Index groups = 1, sources = 1, targets = 1;
  double steps = 1;  // that make a box as efficient as one unit of targets is
  BoxLimits box = {};
  Point thresholds = {};  // lengths at which the order of the sums changes, so no cut may cross one
};

// For forward passes. No sum is cut, so the bits stay the same.
Blocking share_out(const Layer& layer, Blocking blocking, const Grain& grain, double cycles);
// For weight gradients, whose boxes are in `parts` already, and stay as they are.
Blocking share_out(const Layer& layer, Blocking blocking, const Grain& grain, double cycles,
                   Index parts);

struct Task {
  Index piece;  // a box, or in a weight gradient a part
  Range groups, sources, targets;
};

// A forward task has all the source channels, and takes `blocking.sources` of them at a time.
class Tasks {
 public:
  // Neighbouring tasks run on one thread. They have the same piece, or `by_channels` the same
  // channels.
  Tasks(const Layer& layer, const Blocking& blocking, Index pieces, bool by_channels = false);

  Index count() const { return count_; }
  Task operator[](Index index) const;
  // Those of a weight gradient's task.
  Range boxes(const Task& task, const Sweep& sweep) const {
    return part_of(task.piece, pieces_, sweep.boxes);
  }

 private:
  const Layer& layer_;
  const bool by_channels_;
  const Index pieces_, groups_, sources_, targets_;
  const Index group_parts_, source_parts_, target_parts_, count_;
};

// The channels of an operand that a range within each of some groups comes to.
inline Range span_of(Range groups, Range within, Index group_channels) {
  return {groups.begin * group_channels + within.begin,
          (groups.count - 1) * group_channels + within.count};
}

}  // namespace convops::cpu
