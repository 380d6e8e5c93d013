#include "conv/packed_weights.h"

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
  const bool keeps = !layout.is_prepared(layer) && fit > 0 && box_count(layer, blocking.box) > 1;

  // For teams that each take `share` panels.
  const auto cost = [&](Index share) {
    const Index teams = ceil_div(panels, share);
    const double uneven = std::max(1.0 * share * layout.width * teams / layer.target_channels, 1.0);
    return costs.reading * teams + costs.packing * ceil_div(threads, teams * layer.groups) +
           (teams > 1 ? (uneven - 1) / 2 : 0);
  };
  const Index most =
      even_part(panels, lesser(blocking.targets / layout.width, keeps ? fit : panels));
  Index best = most;
  for (Index teams = 2; teams <= lesser(panels, threads); teams *= 2) {
    const Index share = ceil_div(panels, teams);
    if (share < best && cost(share) < cost(best)) best = share;
  }
  const Index block = Registers(layer.arithmetic).block;
  const bool light =
      best == most && layout.size(layer) <= lesser(room, (layer.groups > 1 ? 16 : 2) * block);
  return {best * layout.width,
          !keeps  ? Keep::nothing
          : light ? Keep::everything
                  : Keep::its_channels,
          keeps || costs.packing < costs.reading || (best == panels && costs.packing < 0.15)};
}

}  // namespace convops::cpu
