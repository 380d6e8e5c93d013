#include "conv/winograd/blocking.h"

#include <algorithm>

namespace convops::cpu {
namespace {

using namespace tuning::winograd;
using tuning::kChannelUnit;

Index groups_at_once(const Layer& layer) {
  const Index widest = greater(layer.source_channels, layer.target_channels);
  return even_part(layer.groups, greater(1, kGroupChannels / widest));
}

// The transformed values that a task holds for each step of its box.
double points_per_step(const Layer& layer, const WinogradShape& shape, Index groups, Index sources,
                       Index targets) {
  const double channels = round_up(groups * sources, kChannelUnit) + groups * targets;
  return shape.products / step_count(layer) * channels;
}

// For boxes of between `fewest` and `most` tiles, as far as their points fit.
BoxLimits box_limits(const Layer& layer, const WinogradShape& shape, const Registers& registers,
                     double per_step, double fewest, double most) {
  const double tile = volume(shape.tile, layer.rank);
  const double tiles = std::clamp(kPointBlocks * registers.block / (per_step * tile), fewest, most);
  return {.steps = std::min(tiles * tile, kMostPointBlocks * registers.block / per_step),
          .window = kWindowBlocks * registers.block,
          .aspect = kAspect,
          .granule = shape.granule};
}

// Sums are short enough to keep their error down, and a block of weights bounded.
PackedLayout choose_layout(const Layer& layer, const WinogradShape& shape,
                           const Registers& registers) {
  const Index width = registers.panel_for(layer.target_channels);
  const Index accurate =
      std::clamp<Index>(shape.longest_sum() / shape.pieces_per_sum(), kShortestSum, kLongestSum);
  const Index deepest =
      std::clamp(kWeightBlocks * registers.block / (shape.points * width), kShallowest, accurate);
  const Index depth = even_part(layer.source_channels, deepest);
  // A transform writes all the points at once, and a power of two between them would put them in
  // the same few cache sets. So each point ends in a gap, of whole lines: one element for each row.
  // Constant weights are written once and read from memory, where gaps would only slow them.
  const bool has_gaps = layer.constant == nullptr && depth % kChannelUnit == 0 &&
                        layer.source_channels % kChannelUnit == 0;
  return {.points = shape.points, .depth = depth, .width = width, .pitch = width + has_gaps};
}

}  // namespace

WinogradBlocking::WinogradBlocking(const Layer& layer, const WinogradShape& shape,
                                   const Registers& registers)
    : packed(choose_layout(layer, shape, registers)) {
  const Index sources = layer.source_channels, width = packed.width;
  blocking = {.groups = width >= layer.target_channels ? groups_at_once(layer) : 1,
              .sources = sources,
              .targets = round_up(layer.target_channels, width)};

  const double per_step = points_per_step(layer, shape, blocking.groups, sources, width);
  const double weights = 1.0 * shape.points * blocking.groups * sources * blocking.targets;
  const bool is_heavy = weights > kHeavyBlocks * registers.block;
  limits = box_limits(layer, shape, registers, per_step,
                      is_heavy ? kFewestTilesIfHeavy : kFewestTiles, kMostTiles);
  if (is_heavy && shape.main_tiles <= kSingleBoxTiles) {
    limits.steps = kMostPointBlocks * registers.block / per_step;
  }
  blocking.box = choose_box(layer, limits);
  boxes = box_count(layer, blocking.box);

  // The tile of results has a copy while it is repaired.
  const double results = 2.0 * phase_count(layer) * blocking.groups * width;
  scratch = volume(blocking.box, layer.rank) * (per_step + results) +
            kStripChannels * window_volume(layer, blocking.box) +
            1.0 * lesser(packed.depth, kPackedChannels) * layer.taps() * width;
}

WinogradGradientBlocking::WinogradGradientBlocking(const Layer& layer, const WinogradShape& shape,
                                                   const Registers& registers) {
  const Index sources = layer.source_channels, targets = layer.target_channels;
  const Index width = registers.panel_for(targets);
  const Index pairs = kSumBlocks * registers.block / shape.points;
  const Index widest = std::clamp(pairs / lesser(sources, kSquareSide), width, kLongestSide);
  blocking.targets = even_part(ceil_div(targets, width), widest / width) * width;
  const Index units =
      std::clamp<Index>(pairs / blocking.targets / kChannelUnit, 1, kLongestSide / kChannelUnit);
  blocking.sources =
      lesser(sources, even_part(ceil_div(sources, kChannelUnit), units) * kChannelUnit);
  if (blocking.sources == sources && width >= targets) blocking.groups = groups_at_once(layer);

  const double per_step =
      points_per_step(layer, shape, blocking.groups, blocking.sources, blocking.targets);
  blocking.box = choose_box(layer, box_limits(layer, shape, registers, per_step,
                                              kFewestGradientTiles, kMostGradientTiles));
  boxes = box_count(layer, blocking.box);

  // Each operand has a strip of channels.
  scratch = volume(blocking.box, layer.rank) * per_step +
            2 * kStripChannels * window_volume(layer, blocking.box) +
            1.0 * shape.points * blocking.groups * blocking.sources * blocking.targets;
}

}  // namespace convops::cpu
