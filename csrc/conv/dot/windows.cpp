// A forward pass as dot products of each output's window with the filter, with vectors along the
// rows of taps. Under a large stride this spares sorting the source by phase.
#include <algorithm>
#include <vector>

#include "conv/dot/dot.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/partition.h"
#include "conv/tiles/writer.h"
#include "core/isa.h"
#include "core/threads.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

using namespace tuning::dot_windows;

Blocking choose_blocking(const Layer& layer, double cycles) {
  const double room = Registers(layer.arithmetic).block;
  const BoxLimits limits{
      .steps = kMostSteps,
      .window = std::max(room / layer.source_channels, kFiltersPerWindow * layer.taps()),
      .aspect = 1};
  const Blocking blocking{.box = choose_box(layer, limits),
                          .sources = layer.source_channels,
                          .targets = layer.target_channels};
  return cut_for_threads(layer, blocking,
                         {.targets = layer.target_channels, .steps = kFewestSteps, .box = limits},
                         cycles);
}

// By target channel, then source channel, then in the order of the sweep's taps.
template <class Weight>
void copy_filters(const Layer& layer, const Sweep& sweep, Weight* copy) {
  const Filter& filter = layer.filter;
  for (Index g = 0; g < layer.groups; ++g) {
    for (Index t = 0; t < layer.target_channels; ++t) {
      for (Index s = 0; s < layer.source_channels; ++s) {
        const Weight* weights = static_cast<const Weight*>(filter.at(
            g * filter.group_stride + t * filter.target_stride + s * filter.source_stride));
        for (const Sweep::Tap& tap : sweep.taps) *copy++ = weights[tap.weight];
      }
    }
  }
}

template <class Types>
class Worker {
  using Data = typename Types::Data;
  using Weight = typename Types::Weight;
  using Sum = typename Types::Sum;

 public:
  Worker(const Layer& layer, const Partition& partition, const Weight* filters)
      : layer_(layer),
        partition_(partition),
        sweep_(partition.sweep),
        kernels_(kernels<ProductKernels<Weight, Data, Sum>>()),
        filters_(filters),
        depth_(layer_.source_channels * layer_.taps()),
        steps_(volume(sweep_.size, sweep_.rank)),
        source_(layer, sweep_, Operand<Data>::source, Operand<Data>::planes, layer_.source_channels,
                kernels_.lanes),
        sums_(layer_.target_channels * steps_ + kSlack),
        writer_(layer, sweep_, TileLayout::by_phase(sweep_)),
        filter_rows_(multiples(layer_.target_channels, depth_)) {
    fill_offsets(windows_, sweep_.size, sweep_.step_pitch, sweep_.rank, 0);
    const Index taps = layer_.taps(), row = layer_.axes[layer_.inner()].taps;
    for (Index s = 0; s < layer_.source_channels; ++s) {
      for (Index t = 0; t < taps; t += row) {
        rows_of_taps_.push_back(
            {.a = s * taps + t, .b = s * source_.pitch() + sweep_.taps[t].pixel, .depth = row});
      }
    }
  }

  void run(Index index) {
    const Task task = partition_.tasks[index];
    check_interrupt();
    const Box box = sweep_.box(task.part);
    const Range channels = span_of(task.groups, task.targets, layer_.target_channels);
    const Tile<Data> window =
        source_.fetch(box, span_of(task.groups, task.sources, layer_.source_channels));
    const Sum* bias = static_cast<const Sum*>(layer_.bias);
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
  const Partition& partition_;
  const Sweep& sweep_;
  const ProductKernels<Weight, Data, Sum>& kernels_;
  const Weight* const filters_;
  const Index depth_, steps_;
  Operand<Data> source_;
  const Scratch<Sum> sums_;
  Writer<Sum> writer_;
  const std::vector<Index> filter_rows_;
  std::vector<Index> windows_;  // where each step's window starts
  std::vector<Segment> rows_of_taps_;
};

template <class Types>
struct DotWindows final : Schedule {
  DotWindows(const Layer& layer, double cycles)
      : partition(partition_boxes(layer, choose_blocking(layer, cycles), cycles, Sweep::kept)) {}

  void run(const Layer& layer) const override {
    const Scratch<typename Types::Weight> filters(layer.weights());
    copy_filters(layer, partition.sweep, filters.data());
    run_tasks<Worker<Types>>(partition, layer, partition, filters.data());
  }

  const Partition partition;
};

bool applies(const Layer& layer) {
  const Axis& row = layer.axes[layer.inner()];
  const bool has_long_rows =
      row.taps >= kShortestRow && row.dilation == 1 && row.stride <= row.taps;
  const bool groups_share_lines =
      layer.groups > 1 && (layer.source.interleaved || layer.target.interleaved);
  return layer.pass == Pass::forward && layer.is_plain_filter() && !layer.log_quantize &&
         has_long_rows && !groups_share_lines;
}

double estimate(const CostModel& m) {
  const tuning::Costs& costs = m.costs;
  const Index row = m.layer.axes[m.layer.inner()].taps;
  const double depth = m.sources * m.taps / row * m.vectors(row), outputs = m.steps * m.targets;
  const double products = m.inner({.rows = m.targets,
                                   .columns = m.steps,
                                   .depth = depth,
                                   .run = depth,
                                   .load = costs.unaligned_load});
  return m.groups * (products + costs.reduce * outputs) +
         m.read_source(CostModel::planes, /*broadcasts=*/true) + m.move_target(CostModel::planes) +
         costs.element * m.weights + costs.layer;
}

// Each lane has a chain of additions of its own, which the ragged ends of the rows make up to half
// as long again.
Index most_taps(const Layer& layer) {
  return lesser(kMostTaps, most_taps_in_a_sum(layer) * Registers(layer.arithmetic).lanes * 2 / 3);
}

}  // namespace

constexpr Algorithm kDotWindows{.name = "dot_windows",
                                .applies = applies,
                                .estimate = estimate,
                                .schedule = make_schedule<DotWindows>,
                                .most_taps = most_taps};

}  // namespace convops::cpu
