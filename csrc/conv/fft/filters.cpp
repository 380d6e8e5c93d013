#include "conv/fft/filters.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <utility>

#include "conv/weights/key.h"
#include "core/threads.h"

namespace convops::cpu {

template <class T>
int exponent_of(T value) {
  constexpr int kLargest = 1 - std::numeric_limits<T>::min_exponent;
  return std::clamp(std::ilogb(value), -kLargest, kLargest);
}

template <class T>
std::shared_ptr<PackedWeights<T>> FilterSpectra<T>::shared_form(const Layer& layer,
                                                                const FftBlocking& blocking) {
  if (layer.constant == nullptr || blocking.groups < layer.groups ||
      blocking.targets < layer.target_channels) {
    return nullptr;
  }
  // The spectra depend on the tile, and on the phase and the place in it that a sweep gives each
  // tap.
  FormKey key = start_key(FormKind::spectra, layer);
  const Sweep sweep(layer, blocking.box);
  for (int a = 0; a < layer.rank; ++a) {
    if (blocking.tile[a] == 1 && layer.axes[a].taps == 1 && sweep.phase_counts[a] == 1) continue;
    const std::vector<Sweep::AxisTap>& taps = sweep.axis_taps[a];
    key.insert(key.end(),
               {blocking.tile[a], layer.axes[a].taps, sweep.phase_counts[a], count_of(taps)});
    for (const Sweep::AxisTap& tap : taps)
      key.insert(key.end(), {tap.index, tap.phase, tap.offset});
  }
  const Index columns = layer.groups * layer.target_channels * phase_count(layer);
  const TileRow<T> row(columns * layer.source_channels, volume(blocking.tile, layer.rank) / 2);
  return layer.constant->forms->form<T>(std::move(key), room(row, columns));
}

template <class T>
FilterSpectra<T>::FilterSpectra(const Layer& layer, const Sweep& sweep, const Fft<T>& fft,
                                Range groups, Range targets, PackedWeights<T>* shared,
                                double cycles)
    : groups(groups),
      targets(targets),
      layer_(layer),
      sweep_(sweep),
      fft_(fft),
      phases_(count_of(sweep.phases)),
      sources_(layer.source_channels),
      columns_(groups.count * targets.count * phases_),
      row_(columns_ * sources_, fft.points),
      scratch_(shared != nullptr ? 0 : room(row_, columns_)),
      group_sharpness_(groups.count) {
  if (shared != nullptr) {
    // Nothing is written once it is full.
    data_ = const_cast<T*>(shared->values([&](T* data) { fill(data, cycles); }));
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
  const T* weights = filter_of<T>(layer_, groups.begin + channel / targets.count,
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
