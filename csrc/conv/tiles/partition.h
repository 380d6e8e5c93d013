// A layer cut into tasks, and the thread loop that runs them.
#pragma once

#include "conv/tiles/blocking.h"
#include "conv/tuning.h"
#include "core/threads.h"

namespace convops::cpu {

struct Task {
  Index part;  // of the boxes. Except in a weight gradient, each box is a part of its own.
  Range groups, sources, targets;
};

// A task of a weight gradient has one block of source channels. Any other has them all, and takes
// `blocking.sources` of them at a time.
class Tasks {
 public:
  // What neighbouring tasks, which mostly run on one thread, have in common.
  enum Neighbours { share_boxes, share_channels };

  Tasks(const Layer& layer, const Blocking& blocking, Index parts,
        Neighbours neighbours = share_boxes);

  Index count() const { return count_; }
  Index parts() const { return parts_; }
  Task operator[](Index index) const;

 private:
  // `total` channels or groups, in `count` blocks of `size`.
  struct Blocks {
    Blocks(Index total, Index size) : total(total), size(size), count(ceil_div(total, size)) {}
    Index total, size, count;
  };

  Neighbours neighbours_;
  Index parts_;
  Blocks groups_, sources_, targets_;
  Index count_;
};

struct Partition {
  Blocking blocking;
  Sweep sweep;
  Tasks tasks;
  double cycles;  // of all the tasks, on one core

  Range boxes_of(const Task& task) const { return part_of(task.part, tasks.parts(), sweep.boxes); }
};

// For a forward pass or an input gradient, whose blocking has been cut for the threads.
Partition partition_boxes(const Layer& layer, const Blocking& blocking, double cycles,
                          Sweep::Strides strides = Sweep::removed,
                          Tasks::Neighbours neighbours = Tasks::share_boxes);

// For a weight gradient. It cuts the boxes into parts, and then the channels for the threads.
Partition partition_sums(const Layer& layer, const Blocking& blocking,
                         const Granularity& granularity, const tuning::PartCost& part_cost,
                         double cycles, Sweep::Strides strides = Sweep::removed);

// Each thread makes a Worker(arguments...), which holds its scratch, and calls `run(index)` on it
// for the tasks that it claims. A worker can run any tasks in any order.
template <class Worker, class... Arguments>
void run_tasks(Index count, double cycles, const Arguments&... arguments) {
  parallel_workers(count, cycles, [&](TaskQueue& queue) {
    Worker worker(arguments...);
    for (Index index = 0; queue.next(index);) worker.run(index);
  });
}

template <class Worker, class... Arguments>
void run_tasks(const Partition& partition, const Arguments&... arguments) {
  run_tasks<Worker>(partition.tasks.count(), partition.cycles, arguments...);
}

}  // namespace convops::cpu
