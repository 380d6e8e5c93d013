#include "conv/weights/sums.h"

#include <algorithm>
#include <bit>

#include "core/isa.h"
#include "core/threads.h"

#include "elementwise/elementwise.h"
#include "kernels/rows.h"

namespace convops::cpu {
namespace {

bool is_dense(const Array& array) {
  const Array dense = dense_like(array, nullptr, array.dtype);
  for (int a = 0; a < array.rank; ++a) {
    if (array.shape[a] > 1 && array.strides[a] != dense.strides[a]) return false;
  }
  return true;
}

}  // namespace

Index choose_parts(const Layer& layer, Index boxes, double overhead) {
  constexpr double kMostParts = 256, kSpareBytes = 4 << 20;
  const double fit = 4 + kSpareBytes / (layer.weights() * item_size(layer.arithmetic));
  // A second part is worth more than any later one.
  const double affordable = std::max(0.015 / overhead, overhead < 0.06 ? 2.0 : 1.0);
  const double parts = std::min({affordable, kMostParts, fit, 1.0 * boxes});
  // A power of two divides evenly among the usual numbers of cores.
  return static_cast<Index>(std::bit_floor(static_cast<unsigned>(std::max(parts, 1.0))));
}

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
  transpose<T>(
      {sums, pitch, sources.count * taps_, targets.count, target, layer_.source_channels * taps_});
}

template <class T>
void WeightSums<T>::add_up() const {
  if (in_place_) return;
  constexpr Index kPiece = 2048;
  const auto& rows = kernels<RowKernels<T>>();
  const Array filter = filter_array(layer_);
  const Index weights = layer_.weights();
  parallel_for(ceil_div(weights, kPiece), 0.5 * weights * parts_, [&](Index task) {
    const auto [begin, count] = Range::part(task, kPiece, weights);
    T* total = part(0) + begin;
    for (Index i = 1; i < parts_; ++i) {
      rows.store(part(i) + begin, count, total, kArithmeticType<T>, 1, true);
    }
    if (dense_) rows.store(total, count, filter.at(begin), filter.dtype, 1, layer_.accumulate);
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
