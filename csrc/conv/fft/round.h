// A round computes the target channels whose filters' spectra fit in memory together. This is what
// its tasks share, and the tiles that each has.
#pragma once

#include "conv/fft/filters.h"
#include "conv/fft/footprint.h"
#include "conv/fft/windows.h"

namespace convops::cpu {

template <class T>
struct Round {
  const Layer& layer;
  const FftBlocking& blocking;
  const Sweep& sweep;
  const Fft<T>& fft;
  const Footprint& footprint;
  const FilterSpectra<T>& filters;
};

// A bundle of windows, and their products with the columns of a chunk of target channels.
template <class T>
class Bundle {
 public:
  explicit Bundle(const Round<T>& round)
      : windows(round.layer, round.sweep, round.fft, round.blocking.bundle,
                round.layer.source_channels),
        round_(round),
        phases_(count_of(round.sweep.phases)),
        columns_(round.blocking.chunk * phases_),
        row_(round.blocking.bundle * columns_, round.fft.points),
        room_(has_one_filter(round) ? 0 : row_.room()),
        results_(has_one_filter(round) ? windows.front(0, 0) : room_.data()) {}

  const TileRow<T>& result_row() const { return row_; }
  T* result(Index window, Index column) const {
    return &results_[(window * columns_ + column) * row_.pitch];
  }

  // Fills the results of the first `count` windows, which have been transformed, with spectra.
  void multiply(Index count, Index group, Range chunk) const {
    const Fft<T>& fft = round_.fft;
    fft.kernels.multiply({.a = windows.windows_by_channels(),
                          .b = round_.filters.columns_from(group, chunk.begin),
                          .c = row_.matrix(results_, 0, columns_, 1),
                          .rows = count,
                          .columns = chunk.count * phases_,
                          .depth = round_.layer.source_channels,
                          .frequencies = fft.points,
                          .scale = T{1} / fft.points,
                          .adds = false});
  }

  WindowTiles<T> windows;

 private:
  // A spectrum that is used once is multiplied in place, which leaves more room in the cache.
  static bool has_one_filter(const Round<T>& round) {
    return round.layer.source_channels * round.blocking.targets * count_of(round.sweep.phases) == 1;
  }

  const Round<T>& round_;
  const Index phases_, columns_;
  const TileRow<T> row_;
  const Scratch<T> room_;
  T* const results_;
};

template <class T>
T bias_of(const Layer& layer, Index channel) {
  return layer.bias != nullptr ? static_cast<const T*>(layer.bias)[channel] : 0;
}

}  // namespace convops::cpu
