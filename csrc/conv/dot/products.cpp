// A layer with one tap, as dot products of the source's pixels with the filter's rows. For a few
// rows, as in a linear layer with a small batch, nothing is touched twice.
#include <algorithm>

#include "conv/dot/dot.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/partition.h"
#include "conv/tiles/writer.h"
#include "core/isa.h"
#include "core/threads.h"
#include "kernels/product.h"
#include "kernels/quantize.h"

namespace convops::cpu {
namespace {

using namespace tuning::dot_products;
using tuning::kChannelUnit;

Blocking choose_blocking(const Layer& layer, double cycles) {
  const Index units = even_part(ceil_div(layer.source_channels, kChannelUnit), kDeepest);
  return choose_dot_blocking(layer, units * kChannelUnit, cycles);
}

template <class Types>
class Worker {
  using Data = typename Types::Data;
  using Weight = typename Types::Weight;
  using Sum = typename Types::Sum;

 public:
  Worker(const Layer& layer, const Partition& partition)
      : layer_(layer),
        partition_(partition),
        sweep_(partition.sweep),
        blocking_(partition.blocking),
        kernels_(kernels<ProductKernels<Data, Weight, Sum>>()),
        converts_(!is_stored_as<Weight>(layer.filter.dtype) || layer.filter.source_stride != 1 ||
                  layer.log_quantize),
        rows_(volume(sweep_.size, sweep_.rank)),
        pitch_(spread_pitch<Sum>(blocking_.targets, kernels_.lanes)),
        source_(layer, sweep_, Operand<Data>::source, Operand<Data>::pixels, blocking_.sources,
                kernels_.lanes),
        tile_(rows_ * pitch_ + kSlack),
        converted_(converts_ ? kConvertedRows * source_.pitch() : 0),
        writer_(layer, sweep_, TileLayout::in_target_order(sweep_)),
        source_rows_(multiples(rows_, source_.pitch())),
        filter_rows_(multiples(blocking_.targets, layer.filter.target_stride)),
        converted_rows_(multiples(kConvertedRows, source_.pitch())) {}

  void run(Index index) {
    const Task task = partition_.tasks[index];
    const Box box = sweep_.box(task.part);
    const Range channels = span_of(task.groups, task.targets, layer_.target_channels);
    const Sum* bias = static_cast<const Sum*>(layer_.bias);
    for (Index row = 0; bias != nullptr && row < rows_; ++row) {
      std::copy_n(bias + channels.begin, channels.count, &tile_[row * pitch_]);
    }
    for_each_part(task.sources, blocking_.sources, [&](Range sources) {
      check_interrupt();
      const Tile<Data> x =
          source_.fetch(box, span_of(task.groups, sources, layer_.source_channels));
      const Segment segment{.a = 0, .b = 0, .depth = sources.count};
      for_each_part(task.targets, converts_ ? kConvertedRows : task.targets.count, [&](Range part) {
        kernels_.inner({.a = x.data,
                        .a_rows = source_rows_.data(),
                        .rows = rows_,
                        .b = filter(task.groups.begin, sources, part),
                        .b_rows = converts_ ? converted_rows_.data() : filter_rows_.data(),
                        .columns = part.count,
                        .segments = &segment,
                        .segment_count = 1,
                        .c = &tile_[part.begin - task.targets.begin],
                        .c_pitch = pitch_,
                        .add = bias != nullptr || sources.begin > 0});
      });
    });
    writer_.aim(box);
    writer_.write_pixels(channels, tile_.data(), pitch_);
  }

 private:
  const Weight* filter(Index group, Range sources, Range targets) {
    const Filter& filter = layer_.filter;
    const void* start =
        filter.at(group * filter.group_stride + sources.begin * filter.source_stride +
                  targets.begin * filter.target_stride);
    if (!converts_) return static_cast<const Weight*>(start);
    const Run run{.offset = 0, .step = filter.source_stride, .count = sources.count};
    kernels<MoveKernels<Weight>>().gather({.source = start,
                                           .dtype = filter.dtype,
                                           .lines = filter_rows_.data(),
                                           .line_count = targets.count,
                                           .runs = &run,
                                           .run_count = 1,
                                           .target = converted_.data(),
                                           .target_line = source_.pitch()});
    for (Index i = 0; layer_.log_quantize && i < targets.count; ++i) {
      Weight* row = &converted_[converted_rows_[i]];
      kernels<QuantizeKernels<Weight>>().log_quantize(row, sources.count, row, kNoMinExponent, 0);
    }
    return converted_.data();
  }

  const Layer& layer_;
  const Partition& partition_;
  const Sweep& sweep_;
  const Blocking& blocking_;
  const ProductKernels<Data, Weight, Sum>& kernels_;
  const bool converts_;
  const Index rows_, pitch_;
  Operand<Data> source_;
  const Scratch<Sum> tile_;
  const Scratch<Weight> converted_;
  Writer<Sum> writer_;
  const std::vector<Index> source_rows_, filter_rows_, converted_rows_;
};

template <class Types>
struct DotProducts final : Schedule {
  DotProducts(const Layer& layer, double cycles)
      : partition(partition_boxes(layer, choose_blocking(layer, cycles), cycles)) {}

  void run(const Layer& layer) const override {
    run_tasks<Worker<Types>>(partition, layer, partition);
  }

  const Partition partition;
};

bool applies(const Layer& layer) {
  return layer.is_weight_gradient() ? !layer.log_quantize
                                    : layer.taps() == 1 && !layer.transposed();
}

double estimate(const CostModel& m) {
  if (m.layer.is_weight_gradient()) return estimate_dot_gradient(m);
  const double depth = m.vectors(m.sources), boxes = std::ceil(m.steps / kEstimatedRows);
  const bool leaves_l1 = m.steps / boxes * m.sources > m.registers.block / tuning::kBlocksPerL1;
  const double products = m.inner({.rows = m.steps,
                                   .columns = m.targets,
                                   .depth = depth,
                                   .run = depth,
                                   .load = m.costs.dot_load,
                                   .row_load = leaves_l1 ? m.costs.dot_row_load : 1});
  // Weights whose source channels lie apart are gathered one by one, each from its own cache line.
  const bool gathers = m.sources > 1 && m.layer.filter.source_stride != 1;
  const double reading = gathers ? m.lanes * m.costs.copy : m.costs.read_weights;
  return m.groups * products + m.read_source(CostModel::pixels) + m.move_target(CostModel::pixels) +
         m.weights / m.lanes * boxes * reading + m.costs.layer;
}

SchedulePtr schedule(const Layer& layer, double cycles) {
  if (layer.is_weight_gradient()) return schedule_dot_gradient(layer, cycles);
  // Constant weights are a network's, whose other layers push them out of L2 between its calls.
  const Index cold_bytes =
      layer.constant != nullptr ? layer.weights() * item_size(layer.arithmetic) : 0;
  return make_schedule<DotProducts>(layer, std::max(cycles, cold_bytes / kColdBytesPerCycle));
}

}  // namespace

Blocking choose_dot_blocking(const Layer& layer, Index depth, double cycles) {
  const double rows = std::clamp(Registers(layer.arithmetic).block / depth, kFewestRows, kMostRows);
  const BoxLimits limits{.steps = rows, .window = rows, .aspect = 1};
  const Blocking blocking{.box = choose_box(layer, limits),
                          .sources = depth,
                          .targets = lesser(layer.target_channels, kMostTargets)};
  return cut_for_threads(layer, blocking,
                         {.targets = kChannelUnit, .steps = kFewestSteps, .box = limits}, cycles);
}

constexpr Algorithm kDotProducts{.name = "dot_products",
                                 .applies = applies,
                                 .estimate = estimate,
                                 .schedule = schedule,
                                 .converts_weights = true};

}  // namespace convops::cpu
