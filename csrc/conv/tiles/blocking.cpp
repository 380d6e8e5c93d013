#include "conv/tiles/blocking.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/isa.h"
#include "core/threads.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

using namespace tuning::threads;

// Makes `size` the next smaller even share of `total`, if there is one.
bool shrink(Index& size, Index total, Index unit) {
  const Index units = ceil_div(size, unit);
  if (units <= 1) return false;
  const Index fewer = lesser(units - 1, units * kChannelCutNumerator / kChannelCutDenominator);
  size = even_part(ceil_div(total, unit), fewer) * unit;
  return true;
}

// Makes `box` the next smaller one, if there is one.
bool shrink(Point& box, const Layer& layer, const Granularity& granularity) {
  const Index before = volume(box, layer.rank);
  if (before < granularity.steps * kSmallestBox) return false;
  BoxLimits limits = granularity.box;
  limits.steps = kBoxCut * before;
  const Point smaller = choose_box(layer, limits), steps = step_counts(layer);
  for (int a = 0; a < layer.rank; ++a) {
    const Index threshold = granularity.thresholds[a];
    if (steps[a] >= threshold && (smaller[a] < threshold) != (box[a] < threshold)) return false;
  }
  box = smaller;
  return volume(box, layer.rank) < before;
}

struct Load {
  Index tasks;
  double largest;       // the share of the work that a task has, at most
  double overhead = 0;  // of tasks so small
};

// With the boxes and the source channels left whole.
Load channel_load(const Layer& layer, const Blocking& blocking) {
  const double groups = lesser(blocking.groups, layer.groups);
  return {.tasks = ceil_div(layer.groups, blocking.groups) *
                   ceil_div(layer.target_channels, blocking.targets),
          .largest = groups / layer.groups * lesser(blocking.targets, layer.target_channels) /
                     layer.target_channels};
}

// When the last thread finishes, as a share of the time that one would take.
double finishing_time(const Load& load, Index threads) {
  const double in_turns = ceil_div(load.tasks, threads) * load.largest;
  if (load.tasks < kManyTasks * threads) return in_turns;
  return std::min(in_turns, 1.0 / threads + load.largest / 2);
}

// Cuts until the threads would finish together, and returns the best blocking on the way.
template <class Measure, class Cut>
Blocking balance(Blocking blocking, double cycles, const Measure& measure, const Cut& cut) {
  const Index threads = threads_for(cycles);
  Blocking best = blocking;
  double least = std::numeric_limits<double>::infinity();
  double penalty = 1;
  while (threads > 1 && penalty < least * threads) {
    const Load load = measure(blocking);
    const double time = finishing_time(load, threads), cost = time * penalty * (1 + load.overhead);
    if (cost < least) least = cost, best = blocking;
    if (time * threads < kBalanced || !cut(blocking)) break;
    penalty *= kCutPenalty;
  }
  return best;
}

}  // namespace

Registers::Registers(DType arithmetic) : block(tuning::kBlockBytes / item_size(arithmetic)) {
  const auto read = [&]<class Types>(Types) {
    const auto& table = product_kernels<Types>();
    lanes = table.lanes;
    panel = table.lanes * table.panel_vectors;
    tile_rows = table.tile_rows;
    inner_rows = table.inner_rows;
  };
  // Both kinds of word have the same tiles.
  arithmetic == DType::i32 ? read(WordArithmetic<Pair>{}) : with_types(arithmetic, read);
}

Index Registers::panel_for(Index columns, Index rows) const {
  Index widest = kMaxPanelVectors;
  while (widest * lanes > panel && tile_rows[widest] < rows) --widest;
  const Index vectors = ceil_div(columns, lanes), width = even_part(vectors, widest);
  // Threads share an even number of whole panels best, and a tile of as many sums is as fast.
  for (const Index other : {width, width - 1, width + 1}) {
    if (other == 0 || other > kMaxPanelVectors || vectors % (2 * other) != 0) continue;
    if (other * tile_rows[other] >= width * tile_rows[width]) return other * lanes;
  }
  return width * lanes;
}

Blocking cut_for_threads(const Layer& layer, const Blocking& blocking,
                         const Granularity& granularity, double cycles) {
  const Point steps = step_counts(layer);
  const auto measure = [&](const Blocking& b) {
    Load load = channel_load(layer, b);
    load.tasks *= box_count(layer, b.box);
    for (int a = 0; a < layer.rank; ++a)
      load.largest *= 1.0 * lesser(b.box[a], steps[a]) / steps[a];
    load.overhead = kBoxOverhead * granularity.steps / volume(b.box, layer.rank);
    return load;
  };
  return balance(blocking, cycles, measure, [&](Blocking& b) {
    if (shrink(b.groups, layer.groups, granularity.groups)) return true;
    const bool box_first =
        volume(b.box, layer.rank) / granularity.steps > 1.0 * b.targets / granularity.targets;
    return (box_first && shrink(b.box, layer, granularity)) ||
           (b.groups == 1 && shrink(b.targets, layer.target_channels, granularity.targets)) ||
           shrink(b.box, layer, granularity);
  });
}

Index choose_parts(const Layer& layer, Index boxes, double overhead) {
  using namespace tuning::parts;
  const double fit = kFreeParts + kSpareBytes / (layer.weights() * item_size(layer.arithmetic));
  const double affordable = std::max(kBudget / overhead, overhead < kSecondPartBudget ? 2.0 : 1.0);
  const double parts = std::min({affordable, kMostParts, fit, 1.0 * boxes});
  // A power of two divides evenly among the usual numbers of cores.
  return static_cast<Index>(std::bit_floor(static_cast<unsigned>(std::max(parts, 1.0))));
}

Blocking cut_channels_for_threads(const Layer& layer, const Blocking& blocking,
                                  const Granularity& granularity, double cycles, Index parts) {
  const auto measure = [&](const Blocking& b) {
    const Load channels = channel_load(layer, b);
    const double sources = 1.0 * lesser(b.sources, layer.source_channels) / layer.source_channels;
    return Load{.tasks = channels.tasks * ceil_div(layer.source_channels, b.sources) * parts,
                .largest = channels.largest * sources / parts};
  };
  return balance(blocking, cycles, measure, [&](Blocking& b) {
    if (b.groups > 1) return shrink(b.groups, layer.groups, granularity.groups);
    const auto cut_targets = [&] {
      return shrink(b.targets, layer.target_channels, granularity.targets);
    };
    return (b.targets >= b.sources && cut_targets()) ||
           shrink(b.sources, layer.source_channels, granularity.sources) || cut_targets();
  });
}

}  // namespace convops::cpu
