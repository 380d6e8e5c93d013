// Stencils with vectors along the rows of a plane, sliding down its columns.
#include <algorithm>

#include "conv/stencil/columns.h"
#include "conv/stencil/stencil.h"
#include "conv/tiles/destination.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/planar.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/writer.h"
#include "conv/weights/sums.h"
#include "core/isa.h"
#include "core/threads.h"

namespace convops::cpu {
namespace {

using namespace tuning::stencil_pixels;

Partition choose_partition(const Layer& layer, double cycles) {
  const Registers registers(layer.arithmetic);
  const Index sources = layer.source_channels, targets = layer.target_channels;
  const Index unit = group_unit(layer), phases = phase_count(layer);
  const double room = unit * sources > 1 ? registers.block : registers.block / kPlanesPerBlock;
  BoxLimits limits =
      planar_limits(layer, registers, room, unit * sources, room / (unit * targets * phases));
  limits.granule[layer.inner() - 1] = kStencilOutputs;
  // A plane's images are far apart, so a box that held several would be read in scattered pieces.
  if (layer.rank > 2 && layer.axes[0].taps == 1 && layer.groups > 1) {
    const Point steps = step_counts(layer);
    double image = 1;
    for (int a = 1; a < layer.rank; ++a) image *= round_up(steps[a], limits.granule[a]);
    limits.steps = std::min(limits.steps, image);
  }
  Granularity granularity{
      .groups = unit, .sources = sources, .targets = targets, .steps = kFewestSteps, .box = limits};
  granularity.thresholds[layer.inner() - 1] = shortest_slide(layer, layer.inner() - 1);
  Blocking blocking{
      .box = trimmed(layer, choose_box(layer, limits)), .sources = sources, .targets = targets};
  blocking.groups = groups_in_l1(layer, registers, unit,
                                 kHeldPerWindow * window_volume(layer, blocking.box) * sources);
  if (layer.is_weight_gradient())
    return partition_sums(layer, blocking, granularity, kPart, cycles);
  blocking = cut_for_threads(layer, blocking, granularity, cycles);
  blocking.box = trimmed(layer, blocking.box);
  return partition_boxes(layer, blocking, cycles);
}

// What all three passes decide.
template <class Data>
struct Tables {
  Tables(const Layer& layer, double cycles)
      : partition(choose_partition(layer, cycles)),
        lanes(Registers(layer.arithmetic).lanes),
        plane(Operand<Data>::plane_pitch(partition.sweep.window, lanes)),
        columns(layer, partition.sweep, layer.inner() - 1, plane,
                layer.is_weight_gradient() ? Columns::in_c_order : Columns::in_filter) {}

  Operand<Data> make_planes(const Layer& layer, typename Operand<Data>::Side side) const {
    const Blocking& blocking = partition.blocking;
    const Index channels = side == Operand<Data>::source ? blocking.sources : blocking.targets;
    return {layer, partition.sweep, side, Operand<Data>::planes, blocking.groups * channels, lanes};
  }

  const Partition partition;
  const Index lanes;
  const Index plane;  // from one channel of a window to the next
  const Columns columns;
};

// From one channel's plane to the next, and from one group's or target channel's weights.
struct PlaneStrides {
  Index source, target, group_weights, target_weights;
};

// Runs `kernel` for each target channel of so many groups. The stencil points at the first.
template <class... Types, class Kernel>
void for_each_plane(const Layer& layer, Index groups, Stencil<Types...> stencil,
                    const PlaneStrides& strides, const Kernel& kernel) {
  const Index targets = layer.target_channels,
              group_source = layer.source_channels * strides.source;
  // One call takes the channels of a group, or all the groups if each has just one.
  const bool across_groups = targets == 1;
  stencil.target_plane = strides.target;
  stencil.bias_plane = 1;
  stencil.planes = across_groups ? groups : targets;
  stencil.source_plane = across_groups ? group_source : 0;
  stencil.weight_plane = across_groups ? strides.group_weights : strides.target_weights;
  kernel(stencil);
  for (Index g = 1; !across_groups && g < groups; ++g) {
    stencil.source += group_source;
    stencil.target += targets * strides.target;
    stencil.weights += strides.group_weights;
    if (stencil.bias != nullptr) stencil.bias += targets;
    kernel(stencil);
  }
}

template <class Types>
class Worker {
  using Data = typename Types::Data;
  using Weight = typename Types::Weight;
  using Sum = typename Types::Sum;

 public:
  Worker(const Layer& layer, const Tables<Data>& tables)
      : layer_(layer),
        tables_(tables),
        partition_(tables.partition),
        sweep_(partition_.sweep),
        stores_directly_(stencils_can_finish<Sum>(layer) &&
                         target_step_strides(layer, sweep_)[layer.inner()] == 1),
        layout_(TileLayout::by_phase(sweep_)),
        plane_(stores_directly_ ? layer.target.channel_stride
                                : spread_pitch<Sum>(layout_.pixels, tables.lanes)),
        window_(tables.make_planes(layer, Operand<Data>::source)),
        tile_(stores_directly_
                  ? 0
                  : partition_.blocking.groups * partition_.blocking.targets * plane_ + kSlack),
        writer_(layer, sweep_, layout_),
        prefetcher_(layer, sweep_) {}

  void run(Index index) {
    const Task task = partition_.tasks[index];
    prefetcher_.aim_past(partition_, index);
    const Box box = sweep_.box(task.part);
    const Range channels = span_of(task.groups, task.targets, layer_.target_channels);
    const Filter& filter = layer_.filter;
    Stencil<Data, Weight, Sum> stencil{};
    stencil.source =
        window_.fetch(box, span_of(task.groups, task.sources, layer_.source_channels)).data;
    stencil.weights = static_cast<Weight*>(filter.at(task.groups.begin * filter.group_stride));
    if (layer_.bias != nullptr)
      stencil.bias = static_cast<const Sum*>(layer_.bias) + channels.begin;
    prefetcher_.pace(stencil, channels.count, tables_.lanes);
    if (stores_directly_) stencil.finish = whole_finish<Sum>(layer_, 0);

    const Point strides = stores_directly_ ? target_step_strides(layer_, sweep_) : layout_.pitch;
    for (Index p = 0; p < count_of(sweep_.phases); ++p) {
      const Point size = sweep_.phase_size(box, sweep_.phases[p]);
      if (volume(size, layer_.rank) == 0) continue;
      tables_.columns.describe(stencil, p, size, layer_.inner(), strides, strips_);
      stencil.width = size[layer_.inner()];
      stencil.target = stores_directly_
                           ? static_cast<Sum*>(layer_.target.data) + channels.begin * plane_ +
                                 target_offset(layer_, sweep_, box, sweep_.phases[p])
                           : &tile_[p * layout_.phase_pitch];
      for_each_plane(layer_, task.groups.count, stencil,
                     {.source = tables_.plane,
                      .target = plane_,
                      .group_weights = filter.group_stride,
                      .target_weights = filter.target_stride},
                     kernels<StencilKernels<Data, Weight, Sum>>().across_pixels);
    }
    if (stores_directly_) return;
    writer_.aim(box);
    writer_.write_planes(channels, tile_.data(), plane_);
  }

 private:
  const Layer& layer_;
  const Tables<Data>& tables_;
  const Partition& partition_;
  const Sweep& sweep_;
  const bool stores_directly_;
  const TileLayout layout_;
  const Index plane_;  // from one channel of the sums to the next
  Operand<Data> window_;
  const Scratch<Sum> tile_;
  Writer<Sum> writer_;
  Prefetcher prefetcher_;
  std::vector<Strip> strips_;
};

template <class Types>
struct StencilPixels final : Schedule {
  StencilPixels(const Layer& layer, double cycles) : tables(layer, cycles) {}

  void run(const Layer& layer) const override {
    run_tasks<Worker<Types>>(tables.partition, layer, tables);
  }

  const Tables<typename Types::Data> tables;
};

template <class T>
class GradientWorker {
 public:
  GradientWorker(const Layer& layer, const Tables<T>& tables, const WeightSums<T>& totals)
      : layer_(layer),
        tables_(tables),
        partition_(tables.partition),
        sweep_(partition_.sweep),
        totals_(totals),
        filter_size_(layer.source_channels * layer.taps()),
        window_(tables.make_planes(layer, Operand<T>::source)),
        gradient_(tables.make_planes(layer, Operand<T>::target)),
        sums_(filter_size_ * tables.lanes),
        prefetcher_(layer, sweep_) {}

  void run(Index index) {
    const Task task = partition_.tasks[index];
    const Range boxes = partition_.boxes_of(task);
    const Range channels = span_of(task.groups, task.targets, layer_.target_channels);
    T* weights = totals_.part(task.part) + totals_.offset(task.groups.begin, 0, 0);
    std::fill_n(weights, channels.count * filter_size_, T{0});
    const auto kernel = [&](const Stencil<T>& planes) {
      kernels<StencilKernels<T>>().gradient_across_pixels(planes, sums_.data());
    };
    for (Index i = boxes.begin; i < boxes.end(); ++i) {
      check_interrupt();
      const Box box = sweep_.box(i);
      const Tile<T> gy = gradient_.fetch(box, channels, /*in_place=*/true);
      Stencil<T> stencil{};
      stencil.source =
          window_.fetch(box, span_of(task.groups, task.sources, layer_.source_channels)).data;
      stencil.target = const_cast<T*>(gy.data);
      stencil.weights = weights;
      prefetcher_.aim_past(partition_, index, i);
      prefetcher_.pace(stencil, channels.count, tables_.lanes);
      stencil.width = box.size[layer_.inner()];
      tables_.columns.describe(stencil, 0, box.size, layer_.inner(),
                               dense_strides(sweep_.size, layer_.rank), strips_);
      for_each_plane(layer_, task.groups.count, stencil,
                     {.source = tables_.plane,
                      .target = gy.channel_pitch,
                      .group_weights = layer_.target_channels * filter_size_,
                      .target_weights = filter_size_},
                     kernel);
    }
  }

 private:
  const Layer& layer_;
  const Tables<T>& tables_;
  const Partition& partition_;
  const Sweep& sweep_;
  const WeightSums<T>& totals_;
  const Index filter_size_;  // the weights of one target channel
  Operand<T> window_, gradient_;
  const Scratch<T> sums_;
  Prefetcher prefetcher_;
  std::vector<Strip> strips_;
};

template <class T>
struct StencilPixelsGradient final : Schedule {
  StencilPixelsGradient(const Layer& layer, double cycles) : tables(layer, cycles) {}

  void run(const Layer& layer) const override {
    const WeightSums<T> totals(layer, tables.partition.tasks.parts());
    run_tasks<GradientWorker<T>>(tables.partition, layer, tables, totals);
    totals.add_up();
  }

  const Tables<T> tables;
};

bool applies(const Layer& layer) {
  const bool has_columns = layer.rank > 1 && layer.axes[layer.inner() - 1].taps > 1;
  return has_columns && !layer.log_quantize && layer.source_channels <= kMostChannels &&
         layer.target_channels <= kMostChannels &&
         layer.source_channels * layer.taps() <= kMostTaps;
}

double estimate(const CostModel& m) {
  const Layer& layer = m.layer;
  const tuning::Costs& costs = m.costs;
  const double row = m.size[layer.inner()], vectors = m.steps / row * m.vectors(row);
  const double products = m.weights * estimate_sliding(m, layer.inner() - 1, costs.unaligned_load);
  const double reductions =
      layer.is_weight_gradient() ? m.weights * std::max(1.0, m.steps / kEstimatedSteps) : 0;
  const bool in_place = !layer.target.interleaved && m.phases == 1;
  return vectors * (products + m.groups * m.targets * costs.store) +
         costs.stencil_reduce * costs.reduce * reductions + m.read_source(CostModel::planes) +
         (in_place ? 0 : m.move_target(CostModel::planes)) + costs.layer;
}

SchedulePtr schedule(const Layer& layer, double cycles) {
  return layer.is_weight_gradient() ? make_float_schedule<StencilPixelsGradient>(layer, cycles)
                                    : make_schedule<StencilPixels>(layer, cycles);
}

}  // namespace

constexpr Algorithm kStencilPixels{
    .name = "stencil_pixels", .applies = applies, .estimate = estimate, .schedule = schedule};

}  // namespace convops::cpu
