#include "conv/tiles/blocking.h"

#include <algorithm>

#include "core/isa.h"
#include "core/threads.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

// Makes `size` the next smaller even share of `total`, if there is one.
bool shrink(Index& size, Index total, Index unit) {
  const Index units = ceil_div(size, unit);
  if (units <= 1) return false;
  size = even_part(ceil_div(total, unit), lesser(units - 1, units * 4 / 5)) * unit;
  return true;
}

double channel_share(const Layer& layer, const Blocking& blocking) {
  const double groups = lesser(blocking.groups, layer.groups);
  return groups / layer.groups * lesser(blocking.targets, layer.target_channels) /
         layer.target_channels;
}

struct Measure {
  Index tasks;
  double largest;   // the share of the work that a task has, at most
  double overhead;  // of tasks so small
};

// Cuts until the threads would finish together.
template <class Measurer, class Cut>
Blocking balance(Blocking blocking, double cycles, const Measurer& measure, const Cut& cut) {
  const Index threads = threads_for(cycles);
  Blocking best = blocking;
  // Each cut repeats a little work, and must gain more than that.
  double least = 1e9, penalty = 1;
  while (threads > 1 && penalty < least * threads) {
    const auto [tasks, largest, overhead] = measure(blocking);
    // Many tasks even out, since the idle threads take over what is left.
    double time = ceil_div(tasks, threads) * largest;
    if (tasks >= 4 * threads) time = std::min(time, 1.0 / threads + largest / 2);
    if (const double cost = time * penalty * (1 + overhead); cost < least)
      least = cost, best = blocking;
    if (time * threads < 1.08 || !cut(blocking)) break;
    penalty *= 1.02;
  }
  return best;
}

}  // namespace

Registers::Registers(DType arithmetic) : block(kBlockBytes / item_size(arithmetic)) {
  with_arithmetic(arithmetic, [&]<class T>(T) {
    const auto& table = kernels<ProductKernels<T>>();
    lanes = table.lanes;
    panel = table.lanes * table.panel_vectors;
    tile_rows = table.tile_rows;
  });
}

Index Registers::panel_for(Index columns, Index rows) const {
  Index widest = kMaxPanelVectors;
  while (widest * lanes > panel && tile_rows[widest] < rows) --widest;
  return even_part(ceil_div(columns, lanes), widest) * lanes;
}

Blocking share_out(const Layer& layer, Blocking blocking, const Grain& grain, double cycles) {
  const Point steps = step_counts(layer);
  const auto measure = [&](const Blocking& b) {
    double share = channel_share(layer, b);
    for (int a = 0; a < layer.rank; ++a) share *= 1.0 * lesser(b.box[a], steps[a]) / steps[a];
    return Measure{Tasks(layer, b, box_count(layer, b.box)).count(), share,
                   0.15 * grain.steps / volume(b.box, layer.rank)};
  };
  const auto cut_box = [&](Blocking& b) {
    const Index before = volume(b.box, layer.rank);
    if (before < grain.steps / 4) return false;
    BoxLimits limits = grain.box;
    limits.steps = 0.9 * before;
    const Point box = choose_box(layer, limits);
    for (int a = 0; a < layer.rank; ++a) {
      const Index threshold = grain.thresholds[a];
      if (steps[a] >= threshold && (box[a] < threshold) != (b.box[a] < threshold)) return false;
    }
    b.box = box;
    return volume(b.box, layer.rank) < before;
  };
  return balance(blocking, cycles, measure, [&](Blocking& b) {
    if (shrink(b.groups, layer.groups, grain.groups)) return true;
    const bool box_first =
        volume(b.box, layer.rank) / grain.steps > 1.0 * b.targets / grain.targets;
    return (box_first && cut_box(b)) ||
           (b.groups == 1 && shrink(b.targets, layer.target_channels, grain.targets)) || cut_box(b);
  });
}

Blocking share_out(const Layer& layer, Blocking blocking, const Grain& grain, double cycles,
                   Index parts) {
  const auto measure = [&](const Blocking& b) {
    const double sources = 1.0 * lesser(b.sources, layer.source_channels) / layer.source_channels;
    return Measure{Tasks(layer, b, parts).count(), channel_share(layer, b) * sources / parts, 0};
  };
  return balance(blocking, cycles, measure, [&](Blocking& b) {
    if (b.groups > 1) return shrink(b.groups, layer.groups, grain.groups);
    const auto cut_targets = [&] {
      return shrink(b.targets, layer.target_channels, grain.targets);
    };
    return (b.targets >= b.sources && cut_targets()) ||
           shrink(b.sources, layer.source_channels, grain.sources) || cut_targets();
  });
}

Tasks::Tasks(const Layer& layer, const Blocking& blocking, Index pieces, bool by_channels)
    : layer_(layer),
      by_channels_(by_channels),
      pieces_(pieces),
      groups_(blocking.groups),
      sources_(layer.pass == Pass::backward_weight ? blocking.sources : layer.source_channels),
      targets_(blocking.targets),
      group_parts_(ceil_div(layer.groups, groups_)),
      source_parts_(ceil_div(layer.source_channels, sources_)),
      target_parts_(ceil_div(layer.target_channels, targets_)),
      count_(pieces * group_parts_ * source_parts_ * target_parts_) {}

Task Tasks::operator[](Index index) const {
  const auto take = [&](Index parts, Index size, Index total) {
    const Range range = Range::part(index % parts, size, total);
    index /= parts;
    return range;
  };
  const Index piece = by_channels_ ? take(pieces_, 1, pieces_).begin : 0;
  const Range sources = take(source_parts_, sources_, layer_.source_channels);
  const Range targets = take(target_parts_, targets_, layer_.target_channels);
  const Range groups = take(group_parts_, groups_, layer_.groups);
  return {by_channels_ ? piece : index, groups, sources, targets};
}

}  // namespace convops::cpu
