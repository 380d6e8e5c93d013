// Stencils with vectors along the channels, sliding along rows. A table of pointers to the window's
// pixels takes the place of a padded copy.
#include <algorithm>
#include <utility>

#include "conv/stencil/columns.h"
#include "conv/stencil/packer.h"
#include "conv/stencil/stencil.h"
#include "conv/tiles/destination.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/reader.h"
#include "conv/tiles/writer.h"
#include "conv/weights/blocks.h"
#include "conv/weights/sums.h"
#include "core/isa.h"
#include "core/scratch.h"
#include "core/threads.h"

namespace convops::cpu {
namespace {

using namespace tuning::stencil_channels;

// But for its weights, a layer of narrow groups is cut, read and written like a depthwise one.
Layer as_depthwise(Layer layer) {
  layer.groups *= std::exchange(layer.source_channels, 1);
  layer.target_channels = 1;
  return layer;
}

Partition choose_partition(const Layer& layer, Index turns, double cycles) {
  const Registers registers(layer.arithmetic);
  const Index lanes = registers.lanes;
  const Index widest =
      std::clamp<Index>(registers.block / (turns * layer.taps() * lanes), 1,
                        (layer.source.interleaved ? kMostInterleaved : kMostPlanes) / lanes);
  const Index groups = even_part(ceil_div(layer.groups, lanes), widest) * lanes;
  const double pixels = kSumBlocks * registers.block / groups;
  const BoxLimits limits{
      .steps = pixels / phase_count(layer), .window = kWindowPerSums * pixels, .aspect = kAspect};
  const Blocking blocking{.box = choose_box(layer, limits), .groups = groups};
  Granularity granularity{
      .groups = lesser(groups, kFewestShared), .steps = kFewestSteps, .box = limits};
  granularity.thresholds[layer.inner()] = shortest_slide(layer, layer.inner());
  if (layer.is_weight_gradient())
    return partition_sums(layer, blocking, granularity, kPart, cycles);
  return partition_boxes(layer, cut_for_threads(layer, blocking, granularity, cycles), cycles);
}

// Whether a kernel can reach these channels of a pixel as vectors.
template <class T>
bool is_reachable(const Tensor& tensor, Range channels, Index lanes) {
  return tensor.holds<T>() && tensor.channel_stride == 1 && channels.count >= lanes;
}

// Pointers to the pixels of a box's window: into the source where that will do, or into a copy.
template <class T>
class Window {
 public:
  Window(const Layer& layer, const Sweep& sweep, Index pitch, Index lanes, Index turns = 1)
      : source_(layer.source),
        // Turns read a block's pixels again and again, and a copy spreads those over L1's sets.
        wants_copy_(turns >= kFewestTurnsToCopy &&
                    source_.strides[layer.inner()] * sizeof(T) % tuning::kAliasingBytes == 0),
        sweep_(sweep),
        pitch_(pitch),
        lanes_(lanes),
        reader_(layer, layer.source),
        copy_((sweep.window + 1) * pitch + kSlack),
        pixels_(sweep.window) {
    std::fill_n(zeros(), pitch, T{0});
  }

  const T* const* fetch(const Box& box, Range channels) {
    reader_.aim_at_window(sweep_, box);
    if (!wants_copy_ && is_reachable<T>(source_, channels, lanes_)) {
      const T* first = static_cast<const T*>(source_.data) + channels.begin;
      std::ranges::transform(reader_.pixel_offsets(), pixels_.data(), [&](Index offset) {
        return offset == kZeros ? zeros() : first + offset;
      });
    } else {
      const Tile<T> tile = reader_.read_pixels(channels, zeros() + pitch_, pitch_);
      for (Index i = 0; i < sweep_.window; ++i) pixels_[i] = tile.data + i * pitch_;
    }
    return pixels_.data();
  }

 private:
  T* zeros() const { return copy_.data(); }

  const Tensor& source_;
  const bool wants_copy_;
  const Sweep& sweep_;
  const Index pitch_, lanes_;
  Reader<T> reader_;
  const Scratch<T> copy_;
  const Scratch<const T*> pixels_;
};

// What all three passes decide.
template <class T>
struct Tables {
  Tables(const Layer& layer, Index turns, double cycles)
      : partition(choose_partition(layer, turns, cycles)),
        lanes(Registers(layer.arithmetic).lanes),
        pitch(spread_pitch<T>(partition.blocking.groups, lanes)),
        columns(layer, partition.sweep, layer.inner(), 0, Columns::in_c_order, pitch) {}

  const Partition partition;
  const Index lanes;
  const Index pitch;  // from the channels of one pixel, or of one tap, to the next
  const Columns columns;
};

template <class Types>
class Worker {
  using Data = typename Types::Data;
  using Weight = typename Types::Weight;
  using Sum = typename Types::Sum;

 public:
  Worker(const Layer& layer, const Tables<Sum>& tables, const Layer& grouped, const Layer& filter,
         const PackedLayout& packed, const Weight* shared)
      : layer_(layer),
        tables_(tables),
        turns_(grouped.source_channels),
        sweep_(tables.partition.sweep),
        layout_(TileLayout::in_target_order(sweep_)),
        window_(layer, sweep_, tables.pitch, tables.lanes, turns_),
        weights_(filter, packed,
                 {.retention = Retention::task_channels, .task_panels = 1, .at_once = 1}, shared,
                 grouped),
        tile_(layout_.pixels * tables.pitch + kSlack),
        writer_(layer, sweep_, layout_),
        prefetcher_(layer, sweep_) {}

  void run(Index index) {
    const Task task = tables_.partition.tasks[index];
    const Box box = sweep_.box(task.part);
    const Range channels = task.groups;
    const Index lanes = tables_.lanes, pitch = tables_.pitch;
    const bool stores_directly =
        stencils_can_finish<Sum>(layer_) && is_reachable<Sum>(layer_.target, channels, lanes);

    Stencil<Data, Weight, Sum> stencil{};
    stencil.pixels = window_.fetch(box, channels);
    weights_.start(0, channels.begin);
    stencil.weights = const_cast<Weight*>(weights_.find({0, 1}, {0, turns_}, channels).data);
    stencil.turns = turns_;
    stencil.weight_turn = layer_.taps() * pitch;
    prefetcher_.aim_past(tables_.partition, index);
    prefetcher_.pace(stencil, channels.count, lanes);
    // Only copies have room up to whole vectors.
    const bool uses_operand = stores_directly || is_reachable<Data>(layer_.source, channels, lanes);
    stencil.width = uses_operand ? channels.count : round_up(channels.count, lanes);
    if (layer_.bias != nullptr)
      stencil.bias = static_cast<const Sum*>(layer_.bias) + channels.begin;
    if (stores_directly) stencil.finish = whole_finish<Sum>(layer_, 0);

    const Point strides =
        stores_directly ? target_step_strides(layer_, sweep_) : scaled(layout_.pitch, pitch);
    for (Index p = 0; p < count_of(sweep_.phases); ++p) {
      const Point size = sweep_.phase_size(box, sweep_.phases[p]);
      if (volume(size, layer_.rank) == 0) continue;
      tables_.columns.describe(stencil, p, size, layer_.rank, strides, strips_);
      stencil.target = stores_directly ? static_cast<Sum*>(layer_.target.data) + channels.begin +
                                             target_offset(layer_, sweep_, box, sweep_.phases[p])
                                       : &tile_[layout_.phase_start(sweep_, p) * pitch];
      kernels<StencilKernels<Data, Weight, Sum>>().across_channels(stencil);
    }
    if (stores_directly) return;
    writer_.aim(box);
    writer_.write_pixels(channels, tile_.data(), pitch);
  }

 private:
  const Layer& layer_;
  const Tables<Sum>& tables_;
  const Index turns_;
  const Sweep& sweep_;
  const TileLayout layout_;
  Window<Data> window_;
  WeightBlocks<Weight, TurnPacker<Weight>> weights_;
  const Scratch<Sum> tile_;
  Writer<Sum> writer_;
  Prefetcher prefetcher_;
  std::vector<Strip> strips_;
};

template <class Types>
struct StencilChannels final : Schedule {
  using Weight = typename Types::Weight;

  StencilChannels(const Layer& layer, double cycles)
      : tables(as_depthwise(layer), layer.source_channels, cycles),
        packed{.points = layer.taps(),
               .depth = layer.source_channels,
               .width = tables.partition.blocking.groups,
               .pitch = tables.pitch},
        shared(side_by_side(layer), packed,
               [&] { return start_key(FormKind::depthwise_panels, layer); }) {}

  void run(const Layer& layer) const override {
    const Layer filter = side_by_side(layer);
    const Weight* weights = shared.template get<TurnPacker<Weight>>(filter, layer);
    run_tasks<Worker<Types>>(tables.partition, as_depthwise(layer), tables, layer, filter, packed,
                             weights);
  }

  const Tables<typename Types::Sum> tables;
  const PackedLayout packed;  // a panel for the channels of each task
  const SharedBlocks<Weight> shared;
};

template <class T>
class GradientWorker {
 public:
  GradientWorker(const Layer& layer, const Tables<T>& tables, const WeightSums<T>& totals)
      : layer_(layer),
        tables_(tables),
        sweep_(tables.partition.sweep),
        totals_(totals),
        taps_(layer.taps()),
        window_(layer, sweep_, tables.pitch, tables.lanes),
        reader_(layer, layer.target),
        tile_(volume(sweep_.size, layer.rank) * tables.pitch + kSlack),
        sums_(taps_ * tables.pitch),
        prefetcher_(layer, sweep_) {}

  void run(Index index) {
    const Task task = tables_.partition.tasks[index];
    const Range channels = task.groups, boxes = tables_.partition.boxes_of(task);
    Stencil<T> stencil{};
    stencil.weights = sums_.data();
    stencil.width = greater(channels.count, tables_.lanes);
    std::fill_n(sums_.data(), taps_ * tables_.pitch, T{0});
    for (Index b = boxes.begin; b < boxes.end(); ++b) {
      check_interrupt();
      const Box box = sweep_.box(b);
      stencil.pixels = window_.fetch(box, channels);
      prefetcher_.aim_past(tables_.partition, index, b);
      prefetcher_.pace(stencil, channels.count, tables_.lanes);
      const Point strides = fetch_gradient(box, channels, stencil.target);
      tables_.columns.describe(stencil, 0, box.size, layer_.rank, strides, strips_);
      kernels<StencilKernels<T>>().gradient_across_channels(stencil);
    }
    close_up_ragged_sums(stencil.width);
    transpose<T>({.source = sums_.data(),
                  .source_pitch = tables_.pitch,
                  .rows = taps_,
                  .columns = channels.count,
                  .target = totals_.part(task.part) + channels.begin * taps_,
                  .target_pitch = taps_});
  }

 private:
  // Points `pixels` at a box of the target, in place or in a copy, and returns their strides.
  Point fetch_gradient(const Box& box, Range channels, T*& pixels) {
    const Tensor& target = layer_.target;
    if (is_reachable<T>(target, channels, tables_.lanes)) {
      pixels = static_cast<T*>(target.data) + channels.begin +
               dot(box.begin, target.strides, layer_.rank);
      return target.strides;
    }
    reader_.aim_at_target(box);
    reader_.read_pixels(channels, pixels = tile_.data(), tables_.pitch);
    return dense_strides(box.size, layer_.rank, tables_.pitch);
  }

  // The kernel's last vector overlaps the one before it, so the ragged sums are in its last lanes.
  void close_up_ragged_sums(Index width) const {
    const Index lanes = tables_.lanes, ragged = width % lanes;
    for (Index t = 0; ragged > 0 && t < taps_; ++t) {
      T* last = &sums_[t * tables_.pitch + width - ragged];
      std::copy(last + lanes - ragged, last + lanes, last);
    }
  }

  const Layer& layer_;
  const Tables<T>& tables_;
  const Sweep& sweep_;
  const WeightSums<T>& totals_;
  const Index taps_;
  Window<T> window_;
  Reader<T> reader_;
  const Scratch<T> tile_, sums_;
  Prefetcher prefetcher_;
  std::vector<Strip> strips_;
};

template <class T>
struct StencilChannelsGradient final : Schedule {
  StencilChannelsGradient(const Layer& layer, double cycles) : tables(layer, 1, cycles) {}

  void run(const Layer& layer) const override {
    const WeightSums<T> totals(layer, tables.partition.tasks.parts());
    run_tasks<GradientWorker<T>>(tables.partition, layer, tables, totals);
    totals.add_up();
  }

  const Tables<T> tables;
};

bool applies(const Layer& layer) {
  const Index width = layer.source_channels;
  const Index widest =
      layer.is_weight_gradient() ? 1 : lesser(kMostTurns, Registers(layer.arithmetic).lanes);
  return layer.target_channels == width && widest % width == 0 && layer.groups > 1 &&
         !layer.log_quantize;
}

double estimate(const CostModel& m) {
  const Layer& layer = m.layer;
  const tuning::Costs& costs = m.costs;
  const double step = m.sources * m.taps * estimate_sliding(m, layer.inner(), costs.stencil_load) +
                      costs.store * m.phases;
  const bool packs_singly = m.sources > 1 && layer.constant == nullptr;
  const bool fills_a_vector = m.groups * m.sources >= m.lanes;
  const bool reads_in_place = layer.source.interleaved && fills_a_vector;
  const bool stores_directly = layer.target.interleaved && fills_a_vector;
  return m.steps * m.vectors(m.groups * m.sources) * step +
         (packs_singly ? costs.element * m.weights : 0) +
         (reads_in_place ? costs.pixel_pointer * m.window : m.read_source(CostModel::pixels)) +
         (stores_directly ? 0 : m.move_target(CostModel::pixels)) + costs.layer + costs.group;
}

SchedulePtr schedule(const Layer& layer, double cycles) {
  return layer.is_weight_gradient() ? make_float_schedule<StencilChannelsGradient>(layer, cycles)
                                    : make_schedule<StencilChannels>(layer, cycles);
}

}  // namespace

constexpr Algorithm kStencilChannels{
    .name = "stencil_channels", .applies = applies, .estimate = estimate, .schedule = schedule};

}  // namespace convops::cpu
