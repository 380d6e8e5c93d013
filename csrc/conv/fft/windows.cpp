#include "conv/fft/windows.h"

#include <utility>

namespace convops::cpu {

// Changing the memory order of a few channels is slower than reading them with a stride.
Layer for_planes(Layer layer, const FftBlocking& blocking) {
  layer.source.interleaved &= layer.source_channels >= tuning::kFewestInterleaved;
  layer.target.interleaved &= blocking.chunk >= tuning::kFewestInterleaved;
  return layer;
}

Sweep tiled_sweep(const Layer& layer, const FftBlocking& blocking) {
  Sweep sweep(layer, blocking.box);
  if (sweep.extent == blocking.tile) return sweep;
  const Point pitch = dense_strides(blocking.tile, layer.rank);
  for (Sweep::Tap& tap : sweep.taps) {
    Index rest = std::exchange(tap.pixel, 0);
    for (int a = 0; a < layer.rank; rest %= sweep.pitch[a++]) {
      tap.pixel += rest / sweep.pitch[a] * pitch[a];
    }
  }
  for (int a = 0; a < layer.rank; ++a) {
    const Index past_the_padding = layer.axes[a].source + greater(layer.axes[a].after, 0);
    sweep.stretches[a].push_back({past_the_padding, 1, blocking.tile[a] - sweep.extent[a]});
  }
  sweep.extent = blocking.tile;
  sweep.pitch = pitch;
  sweep.window = volume(blocking.tile, layer.rank);
  return sweep;
}

}  // namespace convops::cpu
