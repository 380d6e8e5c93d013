#include "conv/fft/windows.h"

namespace convops::cpu {

// Changing the memory order of a few channels is slower than reading them with a stride.
Layer for_planes(Layer layer, const FftBlocking& blocking) {
  layer.source.interleaved &= layer.source_channels >= tuning::kFewestInterleaved;
  layer.target.interleaved &= blocking.chunk >= tuning::kFewestInterleaved;
  return layer;
}

Sweep tiled_sweep(const Layer& layer, const FftBlocking& blocking) {
  Sweep sweep(layer, blocking.box, Sweep::removed, Sweep::unlisted);
  for (int a = 0; a < layer.rank; ++a) {
    const Index spare = blocking.tile[a] - sweep.extent[a];
    const Index past_the_padding = layer.axes[a].source + greater(layer.axes[a].after, 0);
    if (spare > 0) sweep.stretches[a].push_back({past_the_padding, 1, spare});
    if (spare < 0) sweep.stretches[a].back().count += spare;
  }
  sweep.extent = blocking.tile;
  sweep.pitch = dense_strides(blocking.tile, layer.rank);
  sweep.window = volume(blocking.tile, layer.rank);
  return sweep;
}

}  // namespace convops::cpu
