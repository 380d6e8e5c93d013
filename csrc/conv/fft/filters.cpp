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
  const Sweep sweep(layer, blocking.box, Sweep::removed, Sweep::unlisted);
  for (int a = 0; a < layer.rank; ++a) {
    if (blocking.tile[a] == 1 && layer.axes[a].taps == 1 && sweep.phase_counts[a] == 1) continue;
    const TapSpacing spacing = tap_spacing(layer, a);
    key.insert(key.end(), {blocking.tile[a], layer.axes[a].taps, sweep.phase_counts[a],
                           spacing.index, spacing.offset, count_of(sweep.runs[a])});
    for (const auto& [first, count] : sweep.runs[a]) {
      key.insert(key.end(), {first.index, first.phase, first.offset, count});
    }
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

// Calls `body(line, weights)` for the taps of one filter.
template <class T>
template <class Body>
void FilterSpectra<T>::for_each_line(Index column, Index source, const Body& body) const {
  const Index channel = column / phases_;
  const T* weights = filter_of<T>(layer_, groups.begin + channel / targets.count,
                                  targets.begin + channel % targets.count, source);
  sweep_.for_each_tap_line(sweep_.phases[column % phases_],
                           [&](const Sweep::TapLine& line) { body(line, weights); });
}

template <class T>
void FilterSpectra<T>::measure_column(Index column) const {
  struct Norms {
    double peak = 0, sum = 0, squares = 0;
  };
  const auto measure = [&](double factor) {
    Norms total;
    for (Index source = 0; source < sources_; ++source) {
      for_each_line(column, source, [&](const Sweep::TapLine line, const T* weights) {
        Norms norms = total;  // a copy, which stays in registers
        for (Index i = 0; i < line.count; ++i) {
          const double size = std::abs(weights[line[i].weight]) * factor;
          norms = {std::max(norms.peak, size), norms.sum + size, norms.squares + size * size};
        }
        total = norms;
      });
    }
    return total;
  };
  Norms norms = measure(1);
  const int exponent = exponent_of(static_cast<T>(norms.peak));
  scales()[column] = std::ldexp(T{1}, exponent);
  constexpr int kLargestSafeToSquare = 400;
  if (std::abs(exponent) > kLargestSafeToSquare) norms = measure(1 / scales()[column]);
  sharpnesses()[column] = norms.sum == 0 ? 0 : std::sqrt(norms.squares) / norms.sum;
}

template <class T>
void FilterSpectra<T>::transform_filter(Index column, Index source) const {
  T* tile = data_ + (column * sources_ + source) * row_.pitch;
  std::fill_n(tile, fft_.points, T{0});
  std::fill_n(tile + row_.imaginary, fft_.points, T{0});
  const T factor = 1 / scales()[column];
  for_each_line(column, source, [=, row = row_](const Sweep::TapLine line, const T* weights) {
    for (Index i = 0; i < line.count; ++i)
      tile[row.place(line[i].pixel)] = weights[line[i].weight] * factor;
  });
  fft_.forward(row_, tile);
}

template int exponent_of(float);
template int exponent_of(double);
template class FilterSpectra<float>;
template class FilterSpectra<double>;

}  // namespace convops::cpu
