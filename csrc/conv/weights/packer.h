// Packs weights for the kernels that take them as vectors.
#pragma once

#include <vector>

#include "conv/tiles/grid.h"
#include "kernels/move.h"

namespace convops::cpu {

// Makes panels laid out as [tap][source channel][target channel], with zeros up to whole vectors.
// The filter must be of type T.
template <class T>
class PanelPacker {
 public:
  // `order` lists taps by their index in a C-order filter. Those that it leaves out come last.
  explicit PanelPacker(const Layer& layer, const std::vector<Index>& order = {});

  // Targets beyond the `pitch` of one panel go into further panels, `stride` apart.
  void pack(Index group, Range sources, Range targets, T* panel, Index pitch, Index stride);

 private:
  const T* first_weight(Index group, Range sources, Range targets) const;
  const Index* source_rows(Index depth);
  void list_rows(Index pitch, Index depth, bool by_tap);
  void pack_panel(Index group, Range sources, Range targets, T* panel, Index pitch);

  const Layer& layer_;
  const MoveKernels<T>& move_;
  const Index lanes_;
  std::vector<Index> places_, offsets_;  // of each tap, in the panel and in the filter
  bool taps_are_dense_ = true;
  bool sources_are_dense_;             // within each tap, and from one tap to the next
  std::vector<Index> rows_, sources_;  // in the panel and in the filter
  Range rows_are_for_ = {0, 0};        // a pitch and a depth
};

}  // namespace convops::cpu
