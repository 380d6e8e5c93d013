#include "conv/fft/filters.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <utility>

#include "core/threads.h"

namespace convops::cpu {

template <class T>
int exponent_of(T value) {
  constexpr int kLargest = 1 - std::numeric_limits<T>::min_exponent;
  return std::clamp(std::ilogb(value), -kLargest, kLargest);
}

template <class T>
FilterSpectra<T>::FilterSpectra(const Sweep& sweep, const Fft<T>& fft, Range groups, Range targets,
                                double cycles)
    : groups(groups),
      targets(targets),
      sweep_(sweep),
      fft_(fft),
      phases_(count_of(sweep.phases)),
      sources_(sweep.layer.source_channels),
      columns_(groups.count * targets.count * phases_),
      row_(columns_ * sources_, fft.points),
      is_prepared_(sweep.layer.prepared != nullptr && groups.count == sweep.layer.groups &&
                   targets.count == sweep.layer.target_channels),
      scratch_(is_prepared_ ? 0 : room()),
      group_sharpness_(groups.count) {
  if (is_prepared_) {
    PreparedWeights& prepared = *sweep.layer.prepared;
    const std::lock_guard lock(prepared.filling);
    if (prepared.packed == nullptr) {
      std::shared_ptr<void> kept(allocate_block(room() * sizeof(T)).data, std::free);
      fill(static_cast<T*>(kept.get()), cycles);
      prepared.packed = std::move(kept);
    }
    data_ = static_cast<T*>(prepared.packed.get());
  } else {
    fill(scratch_.data(), cycles);
  }
  for (Index c = 0; c < columns_; ++c) {
    T& largest = group_sharpness_[c / (targets.count * phases_)];
    if (const T next = sharpnesses()[c]; next > largest || std::isnan(next)) largest = next;
  }
}

template <class T>
void FilterSpectra<T>::fill(T* data, double cycles) {
  data_ = data;
  parallel_for(columns_, cycles, [&](Index column) {
    measure_column(column);
    for (Index source = 0; source < sources_; ++source) transform_filter(column, source);
  });
}

// Calls `body(pixel, weight)` for each tap of one filter.
template <class T>
template <class Body>
void FilterSpectra<T>::for_each_weight(Index column, Index source, const Body& body) const {
  const Index channel = column / phases_;
  const T* weights = filter_of<T>(sweep_.layer, groups.begin + channel / targets.count,
                                  targets.begin + channel % targets.count, source);
  const Sweep::Phase& phase = sweep_.phases[column % phases_];
  for (Index t = phase.first_tap; t < phase.first_tap + phase.taps; ++t) {
    body(sweep_.taps[t].pixel, weights[sweep_.taps[t].weight]);
  }
}

template <class T>
void FilterSpectra<T>::measure_column(Index column) const {
  T peak = 0;
  for (Index source = 0; source < sources_; ++source) {
    for_each_weight(column, source, [&](Index, T w) { peak = std::max(peak, std::abs(w)); });
  }
  scales()[column] = std::ldexp(T{1}, exponent_of(peak));
  const double factor = 1 / scales()[column];
  double sum = 0, squares = 0;
  for (Index source = 0; source < sources_; ++source) {
    for_each_weight(column, source, [&](Index, T w) {
      const double scaled = std::abs(w) * factor;
      sum += scaled;
      squares += scaled * scaled;
    });
  }
  sharpnesses()[column] = sum == 0 ? 0 : std::sqrt(squares) / sum;
}

template <class T>
void FilterSpectra<T>::transform_filter(Index column, Index source) const {
  T* tile = data_ + (column * sources_ + source) * row_.pitch;
  std::fill_n(tile, fft_.points, T{0});
  std::fill_n(tile + row_.imaginary, fft_.points, T{0});
  const T factor = 1 / scales()[column];
  for_each_weight(column, source, [&](Index pixel, T w) { tile[row_.place(pixel)] = w * factor; });
  fft_.forward(row_, tile);
}

template int exponent_of(float);
template int exponent_of(double);
template class FilterSpectra<float>;
template class FilterSpectra<double>;

}  // namespace convops::cpu
