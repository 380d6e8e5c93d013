// How a task gets its blocks of packed weights.
//
// Each thread packs what it needs for itself. That repeats some work, but a shared copy would be
// rewritten on every call while other cores still held its lines, which costs far more. Only
// constant weights, which are packed once, are shared.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "conv/tiles/blocking.h"
#include "conv/weights/key.h"
#include "conv/weights/layout.h"
#include "core/scratch.h"
#include "core/threads.h"

namespace convops::cpu {

// A schedule's hold on all the blocks of a layer, if they are shared.
template <class Weight>
class SharedBlocks {
 public:
  // `make_key()` names all but the layout. It is called only if the blocks are shared.
  template <class MakeKey>
  SharedBlocks(const Layer& layer, const PackedLayout& layout, const MakeKey& make_key)
      : layout_(layout) {
    if (!layout.is_shared(layer)) return;
    FormKey key = make_key();
    key.insert(key.end(), {layout.points, layout.depth, layout.width, layout.pitch});
    form_ = layer.constant->forms->form<Weight>(std::move(key), layout.size(layer));
  }

  // Null if they are not shared. The first call packs them, with a Packer(layer, arguments...) on
  // each thread.
  template <class Packer, class... Arguments>
  const Weight* get(const Layer& layer, const Arguments&... arguments) const {
    if (form_ == nullptr) return nullptr;
    return form_->values([&](Weight* packed) {
      const Index panels = layer.groups * layout_.panels(layer);
      parallel_workers(panels, layout_.size(layer), [&](TaskQueue& queue) {
        Packer packer(layer, arguments...);
        for (Index i = 0; queue.next(i);) {
          pack_panel(layer, packer, i, packed + i * layout_.panel_size(layer));
        }
      });
    });
  }

 private:
  template <class Packer>
  void pack_panel(const Layer& layer, Packer& packer, Index index, Weight* panel) const {
    const Index panels = layout_.panels(layer);
    const Range targets = Range::part(index % panels, layout_.width, layer.target_channels);
    for_each_part({0, layer.source_channels}, layout_.depth, [&](Range sources) {
      packer.pack(index / panels, sources, targets,
                  panel + sources.begin * layout_.points * layout_.pitch, layout_.pitch, 0);
    });
  }

  const PackedLayout layout_;
  std::shared_ptr<PackedWeights<Weight>> form_;
};

// What a thread's own blocks need room for.
struct BlockDemand {
  Retention retention;
  Index task_panels;  // of all the groups of a task
  Index at_once;      // the blocks that one call of `find` asks for
};

// One thread's way to the blocks: the shared ones, or its own, which it packs as it meets them.
template <class Weight, class Packer>
class WeightBlocks {
 public:
  // Blocks of successive panels, or of successive groups of one panel each, are a stride apart.
  struct Blocks {
    const Weight* data;
    Index stride;
  };

  // The last arguments are the packer's.
  template <class... Arguments>
  WeightBlocks(const Layer& layer, const PackedLayout& layout, const BlockDemand& demand,
               const Weight* shared, const Arguments&... arguments)
      : layer_(layer),
        layout_(layout),
        retention_(demand.retention),
        shared_(shared),
        retained_panels_(retention_ == Retention::all_channels ? layer.groups * layout.panels(layer)
                                                               : demand.task_panels),
        room_(shared != nullptr               ? 0
              : retention_ == Retention::none ? demand.at_once * layout.block_size()
                                              : retained_panels_ * layout.panel_size(layer)) {
    if (shared == nullptr) packer_.emplace(layer, arguments...);
  }

  // Begins a task, whose first channel is this one of this group.
  void start(Index group, Index target) {
    if (shared_ != nullptr || retention_ == Retention::none) return;
    const Index first = retention_ == Retention::all_channels ? 0 : panel_of(group, target);
    if (first != first_retained_) packed_depths_.assign(retained_panels_, 0);
    first_retained_ = first;
  }

  // Within a task, each panel's source channels must be asked for in order.
  Blocks find(Range groups, Range sources, Range targets) {
    if (shared_ == nullptr && retention_ == Retention::none) {
      const Index stride = layout_.block_size();
      for (Index g = 0; g < groups.count; ++g) {
        packer_->pack(groups.begin + g, sources, targets, &room_[g * stride], layout_.pitch,
                      stride);
      }
      return {room_.data(), stride};
    }
    const Index panel = panel_of(groups.begin, targets.begin), stride = layout_.panel_size(layer_);
    const Index within_panel = sources.begin * layout_.points * layout_.pitch;
    if (shared_ != nullptr)
      return {shared_block(groups.begin, sources.begin, targets.begin), stride};

    const Index retained = panel - first_retained_;
    Weight* const first = &room_[retained * stride + within_panel];
    for (Index g = 0; g < groups.count; ++g) {
      if (!mark_packed({retained + g, ceil_div(targets.count, layout_.width)}, sources)) continue;
      packer_->pack(groups.begin + g, sources, targets, first + g * stride, layout_.pitch, stride);
    }
    return {first, stride};
  }

  // Null unless the blocks are shared.
  const Weight* shared_block(Index group, Index source, Index target) const {
    if (shared_ == nullptr) return nullptr;
    return shared_ + panel_of(group, target) * layout_.panel_size(layer_) +
           source * layout_.points * layout_.pitch;
  }

 private:
  Index panel_of(Index group, Index target) const {
    return group * layout_.panels(layer_) + target / layout_.width;
  }

  // Returns whether any of these retained panels lacked these source channels.
  bool mark_packed(Range panels, Range sources) {
    bool lacked = false;
    for (Index i = panels.begin; i < panels.end(); ++i) {
      lacked |= packed_depths_[i] < sources.end();
      packed_depths_[i] = greater(packed_depths_[i], sources.end());
    }
    return lacked;
  }

  const Layer& layer_;
  const PackedLayout layout_;
  const Retention retention_;
  const Weight* const shared_;
  const Index retained_panels_;
  const Scratch<Weight> room_;
  std::optional<Packer> packer_;
  std::vector<Index> packed_depths_;  // the source channels that each retained panel has
  Index first_retained_ = -1;
};

}  // namespace convops::cpu
