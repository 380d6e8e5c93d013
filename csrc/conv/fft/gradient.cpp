// The weight gradient by FFT. The correlation of a window with its box of gradients holds each
// tap's sum at the tap's offset, and boxes add up as spectra.
#include <atomic>

#include "conv/fft/fft.h"
#include "conv/fft/windows.h"
#include "conv/scheduler.h"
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
  for (Axis& axis : layer.axes) axis = {.source = axis.target, .target = axis.target};
  return layer;
}

// What the tasks of one attempt share. A task has one part of the boxes, for a block of target
// channels.
template <class T>
struct Attempt {
  Attempt(const Layer& given, const FftBlocking& blocking, Index block)
      : blocking(blocking),
        block(block),
        blocks(ceil_div(given.target_channels, block)),
        layer(for_planes(given, blocking)),
        outputs(target_as_source(layer)),
        sweep(tiled_sweep(layer, blocking)),
        output_sweep(tiled_sweep(outputs, blocking)),
        fft(blocking.tile, layer.rank),
        totals(layer, blocking.parts) {}

  const FftBlocking& blocking;
  const Index block, blocks;  // target channels, and the blocks of them in a group
  const Layer layer, outputs;
  const Sweep sweep, output_sweep;
  const Fft<T> fft;
  const WeightSums<T> totals;
};

template <class T>
class Worker {
 public:
  // It clears `finite` if a result is not.
  Worker(const Attempt<T>& shared, std::atomic<bool>* finite)
      : shared_(shared),
        blocking_(shared.blocking),
        finite_(*finite),
        sources_(shared.layer.source_channels),
        row_(shared.block * sources_, shared.fft.points),
        windows_(shared.layer, shared.sweep, shared.fft, blocking_.bundle, sources_),
        gradients_(shared.outputs, shared.output_sweep, shared.fft, blocking_.bundle,
                   blocking_.chunk),
        spectra_(row_.room()),
        prefetcher_(shared.layer, shared.sweep, tuning::prefetch::kFewestFftBytes) {}

  void run(Index task) {
    if (!finite_) return;
    const Index part = task % blocking_.parts, block = task / blocking_.parts;
    const Index group = block / shared_.blocks, group_targets = shared_.layer.target_channels;
    Range targets = Range::part(block % shared_.blocks, shared_.block, group_targets);
    targets.begin += group * group_targets;
    sum_spectra(part_of(part, blocking_.parts, blocking_.boxes), {group * sources_, sources_},
                targets);
    write_filters(part, targets);
  }

 private:
  void transform(WindowTiles<T>& tiles, Range boxes, Range channels) {
    for (Index i = 0; i < boxes.count; ++i) {
      tiles.read(i, shared_.sweep.box(boxes.begin + i), channels);
      tiles.transform(i, channels.count, prefetcher_.lookahead());
    }
  }

  void sum_spectra(Range boxes, Range sources, Range targets) {
    const Fft<T>& fft = shared_.fft;
    for_each_part(boxes, blocking_.bundle, [&](Range bundle) {
      check_interrupt();
      if (blocking_.bundle == 1 && bundle.end() < boxes.end()) {
        prefetcher_.aim(bundle.end(), sources, targets);
      }
      transform(windows_, bundle, sources);
      for_each_part(targets, blocking_.chunk, [&](Range chunk) {
        transform(gradients_, bundle, chunk);
        const Index first = (chunk.begin - targets.begin) * sources_;
        fft.kernels.multiply({.a = windows_.channels_by_windows(),
                              .b = gradients_.channels_by_windows(),
                              .c = row_.matrix(spectra_.data(), first, 1, sources_),
                              .rows = sources_,
                              .columns = chunk.count,
                              .depth = bundle.count,
                              .frequencies = fft.points,
                              .scale = T{1} / fft.points,
                              .adds = bundle.begin > boxes.begin});
      });
    });
  }

  void write_filters(Index part, Range targets) {
    const Index taps = shared_.layer.taps();
    for (Index i = 0; i < targets.count * sources_; ++i) {
      T* tile = &spectra_[i * row_.pitch];
      shared_.fft.inverse(row_, tile);
      T* filter = shared_.totals.part(part) + (targets.begin * sources_ + i) * taps;
      shared_.sweep.for_each_tap(shared_.sweep.phases[0], [&](const Sweep::Tap& tap) {
        filter[tap.index] = tile[row_.place(tap.pixel)];
      });
      if (!kernels<RowKernels<T>>().all_finite(filter, taps)) finite_ = false;
    }
  }

  const Attempt<T>& shared_;
  const FftBlocking& blocking_;
  std::atomic<bool>& finite_;
  const Index sources_;
  const TileRow<T> row_;
  WindowTiles<T> windows_, gradients_;
  const Scratch<T> spectra_;
  Prefetcher prefetcher_;
};

// The target channels of a task: few enough to keep the threads level. They do not change the bits.
Index choose_block(const Layer& layer, const FftBlocking& blocking, double cycles) {
  const Index wanted = ceil_div(threads_for(cycles), layer.groups * blocking.parts);
  const Index needed = ceil_div(layer.target_channels, blocking.targets);
  return ceil_div(layer.target_channels, round_up(needed, wanted));
}

template <class T>
class FftGradient final : public Schedule {
 public:
  FftGradient(const Layer& layer, double cycles)
      : blocking_(choose_fft_blocking(layer)),
        block_(choose_block(layer, blocking_, cycles)),
        cycles_(cycles) {}

  void run(const Layer& layer) const override {
    if (has_faint_gradient(layer) || !attempt(layer)) run_directly(layer);
  }

 private:
  // It fails if a result is not finite.
  bool attempt(const Layer& layer) const {
    const Attempt<T> shared(layer, blocking_, block_);
    std::atomic<bool> finite = true;
    run_tasks<Worker<T>>(layer.groups * shared.blocks * blocking_.parts, blocking_.capped(cycles_),
                         shared, &finite);
    if (finite) shared.totals.add_up();
    return finite;
  }

  const FftBlocking blocking_;
  const Index block_;
  const double cycles_;
};

}  // namespace

SchedulePtr schedule_fft_gradient(const Layer& layer, double cycles) {
  return make_float_schedule<FftGradient>(layer, cycles);
}

}  // namespace convops::cpu
