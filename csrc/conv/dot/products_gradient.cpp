// The weight gradient as dot products of planes: each of the target's with each of the source's,
// shifted by each tap. It fills its vectors however few the channels are.
#include <algorithm>

#include "conv/dot/dot.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/planar.h"
#include "conv/tiles/prefetcher.h"
#include "conv/weights/sums.h"
#include "core/isa.h"
#include "core/threads.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

using namespace tuning::dot_gradient;
using tuning::kChannelUnit;

Partition choose_partition(const Layer& layer, double cycles) {
  const Registers registers(layer.arithmetic);
  const Index sources = layer.source_channels, targets = layer.target_channels;
  const Index deepest = std::clamp<Index>(kMostColumns / layer.taps(), 1, kDeepest);
  Blocking blocking{.sources = even_part(sources, deepest),
                    .targets = even_part(targets, kMostTargets)};
  const bool takes_groups = blocking.sources == sources && blocking.targets == targets;
  const Index unit = takes_groups ? group_unit(layer) : 1;
  const double steps = std::min(kMostSteps, 1.0 * registers.block / (unit * blocking.targets));
  blocking.box = trimmed(
      layer, choose_box(layer, planar_limits(layer, registers, kWindowBlocks * registers.block,
                                             unit * blocking.sources, steps)));
  if (takes_groups) {
    const double held = window_volume(layer, blocking.box) * (sources + targets);
    blocking.groups = groups_in_l1(layer, registers, unit, held);
  }
  // The smallest task fills a register tile, and reads whole vectors of an interleaved operand.
  const Index fewest_planes = layer.taps() < kInnerColumns ? kInnerColumns : 1;
  const Granularity granularity{.groups = unit,
                                .sources = layer.source.interleaved ? kChannelUnit : fewest_planes,
                                .targets = layer.target.interleaved ? kChannelUnit : kTileRows};
  return partition_sums(layer, blocking, granularity, kPart, cycles);
}

template <class T>
class Worker {
 public:
  Worker(const Layer& layer, const Partition& partition, const WeightSums<T>& totals)
      : layer_(layer),
        partition_(partition),
        sweep_(partition.sweep),
        blocking_(partition.blocking),
        totals_(totals),
        kernels_(kernels<ProductKernels<T>>()),
        taps_(layer_.taps()),
        source_(layer, sweep_, Operand<T>::source, Operand<T>::planes,
                blocking_.groups * blocking_.sources, kernels_.lanes),
        target_(layer, sweep_, Operand<T>::target, Operand<T>::planes,
                blocking_.groups * blocking_.targets, kernels_.lanes),
        target_rows_(multiples(blocking_.targets, target_.pitch())),
        source_rows_(blocking_.sources * taps_),
        prefetcher_(layer, sweep_) {
    for (Index c = 0; c < blocking_.sources; ++c) {
      for (const Sweep::Tap& tap : sweep_.taps) {
        source_rows_[c * taps_ + tap.index] = c * source_.pitch() + tap.pixel;
      }
    }
  }

  void run(Index index) {
    const Task task = partition_.tasks[index];
    const Range boxes = partition_.boxes_of(task);
    const Index sources = layer_.source_channels, targets = layer_.target_channels;

    T* sums = totals_.part(task.part) +
              totals_.offset(task.groups.begin, task.sources.begin, task.targets.begin);
    for (Index i = boxes.begin; i < boxes.end(); ++i) {
      check_interrupt();
      const Box box = sweep_.box(i);
      const Tile<T> x = source_.fetch(box, span_of(task.groups, task.sources, sources));
      const Tile<T> gy = target_.fetch(box, span_of(task.groups, task.targets, targets));
      prefetcher_.aim_past(partition_, index, i);
      segments_.clear();
      for_each_line(sweep_, box, box, [&](Index source, Index target, Index length) {
        segments_.push_back({.a = target, .b = source, .depth = length});
      });
      kernels_.inner({.a = gy.data,
                      .a_rows = target_rows_.data(),
                      .rows = task.targets.count,
                      .b = x.data,
                      .b_rows = source_rows_.data(),
                      .columns = task.sources.count * taps_,
                      .segments = segments_.data(),
                      .segment_count = count_of(segments_),
                      .c = sums,
                      .c_pitch = sources * taps_,
                      .add = i > boxes.begin,
                      .batch = {.count = task.groups.count,
                                .a = targets * gy.channel_pitch,
                                .b = sources * x.channel_pitch,
                                .c = targets * sources * taps_},
                      .ahead = prefetcher_.lookahead()});
    }
  }

 private:
  const Layer& layer_;
  const Partition& partition_;
  const Sweep& sweep_;
  const Blocking& blocking_;
  const WeightSums<T>& totals_;
  const ProductKernels<T>& kernels_;
  const Index taps_;
  Operand<T> source_, target_;
  std::vector<Index> target_rows_, source_rows_;
  Prefetcher prefetcher_;
  std::vector<Segment> segments_;
};

template <class T>
struct DotGradient final : Schedule {
  DotGradient(const Layer& layer, double cycles) : partition(choose_partition(layer, cycles)) {}

  void run(const Layer& layer) const override {
    const WeightSums<T> totals(layer, partition.tasks.parts());
    run_tasks<Worker<T>>(partition, layer, partition, totals);
    totals.add_up();
  }

  const Partition partition;
};

}  // namespace

double estimate_dot_gradient(const CostModel& m) {
  const double row = m.taps == 1 ? m.steps : m.size[m.layer.inner()];
  const double depth = m.steps / row * (m.vectors(row) + m.costs.ragged_row);
  const double products = m.inner({.rows = m.targets,
                                   .columns = m.sources * m.taps,
                                   .depth = depth,
                                   .run = std::min(depth, kEstimatedDepth),
                                   .load = m.taps > 1 ? m.costs.unaligned_load : 1});
  return m.groups * products +
         m.read_source(CostModel::planes) * std::ceil(m.targets / kMostTargets) +
         m.move_target(CostModel::planes) + m.costs.layer;
}

SchedulePtr schedule_dot_gradient(const Layer& layer, double cycles) {
  return make_float_schedule<DotGradient>(layer, cycles);
}

}  // namespace convops::cpu
