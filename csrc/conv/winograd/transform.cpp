#include "conv/winograd/transform.h"

#include <bit>

#include "core/isa.h"
#include "kernels/integer_points.h"

namespace convops::cpu {

ExactDivisor divisor_of_tile(const Point& points, int rank) {
  std::uint32_t denominator = 1;
  for (int a = 0; a < rank; ++a) denominator *= integer_points::kDenominators[points[a]];
  const int shift = std::countr_zero(denominator);
  // Each of Newton's steps doubles the bits that are right.
  const std::uint32_t odd = denominator >> shift;
  std::uint32_t inverse = 1;
  while (inverse * odd != 1) inverse *= 2 - inverse * odd;
  return {inverse, shift};
}

template <class T>
TileTransform<T>::TileTransform(Kind kind, int rank, const Grid& from, const Grid& to,
                                Index lanes) {
  const auto& table = kernels<WinogradKernels<T>>();
  const Point& points = kind == collect ? from.size : to.size;
  if (std::is_integral_v<T>) divisor_ = divisor_of_tile(points, rank);
  int axes[kMaxTransformedAxes] = {};
  for (int a = 0; a < rank; ++a) {
    if (points[a] > 1) axes[stage_count_++] = a;
  }
  if (stage_count_ == 0) stage_count_ = 1;  // a transform of one point is a copy

  // What lies between two stages must stay in L1.
  Index between[2] = {};
  Point size = from.size;
  for (int i = 0; i + 1 < stage_count_; ++i) {
    size[axes[i]] = to.size[axes[i]];
    between[i] = volume(size, rank);
  }
  constexpr Index kRoomInL1 = tuning::winograd::kTransformBytes / sizeof(T);
  strip_ = greater(kRoomInL1 / greater(between[0] + between[1], 1) / lanes, 1) * lanes;
  second_half_ = between[0] * strip_;

  Grid source = from;
  for (int i = 0; i < stage_count_; ++i) {
    const int a = axes[i];
    Grid target = source;
    target.size[a] = to.size[a];
    target.strides = i + 1 == stage_count_ ? to.strides : dense_strides(target.size, rank, strip_);
    AxisStage& stage = stages_[i];
    stage.kernel = kind == spread     ? table.spread[points[a]]
                   : kind == evaluate ? table.evaluate[points[a]][from.size[a]]
                                      : table.collect[points[a]][to.size[a]];
    stage.source_step = source.strides[a];
    stage.target_step = target.strides[a];
    Point sets = source.size;
    sets[a] = 1;
    fill_offsets(stage.source_sets, sets, source.strides, rank);
    fill_offsets(stage.target_sets, sets, target.strides, rank);
    source = target;
  }
}

template <class T>
void TileTransform<T>::run(Tiles<const T*> source, Tiles<T*> target, Index count, Index width,
                           T* room, const Ending& ending) const {
  const AxisStage& last = stages_[stage_count_ - 1];
  if (stage_count_ == 1) {
    last.kernel({.source = source.data,
                 .source_sets = source.starts,
                 .source_step = last.source_step,
                 .target = target.data,
                 .target_sets = target.starts,
                 .target_step = last.target_step,
                 .count = count,
                 .width = width,
                 .add = ending.add,
                 .bias = ending.bias,
                 .probe = ending.probe,
                 .divisor = divisor_});
    return;
  }
  for (Index tile = 0; tile < count; ++tile) {
    for (Index c = 0; c < width; c += strip_) {
      const Index strip = lesser(strip_, width - c);
      const T* from = source.data + source.starts[tile] + c;
      T* to = room;
      for (const AxisStage* stage = stages_; stage != &last;
           ++stage, from = to, to += second_half_) {
        stage->kernel({.source = from,
                       .source_sets = stage->source_sets.data(),
                       .source_step = stage->source_step,
                       .target = to,
                       .target_sets = stage->target_sets.data(),
                       .target_step = stage->target_step,
                       .count = count_of(stage->source_sets),
                       .width = strip});
      }
      last.kernel({.source = from,
                   .source_sets = last.source_sets.data(),
                   .source_step = last.source_step,
                   .target = target.data + target.starts[tile] + c,
                   .target_sets = last.target_sets.data(),
                   .target_step = last.target_step,
                   .count = count_of(last.source_sets),
                   .width = strip,
                   .add = ending.add,
                   .bias = ending.bias != nullptr ? ending.bias + c : nullptr,
                   .probe = ending.probe,
                   .divisor = divisor_});
    }
  }
}

template class TileTransform<float>;
template class TileTransform<double>;
template class TileTransform<Pair>;
template class TileTransform<WordSum>;

}  // namespace convops::cpu
