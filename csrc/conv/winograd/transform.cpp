#include "conv/winograd/transform.h"

#include "core/isa.h"

namespace convops::cpu {

template <class T>
TileTransform<T>::TileTransform(Kind kind, int rank, const Grid& from, const Grid& to,
                                Index lanes) {
  const auto& table = kernels<WinogradKernels<T>>();
  const Point& points = kind == collect ? from.size : to.size;
  int axes[kMaxTransformedAxes] = {};
  for (int a = 0; a < rank; ++a) {
    if (points[a] > 1) axes[pass_count_++] = a;
  }
  if (pass_count_ == 0) pass_count_ = 1;  // a transform of one point is a copy

  // What lies between two passes must stay in L1.
  Index between[2] = {};
  Point size = from.size;
  for (int i = 0; i + 1 < pass_count_; ++i) {
    size[axes[i]] = to.size[axes[i]];
    between[i] = volume(size, rank);
  }
  constexpr Index kRoomInL1 = (22 << 10) / sizeof(T);
  strip_ = greater(kRoomInL1 / greater(between[0] + between[1], 1) / lanes, 1) * lanes;
  second_half_ = between[0] * strip_;

  Grid source = from;
  for (int i = 0; i < pass_count_; ++i) {
    const int a = axes[i];
    Grid target = source;
    target.size[a] = to.size[a];
    target.strides = i + 1 == pass_count_ ? to.strides : dense_strides(target.size, rank, strip_);
    AxisPass& pass = passes_[i];
    pass.kernel = kind == spread     ? table.spread[points[a]]
                  : kind == evaluate ? table.evaluate[points[a]][from.size[a]]
                                     : table.collect[points[a]][to.size[a]];
    pass.source_step = source.strides[a];
    pass.target_step = target.strides[a];
    Point sets = source.size;
    sets[a] = 1;
    fill_offsets(pass.source_sets, sets, source.strides, rank);
    fill_offsets(pass.target_sets, sets, target.strides, rank);
    source = target;
  }
}

template <class T>
void TileTransform<T>::run(Tiles<const T*> source, Tiles<T*> target, Index count, Index width,
                           T* room, const Ending& ending) const {
  const AxisPass& last = passes_[pass_count_ - 1];
  if (pass_count_ == 1) {
    last.kernel({source.data, source.starts, last.source_step, target.data, target.starts,
                 last.target_step, count, width, ending.add, ending.bias, ending.probe});
    return;
  }
  for (Index tile = 0; tile < count; ++tile) {
    for (Index c = 0; c < width; c += strip_) {
      const Index strip = lesser(strip_, width - c);
      const T* from = source.data + source.starts[tile] + c;
      T* to = room;
      for (const AxisPass* pass = passes_; pass != &last; ++pass, from = to, to += second_half_) {
        pass->kernel({from, pass->source_sets.data(), pass->source_step, to,
                      pass->target_sets.data(), pass->target_step, count_of(pass->source_sets),
                      strip});
      }
      last.kernel({from, last.source_sets.data(), last.source_step,
                   target.data + target.starts[tile] + c, last.target_sets.data(), last.target_step,
                   count_of(last.source_sets), strip, ending.add,
                   ending.bias != nullptr ? ending.bias + c : nullptr, ending.probe});
    }
  }
}

template class TileTransform<float>;
template class TileTransform<double>;

}  // namespace convops::cpu
