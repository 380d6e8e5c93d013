// Rows are the steps of a box, broadcast from its window. Columns are target channels.
#include <algorithm>

#include "conv/algorithms.h"
#include "conv/tiles/blocking.h"
#include "conv/tiles/borders.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/writer.h"
#include "conv/weights/blocks.h"
#include "conv/weights/packer.h"
#include "core/isa.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

struct Plan {
  Blocking blocking;
  PackedLayout packed;
  Keep keep;
  Index panels_at_once;  // whose weights stay in L2 while the rows pass
  bool stores_directly, weights_in_place;
};

// A block of weights stays in L2, or one phase's share of it does.
PackedLayout choose_layout(const Layer& layer, const Registers& registers, bool in_place) {
  const Index targets = layer.target_channels, taps = layer.taps();
  const Index width =
      in_place ? registers.panel_for(targets, step_count(layer)) : registers.panel_for(targets);
  const Index deepest = registers.block * lesser(phase_count(layer), 2) / (taps * width);
  return {taps, even_part(layer.source_channels, std::clamp<Index>(deepest, 1, 512)), width};
}

// Groups of one block each are taken together, for reads and writes of a useful length.
Index groups_at_once(const Layer& layer, const Registers& registers, const PackedLayout& packed) {
  if (packed.depth < layer.source_channels || packed.width < layer.target_channels) return 1;
  const Index fit =
      lesser(128 / greater(packed.depth, packed.width), registers.block / packed.block_size());
  return even_part(layer.groups, greater(fit, 1));
}

BoxLimits box_limits(const Layer& layer, const Registers& registers, const PackedLayout& packed,
                     Index groups) {
  const double held =
      groups * round_up(packed.depth, layer.source.interleaved ? registers.lanes : 1);
  const double most_sums = 4.0 * registers.block / (phase_count(layer) * packed.width);
  // In a single box, heavy weights go straight from the packer to the kernel.
  if (layer.weights() > registers.block && step_count(layer) <= 400)
    return {most_sums, 4 * registers.block / held, 4};
  const double steps =
      steps_for_a_task(groups * packed.depth * packed.points * layer.target_channels);
  return {std::min(steps, most_sums), 1.5 * registers.block / held, 4};
}

template <class T>
Plan make_plan(const Layer& layer, double cycles) {
  const Registers registers(layer.arithmetic);
  const Index targets = layer.target_channels;
  Plan plan{};
  plan.stores_directly = layer.target.channel_stride == 1 && Writer<T>::kernels_can_finish(layer);
  plan.weights_in_place = reads_weights_in_place(layer) && layer.filter.target_stride == 1 &&
                          layer.filter.source_stride == targets;
  const PackedLayout packed = plan.packed = choose_layout(layer, registers, plan.weights_in_place);
  const Index groups = groups_at_once(layer, registers, packed);
  const BoxLimits limits = box_limits(layer, registers, packed, groups);
  Blocking blocking{choose_box(layer, limits), groups, packed.depth,
                    packed.panels(layer) * packed.width};

  // Sums that are read again must stay in L2 too.
  if (!plan.stores_directly || packed.depth < layer.source_channels) {
    const Index sums = volume(blocking.box, layer.rank) * phase_count(layer) * packed.width;
    blocking.targets =
        packed.width * even_part(packed.panels(layer), greater(1, registers.block / sums));
  }
  const TeamCosts costs{
      .packing = 12.0 / step_count(layer),
      .reading = (layer.source.interleaved ? 4.0 : 10.0) / (targets * packed.points)};
  const Teams teams = form_teams(layer, packed, blocking, costs, 8.0 * registers.block, cycles);
  blocking.targets = teams.targets;
  const Grain grain{
      .targets = packed.width, .steps = teams.cuts_boxes ? 12.0 : 96.0, .box = limits};
  plan.blocking = share_out(layer, blocking, grain, cycles);
  plan.keep = teams.keep_for(box_count(layer, plan.blocking.box));
  plan.panels_at_once = std::clamp<Index>(registers.block / packed.block_size(), 1,
                                          plan.blocking.targets / packed.width);
  return plan;
}

std::vector<Index> tap_order(const Sweep& sweep) {
  std::vector<Index> order(sweep.taps.size());
  std::ranges::transform(sweep.taps, order.begin(), &Sweep::Tap::index);
  return order;
}

template <class T>
class Worker {
 public:
  Worker(const Sweep& sweep, const Borders& borders, const Plan& plan, const T* prepared)
      : layer_(sweep.layer),
        sweep_(sweep),
        plan_(plan),
        kernels_(kernels<ProductKernels<T>>()),
        layout_(TileLayout::interlaced(sweep)),
        tile_pitch_(spread_pitch<T>(plan.blocking.groups * plan.blocking.targets, kernels_.lanes)),
        window_(sweep, Operand<T>::source,
                Operand<T>::form_to_broadcast(layer_, layer_.source,
                                              plan.blocking.groups * plan.blocking.sources),
                plan.blocking.groups * plan.blocking.sources, kernels_.lanes),
        tile_(plan.stores_directly ? 0 : layout_.pixels * tile_pitch_ + kSlack),
        weights_(layer_, plan.packed, plan.blocking, plan.keep,
                 plan.blocking.groups * plan.panels_at_once, prepared, tap_order(sweep)),
        writer_(sweep, layout_),
        prefetcher_(sweep),
        borders_(borders),
        sum_strides_(plan.stores_directly ? Writer<T>::step_strides(sweep)
                                          : scaled(layout_.pitch, tile_pitch_)) {}

  void run(const Tasks& tasks, Index index) {
    const Task task = tasks[index];
    prefetcher_.aim_past(tasks, index);
    const Box box = sweep_.box(task.piece);
    weights_.start(task);
    for_each_part(task.sources, plan_.blocking.sources, [&](Range sources) {
      const Range channels = span_of(task.groups, sources, layer_.source_channels);
      const Tile<T> window = window_.fetch(box, channels, layer_.source.interleaved);
      for_each_part(task.targets, plan_.panels_at_once * plan_.packed.width, [&](Range targets) {
        check_interrupt();
        multiply(task, box, window, sources, targets);
      });
    });
    if (plan_.stores_directly) return;
    writer_.aim(box);
    writer_.write_pixels(span_of(task.groups, task.targets, layer_.target_channels), tile_.data(),
                         tile_pitch_);
  }

 private:
  struct Weights {
    const T* data;
    Index step, stride;
  };

  Weights find_weights(Range groups, Range sources, Range targets) {
    const Index width = plan_.packed.width, row = layer_.target_channels;
    // A ragged last vector reaches into the next row, so there must be one.
    if (plan_.weights_in_place &&
        (targets.count % kernels_.lanes == 0 || sources.end() < layer_.source_channels)) {
      const T* filter = static_cast<const T*>(layer_.filter.data);
      return {filter + sources.begin * row + targets.begin, row, width};
    }
    const auto [data, stride] = weights_.find(groups, sources, targets);

    return {data, width, stride};
  }

  void multiply(const Task& task, const Box& box, const Tile<T>& window, Range sources,
                Range targets) {
    const Weights weights = find_weights(task.groups, sources, targets);
    panels_.clear();
    for_each_part({0, targets.count}, plan_.packed.width, [&](Range panel) {
      panels_.push_back({count_of(panels_) * weights.stride, panel.begin, panel.count});
    });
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
                       const Tile<T>& window, const Weights& weights, Range sources,
                       Range targets) {
    const Index channel = task.groups.begin * layer_.target_channels + targets.begin;
    const bool first = sources.begin == 0;
    const auto within_box = [&](const Point& strides) {
      return dot(region.begin, strides, layer_.rank) - dot(box.begin, strides, layer_.rank);
    };
    T* sums = nullptr;
    Finish<T> finish;
    if (plan_.stores_directly) {
      const Index offset = Writer<T>::phase_start(sweep_, region, sweep_.phases[phase]) + channel;
      sums = static_cast<T*>(layer_.target.data) + offset;
      finish = Writer<T>::kernel_finish(layer_, offset);
    } else {
      sums = &tile_[layout_.phase_start(sweep_, phase) * tile_pitch_ + within_box(sum_strides_) +
                    targets.begin - task.targets.begin];
    }
    if (!first) finish.addend = sums;
    finish.clamps &= sources.end() == layer_.source_channels;
    const T* bias = static_cast<const T*>(layer_.bias);
    kernels_.outer({.a = window.data + within_box(sweep_.step_pitch) * window.pixel_pitch,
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
                    .batch = {task.groups.count, layer_.source_channels * window.channel_pitch,
                              weights.stride, layer_.target_channels, layer_.target_channels},
                    .ahead = prefetcher_.lookahead()});
  }

  void list_segments(const Sweep::Phase& phase, const Box& region, const Tile<T>& window,
                     Index depth) {
    segments_.clear();
    segments_.reserve(phase.taps);
    for (Index t = phase.first_tap; t < phase.first_tap + phase.taps; ++t) {
      if (borders_.are_skipped() && borders_.reach(t, region) != region) continue;
      const Segment next{sweep_.taps[t].pixel * window.pixel_pitch, t * depth * plan_.packed.width,
                         depth};
      // Where a row of taps lies in one piece, it is one segment.
      Segment* last = segments_.empty() ? nullptr : &segments_.back();
      if (last != nullptr && next.a == last->a + last->depth * window.channel_pitch &&
          next.b == last->b + last->depth * plan_.packed.width) {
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
  const Sweep& sweep_;
  const Plan& plan_;
  const ProductKernels<T>& kernels_;
  const TileLayout layout_;
  const Index tile_pitch_;
  Operand<T> window_;
  const Scratch<T> tile_;
  PackedWeights<T, PanelPacker<T>> weights_;
  Writer<T> writer_;
  Prefetcher prefetcher_;
  const Borders& borders_;
  const Point sum_strides_;
  std::vector<Panel> panels_;
  std::vector<Segment> segments_;
  std::vector<Index> window_rows_, sum_rows_;
  Point rows_size_ = {};
  Index rows_pitch_ = 0;
};

}  // namespace

bool reads_weights_in_place(const Layer& layer) {
  // A few rows cannot repay packing, and wide panels bear being read with a stride for longer.
  const Registers registers(layer.arithmetic);
  const Index few = registers.panel * item_size(layer.arithmetic) >= 256 ? 64 : 8;
  return layer.transposed() && layer.taps() == 1 && layer.groups == 1 && step_count(layer) <= few &&
         layer.target_channels >= registers.lanes && !layer.log_quantize &&
         layer.prepared == nullptr;
}

void gemm_channels(const Layer& layer, double cycles) {
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    const Plan plan = make_plan<T>(layer, cycles);
    const Sweep sweep(layer, plan.blocking.box, Sweep::kept);
    const Borders borders(sweep);
    const T* prepared = prepared_weights<T>(
        layer, plan.packed, [&] { return PanelPacker<T>(layer, tap_order(sweep)); });
    const Tasks tasks(
        layer, plan.blocking, sweep.boxes,
        plan.keep == Keep::its_channels || (plan.keep == Keep::nothing && sweep.boxes <= 2));
    parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
      Worker<T> worker(sweep, borders, plan, prepared);
      for (Index i = 0; queue.next(i);) worker.run(tasks, i);
    });
  });
}

}  // namespace convops::cpu
