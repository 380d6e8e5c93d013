// Rows are the steps of a box, broadcast from its window. Columns are target channels.
#include <algorithm>
#include <optional>

#include "conv/algorithms.h"
#include "conv/blocking.h"
#include "conv/operand.h"
#include "conv/weights.h"
#include "conv/writer.h"
#include "core/isa.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

struct Plan {
  Blocking blocking;
  PackedLayout packed;
  Index panels_at_once;  // whose weights stay in L2 while the rows pass
  bool stores_directly, weights_in_place;
};

template <class T>
Plan make_plan(const Layer& layer, double cycles) {
  const Registers registers(layer.arithmetic);
  const Index sources = layer.source_channels, targets = layer.target_channels;
  const Index steps = step_count(layer), taps = layer.taps(), phases = phase_count(layer);
  const Index width = registers.panel_for(targets);

  Plan plan{};
  plan.stores_directly = layer.target.channel_stride == 1 && Writer<T>::kernels_can_finish(layer);
  // A few rows cannot repay packing. Their sums are short, so that the weights are read in order.
  const bool few_rows = layer.transposed() && taps == 1 && layer.groups == 1 && steps <= 8;
  plan.weights_in_place = few_rows && layer.filter.target_stride == 1 && !layer.log_quantize &&
                          layer.filter.source_stride == targets && targets >= registers.lanes;
  const Index deepest = registers.block * lesser(phases, 2) / (taps * width);
  const Index depth = even_part(sources, few_rows ? 16 : std::clamp<Index>(deepest, 1, 512));
  plan.packed = {taps, depth, width};

  Blocking& blocking = plan.blocking;
  blocking.sources = depth;
  if (depth == sources && width >= targets) {
    const Index room = registers.block / (taps * depth * width);
    blocking.groups = even_part(
        layer.groups, std::clamp<Index>(128 / greater(depth, width), 1, greater(room, 1)));
  }
  const double held =
      blocking.groups * round_up(depth, layer.source.interleaved ? registers.lanes : 1);
  // Weights that are used by one box alone go straight from the packer to the kernel.
  const bool heavy = layer.weights() > registers.block && steps <= 400;
  BoxLimits limits{std::min(heavy ? 400.0 : 256.0, 4.0 * registers.block / (phases * width)),
                   (heavy ? 4 : 1.5) * registers.block / held, 4};
  blocking.box = choose_box(layer, limits);
  const Index pixels = volume(blocking.box, layer.rank) * phases;
  const Index panels = ceil_div(targets, width);
  const bool keeps_sums = !plan.stores_directly || depth < sources;
  blocking.targets =
      width *
      even_part(panels, keeps_sums ? greater(1, registers.block / (pixels * width)) : panels);
  blocking = share_out(layer, blocking,
                       {.targets = width, .steps = heavy ? 400.0 : 48.0, .box = limits}, cycles);
  plan.panels_at_once =
      lesser(blocking.targets / width, greater(1, registers.block / (taps * depth * width)));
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
  Worker(const Sweep& sweep, const Plan& plan, const T* shared)
      : layer_(sweep.layer),
        sweep_(sweep),
        plan_(plan),
        kernels_(kernels<ProductKernels<T>>()),
        shared_(shared),
        layout_(TileLayout::dense(sweep)),
        tile_pitch_(spread_pitch<T>(plan.blocking.groups * plan.blocking.targets, kernels_.lanes)),
        block_size_(plan.packed.points * plan.packed.depth * plan.packed.width),
        window_(sweep, Operand<T>::source,
                layer_.source.interleaved ? Operand<T>::pixels : Operand<T>::planes,
                plan.blocking.groups * plan.blocking.sources, kernels_.lanes),
        tile_(plan.stores_directly ? 0 : layout_.pixels * tile_pitch_ + kSlack),
        blocks_(shared != nullptr ? 0 : plan.blocking.groups * plan.panels_at_once * block_size_),
        writer_(sweep, layout_) {
    if (shared == nullptr) packer_.emplace(layer_, tap_order(sweep));
  }

  void run(const Task& task) {
    const Box box = sweep_.box(task.piece);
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
    Index step, panel_stride, group_stride;
  };

  Weights find_weights(Range groups, Range sources, Range targets) {
    const PackedLayout& packed = plan_.packed;
    const Index width = packed.width, row = layer_.target_channels;
    if (shared_ != nullptr) {
      return {shared_ + packed.offset(layer_, groups.begin, sources.begin, targets.begin), width,
              packed.panel_size(layer_), packed.group_size(layer_)};
    }
    // A ragged last vector reaches into the next row, so there must be one.
    if (plan_.weights_in_place &&
        (targets.count % kernels_.lanes == 0 || sources.end() < layer_.source_channels)) {
      const T* filter = static_cast<const T*>(layer_.filter.data);
      return {filter + sources.begin * row + targets.begin, row, width, 0};
    }
    T* block = blocks_.data();
    for (Index group = groups.begin; group < groups.end(); ++group) {
      for_each_part(targets, width, [&](Range panel) {
        packer_->pack(group, sources, panel, block, width);
        block += block_size_;
      });
    }
    return {blocks_.data(), width, block_size_, block_size_};
  }

  void multiply(const Task& task, const Box& box, const Tile<T>& window, Range sources,
                Range targets) {
    const Weights weights = find_weights(task.groups, sources, targets);
    panels_.clear();
    for_each_part({0, targets.count}, plan_.packed.width, [&](Range panel) {
      panels_.push_back({count_of(panels_) * weights.panel_stride, panel.begin, panel.count});
    });
    const Index channel = task.groups.begin * layer_.target_channels + targets.begin;
    const bool first = sources.begin == 0, last = sources.end() == layer_.source_channels;
    const T* bias = static_cast<const T*>(layer_.bias);

    for (Index p = 0; p < count_of(sweep_.phases); ++p) {
      const Sweep::Phase& phase = sweep_.phases[p];
      const Point size = sweep_.phase_size(box, phase);
      if (volume(size, layer_.rank) == 0) continue;
      list_rows(size, window.pixel_pitch);
      segments_.clear();
      for (Index t = phase.first_tap; t < phase.first_tap + phase.taps; ++t) {
        segments_.push_back({sweep_.taps[t].pixel * window.pixel_pitch,
                             t * sources.count * plan_.packed.width, sources.count});
      }
      T* sums = nullptr;
      Finish<T> finish;
      if (plan_.stores_directly) {
        const Index offset = Writer<T>::phase_start(sweep_, box, phase) + channel;
        sums = static_cast<T*>(layer_.target.data) + offset;
        finish = Writer<T>::kernel_finish(layer_, offset);
      } else {
        sums = &tile_[p * layout_.phase_pitch * tile_pitch_ + targets.begin - task.targets.begin];
      }
      if (!first) finish.addend = sums;
      finish.clamps &= last;
      kernels_.outer(
          {.a = window.data,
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
                     weights.group_stride, layer_.target_channels, layer_.target_channels}});
    }
  }

  void list_rows(const Point& size, Index pixel_pitch) {
    if (size == rows_size_ && pixel_pitch == rows_pitch_) return;
    rows_size_ = size;
    rows_pitch_ = pixel_pitch;
    fill_offsets(window_rows_, size, scaled(sweep_.pitch, pixel_pitch), layer_.rank);
    fill_offsets(sum_rows_, size,
                 plan_.stores_directly ? Writer<T>::step_strides(sweep_)
                                       : scaled(layout_.pitch, tile_pitch_),
                 layer_.rank);
  }

  const Layer& layer_;
  const Sweep& sweep_;
  const Plan& plan_;
  const ProductKernels<T>& kernels_;
  const T* const shared_;
  const TileLayout layout_;
  const Index tile_pitch_, block_size_;
  Operand<T> window_;
  const Scratch<T> tile_, blocks_;
  Writer<T> writer_;
  std::optional<PanelPacker<T>> packer_;
  std::vector<Panel> panels_;
  std::vector<Segment> segments_;
  std::vector<Index> window_rows_, sum_rows_;
  Point rows_size_ = {};
  Index rows_pitch_ = 0;
};

}  // namespace

void gemm_channels(const Layer& layer, double cycles) {
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    const Plan plan = make_plan<T>(layer, cycles);
    const Sweep sweep(layer, plan.blocking.box);
    std::optional<SharedWeights<T>> shared;
    if ((sweep.boxes > 2 || layer.prepared != nullptr) && !plan.weights_in_place &&
        plan.packed.fits(layer)) {
      shared.emplace(layer, plan.packed, [&] { return PanelPacker<T>(layer, tap_order(sweep)); });
    }
    const Tasks tasks(layer, plan.blocking, sweep.boxes);
    parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
      Worker<T> worker(sweep, plan, shared ? shared->data() : nullptr);
      for (Index i = 0; queue.next(i);) worker.run(tasks[i]);
    });
  });
}

}  // namespace convops::cpu
