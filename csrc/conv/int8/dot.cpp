// A layer with one tap and few rows, as dot products with the weights where they lie.
#include "conv/dot/dot.h"
#include "conv/int8/int8.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/partition.h"
#include "conv/tiles/writer.h"

namespace convops::cpu {
namespace {

using tuning::kChannelUnit;

// No sum is longer than kLongestInt32Sum, so each takes all the source channels at once.
Blocking choose_blocking(const Layer& layer, double cycles) {
  return choose_dot_blocking(layer, layer.source_channels, cycles);
}

class Worker {
 public:
  Worker(const Layer& layer, const Partition& partition)
      : layer_(layer),
        partition_(partition),
        rows_(volume(partition.sweep.size, layer.rank)),
        pitch_(spread_pitch<WordSum>(partition.blocking.targets, kChannelUnit)),
        source_(layer, partition.sweep, Operand<Pair>::source, Operand<Pair>::pixels,
                layer.source_channels, kChannelUnit),
        tile_(rows_ * pitch_ + kSlack),
        writer_(layer, partition.sweep, TileLayout::in_target_order(partition.sweep)) {}

  void run(Index index) {
    const Task task = partition_.tasks[index];
    const Box box = partition_.sweep.box(task.part);
    const Range channels = span_of(task.groups, task.targets, layer_.target_channels);
    const Tile<Pair> x =
        source_.fetch(box, span_of(task.groups, task.sources, layer_.source_channels));
    const Filter filter =
        layer_.slice_channels(task.groups.begin, task.targets.begin, channels.count).filter;
    dot_kernels<WordProductKernels>().dots({.a = x.data,
                                            .a_pitch = x.pixel_pitch,
                                            .rows = rows_,
                                            .b = static_cast<const std::uint8_t*>(filter.data),
                                            .dtype = filter.dtype,
                                            .zero_points = filter.zero_points,
                                            .b_pitch = filter.target_stride,
                                            .columns = channels.count,
                                            .depth = layer_.stored_channels,
                                            .c = tile_.data(),
                                            .c_pitch = pitch_});
    writer_.aim(box);
    writer_.write_pixels(channels, tile_.data(), pitch_);
  }

 private:
  const Layer& layer_;
  const Partition& partition_;
  const Index rows_, pitch_;
  Operand<Pair> source_;
  const Scratch<WordSum> tile_;
  Writer<WordSum> writer_;
};

class Int8Dot final : public Schedule {
 public:
  Int8Dot(const Layer& view, double cycles)
      : partition_(partition_boxes(view, choose_blocking(view, cycles), cycles)) {}

  void run(const Layer& layer) const override {
    run_tasks<Worker>(partition_, in_words(layer, kChannelsIn<Pair>), partition_);
  }

 private:
  const Partition partition_;
};

bool applies(const Layer& layer) {
  return layer.taps() == 1 && !layer.transposed() && layer.filter.source_stride == 1;
}

double estimate(const CostModel& m) {
  using namespace tuning::int8;
  const double vectors = m.vectors(m.sources / kChannelsIn<Pair>);
  const double row =
      kDotFactor * dot_kernels<WordProductKernels>().slots_per_pair * vectors + m.costs.reduce / 2;
  return m.groups * m.targets * (m.steps * row + vectors * kDotWeights) +
         m.read_source(CostModel::pixels) + m.rescale() + m.costs.layer;
}

SchedulePtr schedule(const Layer& layer, double cycles) {
  return std::make_unique<Int8Dot>(in_words(layer, kChannelsIn<Pair>), cycles);
}

}  // namespace

constexpr Algorithm kInt8Dot{.name = "int8_dot",
                             .applies = applies,
                             .estimate = estimate,
                             .schedule = schedule,
                             .converts_weights = true};

}  // namespace convops::cpu
