// The Fourier transform of one shape of tile, and memory for such tiles.
#pragma once

#include <vector>

#include "conv/tiles/grid.h"
#include "core/scratch.h"
#include "kernels/fft.h"

namespace convops::cpu {

// Complex tiles in a row: the real planes, then the imaginary ones. Their lengths are powers of
// two, so gaps keep them out of each other's cache sets.
template <class T>
struct TileRow {
  static constexpr Index kPage = 4096 / sizeof(T), kGap = kCacheLine / sizeof(T);

  TileRow(Index tiles, Index points)
      : pitch(points + kGap), imaginary(round_up(tiles * pitch, kPage) + kPage / 2) {}

  Index room() const { return 2 * imaginary; }  // which leaves slack after either half

  // As a matrix from tile `first` on, with its rows and its columns so many tiles apart.
  Spectra<T> matrix(T* data, Index first, Index row_step, Index column_step) const {
    return {data + first * pitch, imaginary, row_step * pitch, column_step * pitch};
  }

  Index pitch, imaginary;
};

template <class T>
class Fft {
 public:
  // The sides are powers of two. The innermost is at least a vector, and the tile at least two.
  Fft(const Point& tile, int rank);

  void forward(const TileRow<T>& row, T* data, Index first, Index count) const;
  void inverse(const TileRow<T>& row, T* data, Index first, Index count) const;

  const FftKernels<T>& kernels;
  const Index points;

 private:
  void add_axis_passes(Index length, Index pitch, T*& twiddles);

  Scratch<T> twiddles_;
  std::vector<FftPass<T>> passes_;
};

}  // namespace convops::cpu
