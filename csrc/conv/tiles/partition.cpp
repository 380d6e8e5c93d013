#include "conv/tiles/partition.h"

#include <utility>

namespace convops::cpu {

Tasks::Tasks(const Layer& layer, const Blocking& blocking, Index parts, Neighbours neighbours)
    : neighbours_(neighbours),
      parts_(parts),
      groups_(layer.groups, blocking.groups),
      sources_(layer.source_channels,
               layer.is_weight_gradient() ? blocking.sources : layer.source_channels),
      targets_(layer.target_channels, blocking.targets),
      count_(parts * groups_.count * sources_.count * targets_.count) {}

Task Tasks::operator[](Index index) const {
  // The index is a number whose digits count blocks. This takes off its lowest digit.
  const auto take = [&](Index count) {
    return count == 1 ? 0 : std::exchange(index, index / count) % count;
  };
  const auto take_block = [&](const Blocks& blocks) {
    return Range::part(take(blocks.count), blocks.size, blocks.total);
  };
  Task task{};
  if (neighbours_ == share_channels) task.part = take(parts_);
  task.sources = take_block(sources_);
  task.targets = take_block(targets_);
  task.groups = take_block(groups_);
  if (neighbours_ == share_boxes) task.part = index;
  return task;
}

Partition partition_boxes(const Layer& layer, const Blocking& blocking, double cycles,
                          Sweep::Strides strides, Tasks::Neighbours neighbours) {
  return {.blocking = blocking,
          .sweep = Sweep(layer, blocking.box, strides),
          .tasks = Tasks(layer, blocking, box_count(layer, blocking.box), neighbours),
          .cycles = cycles};
}

Partition partition_sums(const Layer& layer, const Blocking& blocking,
                         const Granularity& granularity, const tuning::PartCost& part_cost,
                         double cycles, Sweep::Strides strides) {
  const double overhead = (part_cost.per_weight * layer.weights() + part_cost.fixed) / cycles;
  const Index parts = choose_parts(layer, box_count(layer, blocking.box), overhead);
  const Blocking cut = cut_channels_for_threads(layer, blocking, granularity, cycles, parts);
  return {.blocking = cut,
          .sweep = Sweep(layer, blocking.box, strides),
          .tasks = Tasks(layer, cut, parts),
          .cycles = cycles};
}

}  // namespace convops::cpu
