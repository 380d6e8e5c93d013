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
  // What an algorithm can do beyond storing to `part`. Each may spare it a pass over the weights.
  enum Writing {
    plain,
    adding,      // it honours `adds()`
    transposing  // it uses only `write_transposed`, so the parts may be channels-last
  };

  WeightSums(const Layer& layer, Index parts, Writing writing = plain);

  // A filter, in C order unless the algorithm is `transposing`. Tasks must write each weight once,
  // or add to it if `adds()`.
  T* part(Index i) const { return in_place_ ? gradient() : sums_.data() + i * layer_.weights(); }
  bool adds() const { return in_place_ && layer_.accumulate; }

  // `write_transposed` takes a row of target channels for each tap of each of `sources` channels.
  // They come in the order of the parts, which this gives.
  Index row(Index source, Index tap, Index sources) const {
    return channels_last_ ? tap * sources + source : source * taps_ + tap;
  }
  void write_transposed(Index i, Index group, Range sources, Range targets, const T* sums,
                        Index pitch) const;

  // Where the weights that join these two channels start, in any part.
  Index offset(Index group, Index source, Index target) const {
    return ((group * layer_.target_channels + target) * layer_.source_channels + source) * taps_;
  }

  void add_up() const;

 private:
  Array as_array(T* part) const;
  T* gradient() const { return static_cast<T*>(layer_.filter.data); }

  const Layer& layer_;
  const Index parts_, taps_;
  const bool channels_last_, dense_, in_place_;
  const Scratch<T> sums_;
};

}  // namespace convops::cpu
