// From an operand to tiles, and on to their spectra.
#pragma once

#include "conv/fft/blocking.h"
#include "conv/fft/transform.h"
#include "conv/tiles/reader.h"

namespace convops::cpu {

// The same layer, with the memory orders in which its operands are best moved as planes.
Layer for_planes(Layer layer, const FftBlocking& blocking);

// A sweep whose windows are filled up to the tile with zeros, or lose the zeros that do not fit.
Sweep tiled_sweep(const Layer& layer, const FftBlocking& blocking);

// The tiles of some channels of a bundle of windows, by window and then by channel.
template <class T>
class WindowTiles {
 public:
  WindowTiles(const Layer& layer, const Sweep& sweep, const Fft<T>& fft, Index bundle,
              Index channels)
      : sweep_(sweep),
        fft_(fft),
        reader_(layer, layer.source),
        channels_(channels),
        row_(bundle * channels, fft.points),
        data_(row_.room()) {}

  const TileRow<T>& row() const { return row_; }
  T* front(Index window, Index channel) const {
    return &data_[(window * channels_ + channel) * row_.pitch];
  }

  void read(Index window, const Box& box, Range channels) {
    for (const Index half : {0, 1}) {
      reader_.aim_at_window(sweep_, box, fft_.halved_axis, {half * fft_.half_side, fft_.half_side});
      reader_.read_planes(channels, front(window, 0) + half * row_.imaginary, row_.pitch);
    }
  }

  void transform(Index window, Index channels, Lookahead* ahead = nullptr) const {
    for (Index c = 0; c < channels; ++c) fft_.forward(row_, front(window, c), ahead);
  }

  Spectra<T> windows_by_channels() const { return row_.matrix(data_.data(), 0, channels_, 1); }
  Spectra<T> channels_by_windows() const { return row_.matrix(data_.data(), 0, 1, channels_); }

 private:
  const Sweep& sweep_;
  const Fft<T>& fft_;
  Reader<T> reader_;
  const Index channels_;
  const TileRow<T> row_;
  const Scratch<T> data_;
};

}  // namespace convops::cpu
