// Packs the weights of narrow groups for the stencils across channels.
#pragma once

#include <algorithm>
#include <utility>

#include "conv/weights/packer.h"

namespace convops::cpu {

// The filter with the target channels of all its groups side by side, which is how it is packed.
inline Layer side_by_side(Layer layer) {
  layer.target_channels *= std::exchange(layer.groups, 1);
  layer.filter.target_stride = layer.filter.group_stride;
  return layer;
}

// Makes panels laid out as [turn][tap][source channel]. In each turn a source channel meets another
// target channel of its group, as kernels/stencil.h describes.
template <class T>
class TurnPacker {
 public:
  TurnPacker(const Layer& side_by_side, const Layer& layer)
      : layer_(layer), depthwise_(side_by_side) {
    fill_offsets(taps_, layer.lengths(&Axis::taps), layer.filter.strides, layer.rank);
  }

  void pack(Index group, Range turns, Range channels, T* panel, Index pitch, Index stride) {
    const Index width = layer_.source_channels;
    if (width == 1) return depthwise_.pack(group, turns, channels, panel, pitch, stride);
    const Filter& filter = layer_.filter;
    offsets_.resize(channels.count);
    const T* weights =
        static_cast<const T*>(filter.data) + channels.begin / width * filter.group_stride;
    for (Index turn = 0; turn < width; ++turn) {
      for (Index c = 0, start = 0; c < channels.count; c += width, start += filter.group_stride) {
        for (Index source = 0; source < width; ++source) {
          offsets_[c + source] = start + source * filter.source_stride +
                                 (source ^ gray_code(turn)) * filter.target_stride;
        }
      }
      for (const Index tap : taps_) {
        for (Index c = 0; c < channels.count; ++c) panel[c] = weights[offsets_[c] + tap];
        std::fill(panel + channels.count, panel + pitch, T{0});
        panel += pitch;
      }
    }
  }

 private:
  static Index gray_code(Index turn) { return turn ^ turn >> 1; }

  const Layer& layer_;
  PanelPacker<T> depthwise_;
  std::vector<Index> taps_, offsets_;  // in the filter: of each tap, and of each channel in a turn
};

}  // namespace convops::cpu
