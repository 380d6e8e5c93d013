// A forward pass as dot products of each output's window with the filter, with vectors along the
// rows of taps. Under a large stride this spares sorting the source by phase.
#include <algorithm>
#include <vector>

#include "conv/algorithms.h"
#include "conv/tiles/blocking.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/writer.h"
#include "core/isa.h"
#include "core/threads.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

Blocking choose_blocking(const Layer& layer, double cycles) {
  constexpr double kMostSteps = 1024, kFewestSteps = 16;
  const double room = Registers(layer.arithmetic).block;
  // Boxes read their borders again, so even under a long filter a box has several windows' room.
  const BoxLimits limits{kMostSteps, std::max(room / layer.source_channels, 4.0 * layer.taps()), 1};
  const Blocking blocking{choose_box(layer, limits), 1, layer.source_channels,
                          layer.target_channels};
  return share_out(layer, blocking,
                   {.targets = layer.target_channels, .steps = kFewestSteps, .box = limits},
                   cycles);
}

// By target channel, then source channel, then in the order of the sweep's taps.
template <class T>
void copy_filters(const Sweep& sweep, T* copy) {
  const Layer& layer = sweep.layer;
  const Filter& filter = layer.filter;
  for (Index g = 0; g < layer.groups; ++g) {
    for (Index t = 0; t < layer.target_channels; ++t) {
      for (Index s = 0; s < layer.source_channels; ++s) {
        const T* weights = static_cast<const T*>(filter.at(
            g * filter.group_stride + t * filter.target_stride + s * filter.source_stride));
        for (const Sweep::Tap& tap : sweep.taps) *copy++ = weights[tap.weight];
      }
    }
  }
}

template <class T>
class Worker {
 public:
  Worker(const Sweep& sweep, const T* filters)
      : layer_(sweep.layer),
        sweep_(sweep),
        kernels_(kernels<ProductKernels<T>>()),
        filters_(filters),
        depth_(layer_.source_channels * layer_.taps()),
        steps_(volume(sweep.size, sweep.rank)),
        source_(sweep, Operand<T>::source, Operand<T>::planes, layer_.source_channels,
                kernels_.lanes),
        sums_(layer_.target_channels * steps_ + kSlack),
        writer_(sweep, TileLayout::by_phase(sweep)),
        filter_rows_(multiples(layer_.target_channels, depth_)) {
    fill_offsets(windows_, sweep.size, sweep.step_pitch, sweep.rank, 0);
    const Index taps = layer_.taps(), row = layer_.axes[layer_.inner()].taps;
    for (Index s = 0; s < layer_.source_channels; ++s) {
      for (Index t = 0; t < taps; t += row) {
        rows_of_taps_.push_back({s * taps + t, s * source_.pitch() + sweep.taps[t].pixel, row});
      }
    }
  }

  void run(const Task& task) {
    check_interrupt();
    const Box box = sweep_.box(task.piece);
    const Range channels = span_of(task.groups, task.targets, layer_.target_channels);
    const Tile<T> window =
        source_.fetch(box, span_of(task.groups, task.sources, layer_.source_channels));
    const T* bias = static_cast<const T*>(layer_.bias);
    for (Index c = 0; bias != nullptr && c < channels.count; ++c) {
      std::fill_n(&sums_[c * steps_], steps_, bias[channels.begin + c]);
    }
    kernels_.inner({.a = filters_ + channels.begin * depth_,
                    .a_rows = filter_rows_.data(),
                    .rows = channels.count,
                    .b = window.data,
                    .b_rows = windows_.data(),
                    .columns = steps_,
                    .segments = rows_of_taps_.data(),
                    .segment_count = count_of(rows_of_taps_),
                    .c = sums_.data(),
                    .c_pitch = steps_,
                    .add = bias != nullptr});
    writer_.aim(box);
    writer_.write_planes(channels, sums_.data(), steps_);
  }

 private:
  const Layer& layer_;
  const Sweep& sweep_;
  const ProductKernels<T>& kernels_;
  const T* const filters_;
  const Index depth_, steps_;
  Operand<T> source_;
  const Scratch<T> sums_;
  Writer<T> writer_;
  const std::vector<Index> filter_rows_;
  std::vector<Index> windows_;  // where that of each step starts
  std::vector<Segment> rows_of_taps_;
};

}  // namespace

void dot_windows(const Layer& layer, double cycles) {
  const Blocking blocking = choose_blocking(layer, cycles);
  const Sweep sweep(layer, blocking.box, Sweep::kept);
  const Tasks tasks(layer, blocking, sweep.boxes);
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    const Scratch<T> filters(layer.weights());
    copy_filters(sweep, filters.data());
    parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
      Worker<T> worker(sweep, filters.data());
      for (Index i = 0; queue.next(i);) worker.run(tasks[i]);
    });
  });
}

}  // namespace convops::cpu
