#include "conv/cost_model.h"

#include <algorithm>

#include "kernels/product.h"

namespace convops::cpu {
namespace {

// A core multiplies this many bytes in a cycle: one vector of AVX-512, or two narrower ones.
constexpr Index kBytesPerCycle = 64;

}  // namespace

CostModel::CostModel(const Layer& layer, const tuning::Costs& costs)
    : layer(layer),
      costs(costs),
      registers(layer.arithmetic),
      lanes(registers.lanes),
      size(step_counts(layer)),
      groups(layer.groups),
      sources(layer.source_channels),
      targets(layer.target_channels),
      taps(layer.taps()),
      phases(phase_count(layer)),
      steps(volume(size, layer.rank)),
      window(window_volume(layer, size)),
      weights(groups * sources * targets * taps),
      cycles_per_slot_(registers.lanes * item_size(layer.arithmetic) == kBytesPerCycle ? 1 : 0.5) {}

double CostModel::read_source(TileForm form, bool broadcasts) const {
  const Axis& axis = layer.axes[layer.inner()];
  const bool copies_whole_rows =
      (broadcasts || (form == pixels && groups * sources >= lanes)) && axis.stride <= axis.taps;
  if (broadcasts && copies_whole_rows && form == planes && layer.source.channel_stride == 1) {
    return window * groups * sources / lanes * costs.copy;
  }
  const Index stride = layer.transposed() || copies_whole_rows ? 1 : axis.stride;
  return move(layer.source, form, window, groups * sources, stride, tuning::kLongestGatherShuffle);
}

double CostModel::move_target(TileForm form) const {
  const Index stride = form == planes ? phase_count(layer, layer.inner()) : 1;
  return move(layer.target, form, steps * phases, groups * targets, stride,
              tuning::kLongestScatterShuffle);
}

double CostModel::move(const Tensor& tensor, TileForm form, double positions, double channels,
                       Index stride, double longest_shuffle) const {
  const bool changes_order = (form == planes) == tensor.interleaved;
  const double transposing = changes_order ? positions * vectors(channels) * costs.transpose : 0;
  if (tensor.interleaved) return positions * vectors(channels) * costs.copy + transposing;
  const double row = size[layer.inner()];
  const double step = std::max(std::abs(1.0 * tensor.strides[layer.inner()] * stride), 1.0);
  // A shuffle reads `step` vectors and writes one.
  const double vector =
      step > longest_shuffle ? costs.element * lanes : costs.copy * (1 + step) / 2;
  return positions / row * channels * (vectors(row) * vector + costs.line) + transposing;
}

double CostModel::outer(const Outer& product) const {
  const auto [rows, width, panel, depth, run, load] = product;
  const double height = rows / std::ceil(rows / registers.tile_rows[static_cast<int>(panel)]);
  // A step of a register tile waits for its multiply-adds, its loads, or the step before it.
  const double step =
      std::max({height * panel, height + panel * load, tuning::kMultiplyLatency / cycles(1)});
  const double tile =
      depth * step + depth / run * (costs.store * height * panel + costs.tile / cycles(1));
  return costs.multiply * rows / height * width / panel * tile;
}

double CostModel::inner(const Inner& product) const {
  const auto [rows, columns, depth, run, load, row_load] = product;
  const double height = rows / std::ceil(rows / registers.inner_rows);
  const double step = std::max(kInnerColumns * costs.inner_multiply * height,
                               height * row_load + kInnerColumns * load);
  return rows / height * std::ceil(columns / kInnerColumns) * depth *
         (step + (costs.reduce * height + costs.tile) / run);
}

}  // namespace convops::cpu
