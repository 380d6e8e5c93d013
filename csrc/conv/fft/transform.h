// The Fourier transform of one shape of tile, and memory for such tiles.
#pragma once

#include <vector>

#include "conv/tiles/grid.h"
#include "core/scratch.h"
#include "kernels/fft.h"

namespace convops::cpu {

// Tiles in a row: their front halves, or real parts, and then their back halves, or imaginary
// parts. Their lengths hold large powers of two, so gaps keep them out of each other's cache sets.
template <class T>
struct TileRow {
  static constexpr Index kPage = 4096 / sizeof(T), kGap = kCacheLine / sizeof(T);

  TileRow(Index tiles, Index points)
      : half(points), pitch(points + kGap), imaginary(round_up(tiles * pitch, kPage) + kPage / 2) {}

  Index room() const { return 2 * imaginary; }  // which leaves slack after either half

  // As a matrix from tile `first` on, with its rows and its columns so many tiles apart.
  Spectra<T> matrix(T* data, Index first, Index row_step, Index column_step) const {
    return {data + first * pitch, imaginary, row_step * pitch, column_step * pitch};
  }

  // Where a position of a tile lies, from the start of its front half.
  Index place(Index pixel) const { return pixel < half ? pixel : pixel - half + imaginary; }

  Index half, pitch, imaginary;
};

// A tile has a multiple of this many values, which fill a few of the widest vectors.
constexpr Index kSmallestTile = 128;
// Its outermost side above 1 is halved, and must leave a butterfly.
constexpr Index kShortestHalvedSide = 4;

template <class T>
class Fft {
 public:
  // The innermost side is at least a vector. Each is a power of two, or 3 or 5 times one that
  // leaves a butterfly after the odd one.
  Fft(const Point& tile, int rank);

  // These take the front half of a tile in the row.
  void forward(const TileRow<T>& row, T* tile, Lookahead* ahead = nullptr) const {
    kernels.forward(stages_.data(), tile, tile + row.imaginary, ahead);
  }
  void inverse(const TileRow<T>& row, T* tile, T scale = 1, T bias = 0,
               Lookahead* ahead = nullptr) const {
    kernels.inverse(stages_.data(), tile, tile + row.imaginary, scale, bias, ahead);
  }

  const FftKernels<T>& kernels;
  const int halved_axis;
  const Index half_side;  // along that axis
  const Index points;     // in half a tile, and so in a spectrum

 private:
  void add_axis_stages(Index length, Index pitch, T*& twiddles);

  Scratch<T> twiddles_;
  std::vector<FftStage<T>> stages_;
};

}  // namespace convops::cpu
