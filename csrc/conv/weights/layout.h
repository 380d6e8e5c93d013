// How packed weights are cut into blocks.
#pragma once

#include "conv/layer.h"
#include "conv/tuning.h"

namespace convops::cpu {

// A block is of one group, `depth` source channels and a panel of `width` target channels. It is
// laid out as [point][source channel][target channel], where a point is a tap or a Winograd point.
struct PackedLayout {
  Index points, depth, width;
  // The room for one row of target channels. In Winograd's blocks the rows of a point follow each
  // other without gaps, and their spare room comes after them.
  Index pitch = width;

  Index block_size() const { return points * depth * pitch; }
  Index panel_size(const Layer& layer) const { return layer.source_channels * points * pitch; }
  Index panels(const Layer& layer) const { return ceil_div(layer.target_channels, width); }
  Index size(const Layer& layer) const { return layer.groups * panels(layer) * panel_size(layer); }

  // Whether all the blocks are packed once, into a form that plans share.
  bool is_shared(const Layer& layer) const {
    const double spare = tuning::packing::kSharedSpareBytes / item_size(layer.arithmetic);
    return layer.constant != nullptr &&
           size(layer) <= tuning::packing::kSharedCopies * layer.weights() + spare;
  }
};

// The blocks that a thread keeps from one task to the next, if it packs its own.
enum class Retention { none, task_channels, all_channels };

}  // namespace convops::cpu
