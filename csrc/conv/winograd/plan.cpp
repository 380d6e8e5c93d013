#include "conv/winograd/plan.h"

#include <algorithm>

namespace convops::cpu {

WinogradPlan::WinogradPlan(const Layer& layer, const WinogradShape& shape,
                           const Registers& registers) {
  const Index sources = layer.source_channels, targets = layer.target_channels;
  const Index width = registers.panel_for(targets);
  blocking = {{}, 1, sources, round_up(targets, width)};
  if (width >= targets) {
    blocking.groups = even_part(layer.groups, greater(1, 64 / greater(sources, targets)));
  }
  // Sums are short enough to keep their error down, and a block of weights bounded.
  const Index deepest =
      std::clamp<Index>(10 * registers.block / (shape.points * width), 8,
                        std::clamp<Index>(shape.longest_sum() / shape.sharers(), 32, 128));
  packed = {shape.points, even_part(sources, deepest), width};

  // Each box reads all the weights, so the heavier they are, the more tiles a box should have.
  const double steps = step_count(layer), tile = volume(shape.tile, layer.rank);
  const double held = round_up(blocking.groups * sources, 16) + blocking.groups * width;
  const double per_step = shape.products / steps * held;
  const double weights = 1.0 * shape.points * blocking.groups * sources * blocking.targets;
  const double fewest = weights > 2 * registers.block ? 30 : 12;
  const double tiles = std::clamp(2 * registers.block / (per_step * tile), fewest, 96.0);

  const bool one_box = shape.main_tiles <= 40 && weights > 2 * registers.block;
  const double most_steps = 16.0 * registers.block / per_step;
  limits = {std::min(most_steps, one_box ? most_steps : tiles * tile), 0.25 * registers.block, 2,
            shape.granule};
  blocking.box = choose_box(layer, limits);
  boxes = box_count(layer, blocking.box);

  const double box = volume(blocking.box, layer.rank);
  scratch = box * (per_step + 2.0 * phase_count(layer) * blocking.groups * width) +
            32 * window_volume(layer, blocking.box) +
            1.0 * lesser(packed.depth, 64) * layer.taps() * width;
}

WinogradGradientPlan::WinogradGradientPlan(const Layer& layer, const WinogradShape& shape,
                                           const Registers& registers) {
  const Index sources = layer.source_channels, targets = layer.target_channels;
  const Index width = registers.panel_for(targets);
  // Each block of channels transforms both operands again, so blocks are large and nearly square.
  const Index pairs = 8 * registers.block / shape.points;
  const Index widest = std::clamp<Index>(pairs / lesser(sources, 128), width, 256);
  blocking.targets = even_part(ceil_div(targets, width), widest / width) * width;
  const Index deepest = std::clamp<Index>(pairs / blocking.targets / 16, 1, 16);
  blocking.sources = lesser(sources, even_part(ceil_div(sources, 16), deepest) * 16);
  if (blocking.sources == sources && width >= targets) {
    blocking.groups = even_part(layer.groups, greater(1, 64 / greater(sources, targets)));
  }
  const double steps = step_count(layer), tile = volume(shape.tile, layer.rank);
  const double held =
      round_up(blocking.groups * blocking.sources, 16) + blocking.groups * blocking.targets;
  const double per_step = shape.products / steps * held;
  const double tiles = std::clamp(2 * registers.block / (per_step * tile), 48.0, 128.0);
  blocking.box = choose_box(layer, {std::min(tiles * tile, 16.0 * registers.block / per_step),
                                    0.25 * registers.block, 2, shape.granule});
  boxes = box_count(layer, blocking.box);
  scratch = volume(blocking.box, layer.rank) * per_step + 64 * window_volume(layer, blocking.box) +
            1.0 * shape.points * blocking.groups * blocking.sources * blocking.targets;
}

}  // namespace convops::cpu
