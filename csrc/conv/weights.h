// Packs weights for the kernels that take them as vectors.
#pragma once

#include <vector>

#include "conv/grid.h"
#include "core/scratch.h"
#include "core/threads.h"
#include "kernels/move.h"

namespace convops::cpu {

// Makes panels laid out as [tap][source channel][target channel], with zeros up to whole vectors.
// The filter must be of the arithmetic type.
template <class T>
class PanelPacker {
 public:
  // `order` lists taps by their index in a C-order filter. Those that it leaves out come last.
  PanelPacker(const Layer& layer, const std::vector<Index>& order);

  void pack(Index group, Range sources, Range targets, T* panel, Index pitch);

 private:
  const Layer& layer_;
  const MoveKernels<T>& move_;
  std::vector<Index> places_, offsets_;  // of each tap, in the panel and in the filter
  bool taps_are_dense_ = true;
  std::vector<Index> rows_;
  Range rows_are_for_ = {0, 0};  // a pitch and a depth
};

// Packed weights come in blocks, each of one group, `depth` source channels and a panel of `width`
// target channels, with `points` vectors for each pair where the filter has its taps.
struct PackedLayout {
  Index points, depth, width;

  Index panel_size(const Layer& layer) const { return layer.source_channels * points * width; }
  Index group_size(const Layer& layer) const {
    return ceil_div(layer.target_channels, width) * panel_size(layer);
  }
  Index offset(const Layer& layer, Index group, Index source, Index target) const {
    return group * group_size(layer) + target / width * panel_size(layer) + source * points * width;
  }
  // Whether all blocks at once are within the bound on a call's memory.
  bool fits(const Layer& layer) const {
    const double spare = (4 << 20) / item_size(layer.arithmetic);
    return 1.0 * layer.groups * group_size(layer) <= 6.5 * layer.weights() + spare;
  }
};

// All the blocks, for all threads to read: made on each call, or once if the layer keeps them.
template <class T>
class SharedWeights {
 public:
  // Each thread calls `make_packer()` for an object with PanelPacker's `pack`.
  template <class MakePacker>
  SharedWeights(const Layer& layer, const PackedLayout& layout, const MakePacker& make_packer)
      : scratch_(layer.prepared == nullptr ? layer.groups * layout.group_size(layer) : 0),
        data_(scratch_.data()) {
    if (layer.prepared == nullptr) {
      fill(layer, layout, make_packer);
      return;
    }
    const std::lock_guard lock(layer.prepared->filling);
    if (layer.prepared->packed == nullptr) {
      const Index bytes = layer.groups * layout.group_size(layer) * sizeof(T);
      std::shared_ptr<void> packed(allocate_block(bytes).data, std::free);
      data_ = static_cast<T*>(packed.get());
      fill(layer, layout, make_packer);
      layer.prepared->packed = std::move(packed);
    }
    data_ = static_cast<T*>(layer.prepared->packed.get());
  }

  const T* data() const { return data_; }

 private:
  template <class MakePacker>
  void fill(const Layer& layer, const PackedLayout& layout, const MakePacker& make_packer) {
    const Index panels = ceil_div(layer.target_channels, layout.width);
    const Index chunks = ceil_div(layer.source_channels, layout.depth);
    const double cycles = 0.4 * layer.groups * layout.group_size(layer);
    parallel_workers(layer.groups * panels * chunks, cycles, [&](TaskQueue& queue) {
      auto packer = make_packer();
      for (Index task = 0; queue.next(task);) {
        const Index group = task / chunks / panels;
        const Range sources = Range::part(task % chunks, layout.depth, layer.source_channels);
        const Range targets =
            Range::part(task / chunks % panels, layout.width, layer.target_channels);
        T* block = data_ + layout.offset(layer, group, sources.begin, targets.begin);
        packer.pack(group, sources, targets, block, layout.width);
      }
    });
  }

  Scratch<T> scratch_;
  T* data_;
};

}  // namespace convops::cpu
