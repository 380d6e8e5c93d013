#include "conv/weights/blocks.h"

#include <algorithm>

namespace convops::cpu {

double room_for_weights(const Layer& layer, double scratch, Index threads) {
  constexpr double kThreadBytes = 11 << 20;
  return std::max(kThreadBytes / item_size(layer.arithmetic) - scratch, 0.0) +
         6.0 * layer.weights() / threads;
}

Teams form_teams(const Layer& layer, const PackedLayout& layout, const Blocking& blocking,
                 const TeamCosts& costs, double scratch, double cycles) {
  const Index threads = threads_for(cycles), panels = layout.panels(layer);
  const Index room = room_for_weights(layer, scratch, threads);
  const Index fit = room / (blocking.groups * layout.panel_size(layer));
  const bool keeps = !layout.is_prepared(layer) && fit > 0;
  const bool has_boxes = box_count(layer, blocking.box) > 1;

  // Prepared weights need only be read.
  const double packing = costs.packing / (layout.is_prepared(layer) ? 3 : 1);
  // Teams would contend for the cache lines in which their channels meet.
  const Index pixel_bytes = layer.groups * layer.target_channels * item_size(layer.arithmetic);
  const bool shares_lines = layer.target.interleaved && pixel_bytes % kCacheLine != 0;
  const double sharing = shares_lines ? 200.0 * layer.product(&Axis::target) / (cycles + 1) : 0;
  // For teams that each take `share` panels.
  const auto cost = [&](Index share) {
    const Index teams = ceil_div(panels, share);
    const double uneven = std::max(1.0 * share * layout.width * teams / layer.target_channels, 1.0);
    return costs.reading * teams + packing * ceil_div(threads, teams * layer.groups) +
           (teams > 1 ? (uneven - 1) / 2 + sharing : 0);
  };
  const Index most =
      even_part(panels, lesser(blocking.targets / layout.width, keeps && has_boxes ? fit : panels));
  Index best = most;
  for (Index teams = 2; teams <= lesser(panels, threads); teams *= 2) {
    const Index share = ceil_div(panels, teams);
    if (share < best && cost(share) < cost(best)) best = share;
  }
  const Index block = Registers(layer.arithmetic).block;
  const bool light =
      best == most && layout.size(layer) <= lesser(room, (layer.groups > 1 ? 16 : 2) * block);
  return {best * layout.width,
          !keeps || best > fit ? Keep::nothing
          : light              ? Keep::everything
                               : Keep::its_channels,
          (keeps && has_boxes) || packing < costs.reading || best == panels,
          greater(1, threads / ceil_div(panels, best))};
}

}  // namespace convops::cpu
