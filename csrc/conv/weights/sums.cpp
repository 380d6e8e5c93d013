#include "conv/weights/sums.h"

#include <algorithm>

#include "conv/tuning.h"
#include "core/isa.h"
#include "core/threads.h"
#include "elementwise/elementwise.h"
#include "kernels/rows.h"

namespace convops::cpu {

template <class T>
WeightSums<T>::WeightSums(const Layer& layer, Index parts, Writing writing)
    : layer_(layer),
      parts_(parts),
      taps_(layer.taps()),
      channels_last_(writing == transposing && has_channels_last_filter(layer)),
      dense_(have_same_strides(filter_array(layer), as_array(nullptr))),
      in_place_(parts == 1 && dense_ && layer.filter.dtype == kArithmeticType<T> &&
                (writing == adding || !layer.accumulate)),
      sums_(in_place_ ? 0 : parts * layer.weights()) {}

template <class T>
Array WeightSums<T>::as_array(T* part) const {
  return filter_array(with_dense_filter(layer_, part, channels_last_));
}

template <class T>
void WeightSums<T>::write_transposed(Index i, Index group, Range sources, Range targets,
                                     const T* sums, Index pitch) const {
  // Rows that follow each other in the filter too are one matrix. Otherwise each tap has its own.
  const Index all_sources = layer_.source_channels;
  const Index matrices = channels_last_ && sources.count < all_sources ? taps_ : 1;
  transpose<T>({.source = sums,
                .source_pitch = pitch,
                .rows = sources.count * taps_ / matrices,
                .columns = targets.count,
                .target = part(i) + offset(group, 0, targets.begin) + row(sources.begin, 0, 0),
                .target_pitch = all_sources * taps_,
                .count = matrices,
                .source_stride = sources.count * pitch,
                .target_stride = all_sources});
}

template <class T>
void WeightSums<T>::add_up() const {
  if (in_place_) return;
  using namespace tuning::parts;
  const auto& rows = kernels<RowKernels<T>>();
  const Array filter = filter_array(layer_);
  const Index weights = layer_.weights();
  parallel_for(ceil_div(weights, kWeightsPerTask), kCyclesPerWeight * weights * parts_,
               [&](Index task) {
                 const auto [begin, count] = Range::part(task, kWeightsPerTask, weights);
                 T* total = part(0) + begin;
                 for (Index i = 1; i < parts_; ++i) {
                   rows.store(part(i) + begin, count, total, kArithmeticType<T>, 1, true);
                 }
                 if (dense_)
                   rows.store(total, count, filter.at(begin), filter.dtype, 1, layer_.accumulate);
               });
  if (dense_) return;
  Epilogue epilogue;
  epilogue.accumulate = layer_.accumulate;
  apply_epilogue(layer_.arithmetic, as_array(part(0)), filter, epilogue);
}

template class WeightSums<float>;
template class WeightSums<double>;

}  // namespace convops::cpu
