// Where the tasks of a weight gradient leave their sums.
//
// The boxes are cut into parts by the problem alone, each part sums into a filter of its own, and
// those are added in order. That gives the same bits on any number of threads, and less error than
// one long sum.
#pragma once

#include "conv/tiles/grid.h"
#include "core/scratch.h"

namespace convops::cpu {

template <class T>
class WeightSums {
 public:
  // With `can_add`, the algorithm honours `adds()`, which may spare it a pass over the weights.
  WeightSums(const Layer& layer, Index parts, bool can_add = false);

  // A filter in C order. Tasks must write each weight once, or add to it if `adds()`.
  T* part(Index i) const { return in_place_ ? gradient() : sums_.data() + i * layer_.weights(); }
  bool adds() const { return in_place_ && layer_.accumulate; }

  // Writes sums that are laid out as [source channel][tap][target channel].
  void write_transposed(Index i, Index group, Range sources, Range targets, const T* sums,
                        Index pitch) const;

  // Where the weights that join these two channels start, in any part.
  Index offset(Index group, Index source, Index target) const {
    return ((group * layer_.target_channels + target) * layer_.source_channels + source) * taps_;
  }

  void add_up() const;

 private:
  T* gradient() const { return static_cast<T*>(layer_.filter.data); }

  const Layer& layer_;
  const Index parts_, taps_;
  const bool dense_, in_place_;
  const Scratch<T> sums_;
};

}  // namespace convops::cpu
