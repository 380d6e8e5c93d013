#include "conv/weights/split.h"

#include <algorithm>

#include "core/scratch.h"
#include "core/threads.h"

namespace convops::cpu {
namespace {

using namespace tuning::packing;

// The share of the work that threads lose by contending for the cache lines in which their channels
// meet.
double false_sharing(const Layer& layer, double cycles) {
  const Index pixel_bytes = layer.groups * layer.target_channels * item_size(layer.arithmetic);
  const bool shares_lines = layer.target.interleaved && pixel_bytes % kCacheLine != 0;
  return shares_lines ? kFalseSharing * layer.product(&Axis::target) / (cycles + 1) : 0;
}

// The panels of a task, up to `most`, at which the least work is repeated.
Index cheapest_panels(const Layer& layer, const PackedLayout& layout, const SplitCosts& costs,
                      Index most, double cycles) {
  const Index threads = threads_for(cycles), all = layout.panels(layer);
  const auto cost = [&](Index panels) {
    const Index slices = ceil_div(all, panels);
    const double rounded_up =
        std::max(1.0 * panels * layout.width * slices / layer.target_channels, 1.0);
    return costs.reading * slices + costs.packing * ceil_div(threads, slices * layer.groups) +
           (slices > 1 ? (rounded_up - 1) / 2 + false_sharing(layer, cycles) : 0);
  };
  Index best = most;
  for (Index slices = 2; slices <= lesser(all, threads); slices *= 2) {
    const Index panels = ceil_div(all, slices);
    if (panels < best && cost(panels) < cost(best)) best = panels;
  }
  return best;
}

bool are_light(const Layer& layer, const PackedLayout& layout, Index room) {
  const Index blocks = layer.groups > 1 ? kLightBlocksWithGroups : kLightBlocks;
  return layout.size(layer) <= lesser(room, blocks * Registers(layer.arithmetic).block);
}

}  // namespace

double room_for_weights(const Layer& layer, double scratch, Index threads) {
  return std::max(kThreadBytes / item_size(layer.arithmetic) - scratch, 0.0) +
         kThreadCopies * layer.weights() / threads;
}

ChannelSplit split_channels(const Layer& layer, const PackedLayout& layout,
                            const Blocking& blocking, const SplitCosts& given, double scratch,
                            double cycles) {
  SplitCosts costs = given;
  if (layout.is_shared(layer)) costs.packing /= kReadsPerPacking;

  const Index threads = threads_for(cycles), all = layout.panels(layer);
  const Index room = room_for_weights(layer, scratch, threads);
  const Index panels_that_fit = room / (blocking.groups * layout.panel_size(layer));
  const bool can_retain = !layout.is_shared(layer) && panels_that_fit > 0;
  const bool reuses_blocks = can_retain && box_count(layer, blocking.box) > 1;

  const Index most = even_part(
      all, lesser(blocking.targets / layout.width, reuses_blocks ? panels_that_fit : all));
  const Index panels = cheapest_panels(layer, layout, costs, most, cycles);

  Retention retention = Retention::none;
  if (can_retain && panels <= panels_that_fit) {
    retention = panels == most && are_light(layer, layout, room) ? Retention::all_channels
                                                                 : Retention::task_channels;
  }
  return {.targets = panels * layout.width,
          .retention = retention,
          .threads = greater(1, threads / ceil_div(all, panels)),
          .prefers_small_boxes = reuses_blocks || costs.packing < costs.reading || panels == all};
}

}  // namespace convops::cpu
