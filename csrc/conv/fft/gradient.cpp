// The weight gradient by FFT. The correlation of a window with its box of gradients holds each
// tap's sum at the tap's offset, and boxes add up as spectra.
#include <atomic>

#include "conv/algorithms.h"
#include "conv/fft/fft.h"
#include "conv/fft/windows.h"
#include "conv/tiles/prefetcher.h"
#include "conv/underflow.h"
#include "conv/weights/sums.h"
#include "core/threads.h"
#include "kernels/rows.h"

namespace convops::cpu {
namespace {

// A layer whose windows are the boxes of `layer`'s target.
Layer target_as_source(Layer layer) {
  layer.source = layer.target;
  layer.padding_mode = PaddingMode::zeros;
  for (Axis& axis : layer.axes) axis = {axis.target, axis.target};
  return layer;
}

// Returns whether all the results were finite. If not, none is written.
template <class T>
bool try_gradient(const Layer& given, double cycles) {
  const FftPlan plan = plan_fft(given);
  const Layer layer = for_planes(given, plan), outputs = target_as_source(layer);
  const Sweep sweep = tiled_sweep(layer, plan), output_sweep = tiled_sweep(outputs, plan);
  const Fft<T> fft(plan.tile, layer.rank);
  const WeightSums<T> sums(layer, plan.parts);
  const Index sources = layer.source_channels, taps = layer.taps();
  // As many blocks of target channels as keep the threads level. They do not change the bits.
  const Index wanted = ceil_div(threads_for(cycles), layer.groups * plan.parts);
  const Index block = ceil_div(layer.target_channels,
                               round_up(ceil_div(layer.target_channels, plan.targets), wanted));
  const Index blocks = ceil_div(layer.target_channels, block);
  const TileRow<T> row(block * sources, fft.points);
  std::atomic<bool> finite = true;

  parallel_workers(layer.groups * blocks * plan.parts, cycles, [&](TaskQueue& queue) {
    WindowTiles<T> windows(sweep, fft, plan.bundle, sources);
    WindowTiles<T> gradients(output_sweep, fft, plan.bundle, plan.chunk);
    const Scratch<T> spectra(row.room());
    Prefetcher prefetcher(sweep, kFftPrefetchBytes);
    const auto fill = [&](WindowTiles<T>& tiles, Range boxes, Range channels) {
      for (Index i = 0; i < boxes.count; ++i) {
        tiles.read(i, sweep.box(boxes.begin + i), channels);
        tiles.transform(i, channels.count, prefetcher.lookahead());
      }
    };
    for (Index task = 0; finite && queue.next(task);) {
      const Index part = task % plan.parts, group = task / plan.parts / blocks;
      Range targets = Range::part(task / plan.parts % blocks, block, layer.target_channels);
      targets.begin += group * layer.target_channels;
      const Range all = part_of(part, plan.parts, plan.boxes);
      for_each_part(all, plan.bundle, [&](Range boxes) {
        check_interrupt();
        const Range channels{group * sources, sources};
        if (plan.bundle == 1 && boxes.end() < all.end())
          prefetcher.aim(boxes.end(), channels, targets);
        fill(windows, boxes, channels);
        for_each_part(targets, plan.chunk, [&](Range chunk) {
          fill(gradients, boxes, chunk);
          const Index first = (chunk.begin - targets.begin) * sources;
          fft.kernels.multiply({windows.channels_by_windows(), gradients.channels_by_windows(),
                                row.matrix(spectra.data(), first, 1, sources), sources, chunk.count,
                                boxes.count, fft.points, T{1} / fft.points,
                                boxes.begin > all.begin});
        });
      });
      for (Index i = 0; i < targets.count * sources; ++i) {
        T* tile = &spectra[i * row.pitch];
        fft.inverse(row, tile);
        T* filter = sums.part(part) + (targets.begin * sources + i) * taps;
        for (const Sweep::Tap& tap : sweep.taps) filter[tap.index] = tile[row.place(tap.pixel)];
        if (!kernels<RowKernels<T>>().all_finite(filter, taps)) finite = false;
      }
    }
  });
  if (finite) sums.add_up();
  return finite;
}

}  // namespace

void fft_gradient(const Layer& layer, double cycles) {
  const auto attempt = layer.arithmetic == DType::f64 ? try_gradient<double> : try_gradient<float>;
  if (has_faint_gradient(layer) || !attempt(layer, cycles)) run_directly(layer);
}

}  // namespace convops::cpu
