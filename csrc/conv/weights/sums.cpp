#include "conv/weights/sums.h"

#include <algorithm>

#include "conv/tuning.h"
#include "core/isa.h"
#include "core/threads.h"
#include "elementwise/elementwise.h"
#include "kernels/rows.h"

namespace convops::cpu {
namespace {

bool is_dense(const Array& array) {
  return have_same_strides(array, dense_like(array, nullptr, array.dtype));
}

}  // namespace

template <class T>
WeightSums<T>::WeightSums(const Layer& layer, Index parts, bool can_add)
    : layer_(layer),
      parts_(parts),
      taps_(layer.taps()),
      dense_(is_dense(filter_array(layer))),
      in_place_(parts == 1 && dense_ && layer.filter.dtype == kArithmeticType<T> &&
                (can_add || !layer.accumulate)),
      sums_(in_place_ ? 0 : parts * layer.weights()) {}

template <class T>
void WeightSums<T>::write_transposed(Index i, Index group, Range sources, Range targets,
                                     const T* sums, Index pitch) const {
  T* target = part(i) + offset(group, sources.begin, targets.begin);
  transpose<T>({.source = sums,
                .source_pitch = pitch,
                .rows = sources.count * taps_,
                .columns = targets.count,
                .target = target,
                .target_pitch = layer_.source_channels * taps_});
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
  apply_epilogue(layer_.arithmetic, dense_like(filter, part(0), layer_.arithmetic), filter,
                 epilogue);
}

template class WeightSums<float>;
template class WeightSums<double>;

}  // namespace convops::cpu
