// Rows are the steps of a box, broadcast from its window. Columns are target channels.
#include <algorithm>
#include <functional>

#include "conv/gemm/gemm.h"
#include "conv/tiles/borders.h"
#include "conv/tiles/destination.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/writer.h"
#include "conv/weights/blocks.h"
#include "conv/weights/split.h"
#include "conv/weights/stream.h"
#include "conv/weights/word_packer.h"
#include "core/isa.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

using namespace tuning::gemm_channels;

// The input gradient of a linear layer finds its weights in rows of target channels already, and so
// does a forward pass if they are transposed.
bool may_skip_packing(const Layer& layer) {
  const Registers registers(layer.arithmetic);
  const bool is_wide = registers.panel * item_size(layer.arithmetic) >= kWidePanelBytes;
  return (layer.transposed() || layer.filter.target_stride == 1) && layer.taps() == 1 &&
         layer.groups == 1 &&
         step_count(layer) <= (is_wide ? kUnpackedRowsIfWide : kUnpackedRows) &&
         layer.target_channels >= registers.lanes && !layer.log_quantize && !layer.is_in_words() &&
         layer.constant == nullptr;
}

// A block of weights stays in L2, or one phase's share of it does.
PackedLayout choose_layout(const Layer& layer, const Registers& registers, bool in_place) {
  const Index targets = layer.target_channels, taps = layer.taps();
  const Index width =
      in_place ? registers.panel_for(targets, step_count(layer)) : registers.panel_for(targets);
  const Index fit = registers.block * lesser(phase_count(layer), kPhasesPerBlock) / (taps * width);
  return {.points = taps,
          .depth = even_part(layer.source_channels, std::clamp<Index>(fit, 1, kDeepest)),
          .width = width};
}

// Groups of one block each are taken together, for reads and writes of a useful length.
Index groups_at_once(const Layer& layer, const Registers& registers, const PackedLayout& packed) {
  if (packed.depth < layer.source_channels || packed.width < layer.target_channels) return 1;
  const Index fit = lesser(kGroupChannels / greater(packed.depth, packed.width),
                           registers.block / packed.block_size());
  return even_part(layer.groups, greater(fit, 1));
}

BoxLimits box_limits(const Layer& layer, const Registers& registers, const PackedLayout& packed,
                     Index groups) {
  const double held =
      groups * round_up(packed.depth, layer.source.interleaved ? registers.lanes : 1);
  const double most_steps = kSumBlocks * registers.block / (phase_count(layer) * packed.width);
  if (layer.weights() > registers.block && step_count(layer) <= kSingleBoxSteps) {
    return {.steps = most_steps,
            .window = kSingleBoxWindowBlocks * registers.block / held,
            .aspect = kAspect};
  }
  const double steps =
      steps_for_a_task(groups * packed.depth * packed.points * layer.target_channels);
  return {.steps = std::min(steps, most_steps),
          .window = kWindowBlocks * registers.block / held,
          .aspect = kAspect};
}

bool should_stream(const Layer& layer, const PackedLayout& packed) {
  namespace streaming = tuning::streaming;
  const Index steps = step_count(layer);
  return packed.is_shared(layer) && layer.groups == 1 && steps >= streaming::kFewestSteps &&
         steps <= streaming::kMostSteps &&
         layer.weights() * item_size(layer.arithmetic) >= streaming::kBytes;
}

struct Choices {
  bool stores_directly, weights_in_place, streams_weights;
  PackedLayout packed;
  Blocking blocking;
  Retention retention;
  Index panels_at_once;  // whose weights stay in L2 while the rows pass
  Tasks::Neighbours neighbours;
};

Choices choose(const Layer& layer, bool kernels_finish, double cycles) {
  const Registers registers(layer.arithmetic);
  const Index targets = layer.target_channels;
  const bool weights_in_place = may_skip_packing(layer) && layer.filter.target_stride == 1 &&
                                layer.filter.source_stride == targets;
  const PackedLayout packed = choose_layout(layer, registers, weights_in_place);
  // The target of a layer in words cannot hold the sums of one block until the next.
  const bool stores_directly = kernels_finish && layer.target.channel_stride == 1 &&
                               (!layer.is_in_words() || (packed.depth == layer.source_channels &&
                                                         targets % registers.lanes == 0));
  const Index groups = groups_at_once(layer, registers, packed);
  const BoxLimits limits = box_limits(layer, registers, packed, groups);
  Blocking blocking{.box = choose_box(layer, limits),
                    .groups = groups,
                    .sources = packed.depth,
                    .targets = packed.panels(layer) * packed.width};

  // Sums that are read again must stay in L2 too.
  if (!stores_directly || packed.depth < layer.source_channels) {
    const Index sums = volume(blocking.box, layer.rank) * phase_count(layer) * packed.width;
    blocking.targets =
        packed.width * even_part(packed.panels(layer), greater(1, registers.block / sums));
  }

  const SplitCosts costs{.packing = kPackWeight / step_count(layer),
                         .reading = (layer.source.interleaved ? kReadPixels : kReadPlanes) /
                                    (targets * packed.points)};
  const ChannelSplit split =
      split_channels(layer, packed, blocking, costs, kScratchBlocks * registers.block, cycles);
  blocking.targets = split.targets;
  const double fewest_steps = split.prefers_small_boxes ? kFewestSteps : kFewestStepsToRepack;
  blocking = cut_for_threads(
      layer, blocking, {.targets = packed.width, .steps = fewest_steps, .box = limits}, cycles);

  const Index boxes = box_count(layer, blocking.box);
  const Retention retention = split.retention_for(boxes);
  const bool reuses_weights =
      retention == Retention::task_channels || (retention == Retention::none && boxes <= kFewBoxes);
  const bool streams_weights = should_stream(layer, packed);
  const Index held =
      streams_weights ? tuning::streaming::kBytes / item_size(layer.arithmetic) : registers.block;
  return {.stores_directly = stores_directly,
          .weights_in_place = weights_in_place,
          .streams_weights = streams_weights,
          .packed = packed,
          .blocking = blocking,
          .retention = retention,
          .panels_at_once =
              std::clamp<Index>(held / packed.block_size(), 1, blocking.targets / packed.width),
          .neighbours = reuses_weights ? Tasks::share_channels : Tasks::share_boxes};
}

std::vector<Index> taps_by_phase(const Sweep& sweep) {
  std::vector<Index> order(sweep.taps.size());
  std::ranges::transform(sweep.taps, order.begin(), &Sweep::Tap::index);
  return order;
}

template <class Types>
class Worker;

template <class Types>
struct GemmChannels final : Schedule {
  using Weight = typename Types::Weight;

  GemmChannels(const Layer& layer, double cycles)
      : choices(choose(layer, kernels_can_finish<typename Types::Sum>(layer), cycles)),
        partition(
            partition_boxes(layer, choices.blocking, cycles, Sweep::kept, choices.neighbours)),
        borders(layer, partition.sweep),
        tap_order(taps_by_phase(partition.sweep)),
        shared(layer, choices.packed, [&] {
          FormKey key = start_key(FormKind::panels, layer);
          key.insert(key.end(), tap_order.begin(), tap_order.end());
          return key;
        }) {}

  void run(const Layer& layer) const override {
    // The scales of an eight-bit layer may need double in one call, and not in the next.
    if (choices.stores_directly && !kernels_can_finish<typename Types::Sum>(layer)) {
      return GemmChannels(layer, partition.cycles).run(layer);
    }
    const Weight* weights = shared.template get<PanelPacker<Weight>>(layer, tap_order);
    run_tasks<Worker<Types>>(partition, layer, *this, weights);
  }

  const Choices choices;
  const Partition partition;
  const Borders borders;
  const std::vector<Index> tap_order;
  const SharedBlocks<Weight> shared;
};

template <class Types>
class Worker {
  using Data = typename Types::Data;
  using Weight = typename Types::Weight;
  using Sum = typename Types::Sum;

 public:
  Worker(const Layer& layer, const GemmChannels<Types>& schedule, const Weight* shared)
      : layer_(layer),
        partition_(schedule.partition),
        sweep_(partition_.sweep),
        choices_(schedule.choices),
        blocking_(choices_.blocking),
        kernels_(product_kernels<Types>()),
        layout_(TileLayout::in_target_order(sweep_)),
        tile_pitch_(spread_pitch<Sum>(blocking_.groups * blocking_.targets, kernels_.lanes)),
        window_(layer, sweep_, Operand<Data>::source,
                Operand<Data>::form_to_broadcast(layer, layer.source,
                                                 blocking_.groups * blocking_.sources),
                blocking_.groups * blocking_.sources, kernels_.lanes),
        tile_(choices_.stores_directly ? 0 : layout_.pixels * tile_pitch_ + kSlack),
        weights_(layer, choices_.packed,
                 {.retention = choices_.retention,
                  .task_panels = blocking_.groups * blocking_.targets / choices_.packed.width,
                  .at_once = blocking_.groups * choices_.panels_at_once},
                 shared, schedule.tap_order),
        offsets_(std::is_same_v<Data, Quad> ? blocking_.groups * blocking_.targets + kSlack : 0),
        writer_(layer, sweep_, layout_),
        prefetcher_(layer, sweep_),
        borders_(schedule.borders),
        sum_strides_(choices_.stores_directly ? target_step_strides(layer, sweep_)
                                              : scaled(layout_.pitch, tile_pitch_)) {}

  void run(Index index) {
    const Task task = partition_.tasks[index];
    prefetcher_.aim_past(partition_, index);
    const Box box = sweep_.box(task.part);
    weights_.start(task.groups.begin, task.targets.begin);
    for_each_part(task.sources, blocking_.sources, [&](Range sources) {
      const Range channels = span_of(task.groups, sources, layer_.source_channels);
      const Tile<Data> window = window_.fetch(box, channels, layer_.source.interleaved);
      for_each_part(task.targets, choices_.panels_at_once * choices_.packed.width,
                    [&](Range targets) {
                      check_interrupt();
                      multiply(task, box, window, sources, targets);
                    });
    });
    if (choices_.stores_directly) return;
    writer_.aim(box);
    writer_.write_pixels(span_of(task.groups, task.targets, layer_.target_channels), tile_.data(),
                         tile_pitch_);
  }

 private:
  struct Weights {
    const Weight* data;
    Index step, stride;  // from one source channel to the next, and from one panel to the next
  };

  Weights find_weights(Range groups, Range sources, Range targets) {
    const Index width = choices_.packed.width, row = layer_.target_channels;
    // A ragged last vector reaches into the next row, so there must be one.
    if (choices_.weights_in_place &&
        (targets.count % kernels_.lanes == 0 || sources.end() < layer_.source_channels)) {
      const Weight* filter = static_cast<const Weight*>(layer_.filter.data);
      return {filter + sources.begin * row + targets.begin, row, width};
    }
    const auto [data, stride] = weights_.find(groups, sources, targets);
    return {data, width, stride};
  }

  // Those of the next targets, or else of the first targets and the next sources.
  Lookahead* aim_at_next_weights(const Task& task, const Box& box, Range sources, Range targets) {
    const PackedLayout& packed = choices_.packed;
    const bool wraps = targets.end() == task.targets.end();
    const Index source = wraps ? sources.end() : sources.begin;
    const Index target = wraps ? task.targets.begin : targets.end();
    if (source == layer_.source_channels) return nullptr;
    const Index panels =
        lesser(choices_.panels_at_once, ceil_div(task.targets.end() - target, packed.width));
    const Index column_bytes = packed.points * Index{sizeof(Weight)};
    const Index work = volume(box.size, layer_.rank) * targets.count * sources.count * column_bytes;
    return stream_.aim(
        weights_.shared_block(task.groups.begin, source, target),
        lesser(packed.depth, layer_.source_channels - source) * packed.width * column_bytes, work,
        panels, packed.panel_size(layer_) * Index{sizeof(Weight)});
  }

  void multiply(const Task& task, const Box& box, const Tile<Data>& window, Range sources,
                Range targets) {
    const Weights weights = find_weights(task.groups, sources, targets);
    panels_.clear();
    for_each_part({0, targets.count}, choices_.packed.width, [&](Range panel) {
      panels_.push_back(
          {.b = count_of(panels_) * weights.stride, .c = panel.begin, .width = panel.count});
    });
    ahead_ = choices_.streams_weights ? aim_at_next_weights(task, box, sources, targets) : nullptr;
    for (Index p = 0; p < count_of(sweep_.phases); ++p) {
      const Box steps{box.begin, sweep_.phase_size(box, sweep_.phases[p])};
      if (volume(steps.size, layer_.rank) == 0) continue;
      borders_.for_each_region(steps, [&](const Box& region) {
        list_rows(region.size, window.pixel_pitch);
        list_segments(sweep_.phases[p], region, window, sources.count);
        multiply_region(task, p, box, region, window, weights, sources, targets);
      });
    }
  }

  void multiply_region(const Task& task, Index phase, const Box& box, const Box& region,
                       const Tile<Data>& window, const Weights& weights, Range sources,
                       Range targets) {
    const Index channel = task.groups.begin * layer_.target_channels + targets.begin;
    const bool first = sources.begin == 0;
    const auto within_box = [&](const Point& strides) {
      return dot(region.begin, strides, layer_.rank) - dot(box.begin, strides, layer_.rank);
    };
    const Destination<Sum> whole =
        choices_.stores_directly
            ? Destination<Sum>::in_target(
                  layer_, target_offset(layer_, sweep_, region, sweep_.phases[phase]) + channel,
                  channel)
            : Destination<Sum>{
                  &tile_[layout_.phase_start(sweep_, phase) * tile_pitch_ +
                         within_box(sum_strides_) + targets.begin - task.targets.begin]};
    const auto [sums, finish] = whole.for_block(layer_, sources);
    const Sum* bias = static_cast<const Sum*>(layer_.bias);
    OuterProduct<Data, Weight, Sum> product{
        .a = window.data + within_box(sweep_.step_pitch) * window.pixel_pitch,
        .a_rows = window_rows_.data(),
        .a_step = window.channel_pitch,
        .b = weights.data,
        .b_step = weights.step,
        .c = sums,
        .c_rows = sum_rows_.data(),
        .rows = count_of(sum_rows_),
        .panels = panels_.data(),
        .panel_count = count_of(panels_),
        .segments = segments_.data(),
        .segment_count = count_of(segments_),
        .column_bias = first && bias != nullptr ? bias + channel : nullptr,
        .finish = finish,
        .batch = {.count = task.groups.count,
                  .a = layer_.source_channels * window.channel_pitch,
                  .b = weights.stride,
                  .c = layer_.target_channels,
                  .bias = layer_.target_channels},
        .ahead = ahead_ != nullptr ? ahead_ : prefetcher_.lookahead()};
    if constexpr (std::is_same_v<Data, Quad>) product.column_bias = offsets_of_zero_point(product);
    kernels_.outer(product);
  }

  // Quads keep the data's zero point. What it adds to each sum is the same product with a row of
  // nothing else, so the sums start from minus that.
  const Sum* offsets_of_zero_point(OuterProduct<Data, Weight, Sum> product) {
    const Tensor& source = layer_.source;
    const int zero =
        flipped(source.zero_point, source.dtype, dot_kernels<WordProductKernels>().quad_data);
    if (zero == 0) return nullptr;
    const Data word{(zero & 0xFFU) * 0x01010101U};
    const Index start = 0;
    zero_segments_ = segments_;
    for (Segment& segment : zero_segments_) segment.a = 0;
    product.a = &word;
    product.a_rows = product.c_rows = &start;
    product.a_step = product.batch.a = 0;
    product.c = offsets_.data();
    product.rows = 1;
    product.segments = zero_segments_.data();
    product.finish = {};
    kernels_.outer(product);
    const Index count =
        (product.batch.count - 1) * product.batch.c + panels_.back().c + panels_.back().width;
    std::transform(product.c, product.c + count, product.c, std::negate{});
    return product.c;
  }

  void list_segments(const Sweep::Phase& phase, const Box& region, const Tile<Data>& window,
                     Index depth) {
    segments_.clear();
    segments_.reserve(phase.taps);
    for (Index t = phase.first_tap; t < phase.first_tap + phase.taps; ++t) {
      if (borders_.are_skipped() && borders_.reach(t, region) != region) continue;
      const Segment next{.a = sweep_.taps[t].pixel * window.pixel_pitch,
                         .b = t * depth * choices_.packed.width,
                         .depth = depth};
      // Where a row of taps lies in one piece, it is one segment.
      Segment* last = segments_.empty() ? nullptr : &segments_.back();
      if (last != nullptr && next.a == last->a + last->depth * window.channel_pitch &&
          next.b == last->b + last->depth * choices_.packed.width) {
        last->depth += depth;
      } else {
        segments_.push_back(next);
      }
    }
  }

  void list_rows(const Point& size, Index pixel_pitch) {
    if (size == rows_size_ && pixel_pitch == rows_pitch_) return;
    rows_size_ = size;
    rows_pitch_ = pixel_pitch;
    fill_offsets(window_rows_, size, scaled(sweep_.step_pitch, pixel_pitch), layer_.rank);
    fill_offsets(sum_rows_, size, sum_strides_, layer_.rank);
  }

  const Layer& layer_;
  const Partition& partition_;
  const Sweep& sweep_;
  const Choices& choices_;
  const Blocking& blocking_;
  const ProductKernels<Data, Weight, Sum>& kernels_;
  const TileLayout layout_;
  const Index tile_pitch_;
  Operand<Data> window_;
  const Scratch<Sum> tile_;
  WeightBlocks<Weight, PanelPacker<Weight>> weights_;
  const Scratch<Sum> offsets_;
  Writer<Sum> writer_;
  Prefetcher prefetcher_;
  WeightStream stream_;
  Lookahead* ahead_ = nullptr;
  const Borders& borders_;
  const Point sum_strides_;
  std::vector<Panel> panels_;
  std::vector<Segment> segments_, zero_segments_;
  std::vector<Index> window_rows_, sum_rows_;
  Point rows_size_ = {};
  Index rows_pitch_ = 0;
};

double estimate(const CostModel& m) {
  const Layer& layer = m.layer;
  const tuning::Costs& costs = m.costs;
  const double overheads =
      m.read_source(layer.source.interleaved ? CostModel::pixels : CostModel::planes,
                    /*broadcasts=*/true) +
      costs.group * m.groups + costs.layer + costs.packer;
  if (layer.is_weight_gradient()) return estimate_gemm_gradient(m) + overheads;

  const double width = m.vectors(m.targets), depth = m.sources * m.taps;
  const double products = m.outer({.rows = m.steps,
                                   .vectors = width,
                                   .panel = m.panel_for(m.targets),
                                   .depth = depth,
                                   .run = depth / m.phases});
  const double segments = costs.segment * m.steps * m.taps * width / kTileVectors;
  const double weights = m.groups * depth * width, share = share_after_skipping(layer);
  const double work =
      m.groups * share * (products + segments) + (share < 1 ? weights * costs.border_weights : 0);
  const double packing = costs.read_weights + (may_skip_packing(layer) ? 0 : costs.pack_weights);
  return (layer.constant != nullptr ? m.with_streaming(work, weights) : work + weights * packing) +
         (layer.target.interleaved ? 0 : m.move_target(CostModel::pixels)) + overheads;
}

SchedulePtr schedule(const Layer& layer, double cycles) {
  if (layer.is_weight_gradient()) return schedule_gemm_gradient(layer, cycles);
  return layer.is_in_words() ? make_word_schedule<GemmChannels>(layer, cycles)
                             : make_schedule<GemmChannels>(layer, cycles);
}

}  // namespace

constexpr Algorithm kGemmChannels{.name = "gemm_channels",
                                  .applies = [](const Layer&) { return true; },
                                  .estimate = estimate,
                                  .schedule = schedule};

}  // namespace convops::cpu
