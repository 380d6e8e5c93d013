// A layer with one tap, as dot products of the source's pixels with the filter's rows. For a few
// rows, as in a linear layer with a small batch, nothing is touched twice.
#include <algorithm>

#include "conv/algorithms.h"
#include "conv/tiles/blocking.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/writer.h"
#include "core/isa.h"
#include "core/threads.h"
#include "kernels/product.h"
#include "kernels/quantize.h"

namespace convops::cpu {
namespace {

constexpr Index kConvertedRows = 8;

Blocking choose_blocking(const Layer& layer, double cycles) {
  const Registers registers(layer.arithmetic);
  const Index depth = even_part(ceil_div(layer.source_channels, 16), 512) * 16;
  const double rows = std::clamp<Index>(registers.block / depth, 10, 256);
  const BoxLimits limits{rows, rows, 1};
  const Blocking blocking{choose_box(layer, limits), 1, depth, lesser(layer.target_channels, 128)};
  return share_out(layer, blocking, {.targets = 16, .steps = 32, .box = limits}, cycles);
}

template <class T>
class Worker {
 public:
  Worker(const Sweep& sweep, const Blocking& blocking)
      : layer_(sweep.layer),
        sweep_(sweep),
        blocking_(blocking),
        kernels_(kernels<ProductKernels<T>>()),
        converts_(layer_.filter.dtype != kArithmeticType<T> || layer_.filter.source_stride != 1 ||
                  layer_.log_quantize),
        rows_(volume(sweep.size, sweep.rank)),
        pitch_(spread_pitch<T>(blocking.targets, kernels_.lanes)),
        source_(sweep, Operand<T>::source, Operand<T>::pixels, blocking.sources, kernels_.lanes),
        tile_(rows_ * pitch_ + kSlack),
        converted_(converts_ ? kConvertedRows * source_.pitch() : 0),
        writer_(sweep, TileLayout::interlaced(sweep)),
        source_rows_(multiples(rows_, source_.pitch())),
        filter_rows_(multiples(blocking.targets, layer_.filter.target_stride)),
        converted_rows_(multiples(kConvertedRows, source_.pitch())) {}

  void run(const Task& task) {
    const Box box = sweep_.box(task.piece);
    const Range channels = span_of(task.groups, task.targets, layer_.target_channels);
    const T* bias = static_cast<const T*>(layer_.bias);
    for (Index row = 0; bias != nullptr && row < rows_; ++row) {
      std::copy_n(bias + channels.begin, channels.count, &tile_[row * pitch_]);
    }
    for_each_part(task.sources, blocking_.sources, [&](Range sources) {
      check_interrupt();
      const Tile<T> x = source_.fetch(box, span_of(task.groups, sources, layer_.source_channels));
      const Segment segment{0, 0, sources.count};
      for_each_part(task.targets, converts_ ? kConvertedRows : task.targets.count, [&](Range part) {
        kernels_.inner({x.data, source_rows_.data(), rows_,
                        filter(task.groups.begin, sources, part),
                        converts_ ? converted_rows_.data() : filter_rows_.data(), part.count,
                        &segment, 1, &tile_[part.begin - task.targets.begin], pitch_,
                        bias != nullptr || sources.begin > 0});
      });
    });
    writer_.aim(box);
    writer_.write_pixels(channels, tile_.data(), pitch_);
  }

 private:
  const T* filter(Index group, Range sources, Range targets) {
    const Filter& filter = layer_.filter;
    const void* start =
        filter.at(group * filter.group_stride + sources.begin * filter.source_stride +
                  targets.begin * filter.target_stride);
    if (!converts_) return static_cast<const T*>(start);
    const Run run{0, filter.source_stride, sources.count};
    kernels<MoveKernels<T>>().gather({start, filter.dtype, filter_rows_.data(), targets.count, &run,
                                      1, converted_.data(), source_.pitch()});
    for (Index i = 0; layer_.log_quantize && i < targets.count; ++i) {
      T* row = &converted_[converted_rows_[i]];
      kernels<QuantizeKernels<T>>().log_quantize(row, sources.count, row, kNoMinExponent, 0);
    }
    return converted_.data();
  }

  const Layer& layer_;
  const Sweep& sweep_;
  const Blocking& blocking_;
  const ProductKernels<T>& kernels_;
  const bool converts_;
  const Index rows_, pitch_;
  Operand<T> source_;
  const Scratch<T> tile_, converted_;
  Writer<T> writer_;
  const std::vector<Index> source_rows_, filter_rows_, converted_rows_;
};

}  // namespace

void dot_products(const Layer& layer, double cycles) {
  const Blocking blocking = choose_blocking(layer, cycles);
  const Sweep sweep(layer, blocking.box);
  const Tasks tasks(layer, blocking, sweep.boxes);
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
      Worker<T> worker(sweep, blocking);
      for (Index i = 0; queue.next(i);) worker.run(tasks[i]);
    });
  });
}

}  // namespace convops::cpu
