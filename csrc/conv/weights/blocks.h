// Where packed weights are kept.
//
// Each thread packs what it needs for itself. That repeats some work, but a shared copy would be
// rewritten on every call while other cores still held its lines, which costs far more. Only
// weights that are prepared once are shared.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "conv/tiles/blocking.h"
#include "core/scratch.h"
#include "core/threads.h"

namespace convops::cpu {

// Packed weights come in blocks, each of one group, `depth` source channels and a panel of `width`
// target channels, with `points` values for each pair where the filter has its taps.
struct PackedLayout {
  Index points, depth, width;

  Index block_size() const { return points * depth * width; }
  Index panel_size(const Layer& layer) const { return layer.source_channels * points * width; }
  Index panels(const Layer& layer) const { return ceil_div(layer.target_channels, width); }
  Index size(const Layer& layer) const { return layer.groups * panels(layer) * panel_size(layer); }

  // Whether the layer's own PreparedWeights hold all the blocks.
  bool is_prepared(const Layer& layer) const {
    const double spare = (4 << 20) / item_size(layer.arithmetic);
    return layer.prepared != nullptr && size(layer) <= 6.5 * layer.weights() + spare;
  }
};

// What a thread keeps from one task to the next.
enum class Keep { nothing, its_channels, everything };

struct Teams {
  Index targets;  // of a task
  Keep keep;
  // A task that gives up steps repeats no packing, or at least less than it would repeat otherwise.
  bool cuts_boxes;
  Index sharers;  // the threads of a team

  // With so few boxes no thread meets a block twice, and one buffer, which stays in L2, serves for
  // all.
  Keep keep_for(Index boxes) const { return boxes > sharers ? keep : Keep::nothing; }
};

// As shares of the whole work:
struct TeamCosts {
  double packing;  // all the weights
  double reading;  // all the source
};

// Threads that share target channels each pack their weights, and threads that do not each read the
// source. This weighs the two. A thread already has `scratch` elements.
Teams form_teams(const Layer& layer, const PackedLayout& layout, const Blocking& blocking,
                 const TeamCosts& costs, double scratch, double cycles);

// The elements of packed weights that each of so many threads may keep.
double room_for_weights(const Layer& layer, double scratch, Index threads);

// `make_packer()` gives an object with PanelPacker's `pack`.
template <class T, class MakePacker>
const T* prepared_weights(const Layer& layer, const PackedLayout& layout,
                          const MakePacker& make_packer) {
  if (!layout.is_prepared(layer)) return nullptr;
  const std::lock_guard lock(layer.prepared->filling);
  if (layer.prepared->packed == nullptr) {
    std::shared_ptr<void> packed(allocate_block(layout.size(layer) * sizeof(T)).data, std::free);
    const Index panels = layout.panels(layer);
    parallel_workers(layer.groups * panels, layout.size(layer), [&](TaskQueue& queue) {
      auto packer = make_packer();
      for (Index i = 0; queue.next(i);) {
        T* panel = static_cast<T*>(packed.get()) + i * layout.panel_size(layer);
        for_each_part({0, layer.source_channels}, layout.depth, [&](Range sources) {
          packer.pack(i / panels, sources,
                      Range::part(i % panels, layout.width, layer.target_channels),
                      panel + sources.begin * layout.points * layout.width, layout.width, 0);
        });
      }
    });
    layer.prepared->packed = std::move(packed);
  }
  return static_cast<const T*>(layer.prepared->packed.get());
}

// One thread's way to the blocks, which it packs as it first meets them.
template <class T, class Packer>
class PackedWeights {
 public:
  // Blocks of successive panels, or of successive groups of one panel each, are a stride apart.
  struct Blocks {
    const T* data;
    Index stride;
  };

  // `find` is asked for at most `most_blocks` at a time. The last arguments are the packer's.
  template <class... Arguments>
  PackedWeights(const Layer& layer, const PackedLayout& layout, const Blocking& blocking, Keep keep,
                Index most_blocks, const T* prepared, const Arguments&... arguments)
      : layer_(layer),
        layout_(layout),
        keep_(keep),
        prepared_(prepared),
        panels_(keep == Keep::everything ? layer.groups * layout.panels(layer)
                                         : blocking.groups * blocking.targets / layout.width),
        room_(prepared != nullptr     ? 0
              : keep == Keep::nothing ? most_blocks * layout.block_size()
                                      : panels_ * layout.panel_size(layer)) {
    if (prepared == nullptr) packer_.emplace(layer, arguments...);
  }

  void start(const Task& task) {
    const Index first =
        keep_ == Keep::everything ? 0 : panel_of(task.groups.begin, task.targets.begin);
    if (prepared_ == nullptr && keep_ != Keep::nothing && first != first_)
      depths_.assign(panels_, 0);
    first_ = first;
  }

  // Within a task, each panel's source channels must be asked for in order.
  Blocks find(Range groups, Range sources, Range targets) {
    Index panel = panel_of(groups.begin, targets.begin);
    const Index skip = sources.begin * layout_.points * layout_.width;
    const bool keeps = prepared_ != nullptr || keep_ != Keep::nothing;
    const Index stride = keeps ? layout_.panel_size(layer_) : layout_.block_size();
    if (prepared_ != nullptr) return {prepared_ + panel * stride + skip, stride};
    panel -= first_;
    T* const first = room_.data() + (keeps ? panel * stride + skip : 0);
    const Index panels = ceil_div(targets.count, layout_.width);
    for (Index g = 0; g < groups.count; ++g) {
      if (keeps) {
        Index* depths = &depths_[panel + g];
        if (*std::min_element(depths, depths + panels) >= sources.end()) continue;
        for (Index i = 0; i < panels; ++i) depths[i] = greater(depths[i], sources.end());
      }
      packer_->pack(groups.begin + g, sources, targets, first + g * stride, layout_.width, stride);
    }
    return {first, stride};
  }

 private:
  Index panel_of(Index group, Index target) const {
    return group * layout_.panels(layer_) + target / layout_.width;
  }

  const Layer& layer_;
  const PackedLayout layout_;
  const Keep keep_;
  const T* const prepared_;
  const Index panels_;  // that are kept
  const Scratch<T> room_;
  std::optional<Packer> packer_;
  std::vector<Index> depths_;  // to which each kept panel is packed
  Index first_ = -1;
};

}  // namespace convops::cpu
