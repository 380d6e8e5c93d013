// Rows are target channels, broadcast from the filter. Columns are the steps of a box.
#include <algorithm>

#include "conv/algorithms.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/planar.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/writer.h"
#include "core/isa.h"
#include "core/threads.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

// Target channels that fill whole register tiles and whole vectors, on every path.
constexpr Index kRowUnit = 48;

Blocking choose_blocking(const Layer& layer, double cycles) {
  const Registers registers(layer.arithmetic);
  const Index sources = layer.source_channels, targets = layer.target_channels;
  const Index taps = layer.taps(), phases = phase_count(layer);
  // The weights of a register tile's rows stay in L1, or nearly.
  const Index deepest = lesser(256, 2304 * lesser(phases, 4) / taps);
  Blocking blocking{{}, 1, even_part(sources, greater(deepest, 1)), targets};
  const bool takes_groups = blocking.sources == sources && targets <= 64;
  const Index unit = takes_groups ? group_unit(layer) : 1;
  const double sums = 1.0 * phases * unit * lesser(targets, kRowUnit);
  const BoxLimits limits = planar_limits(layer, registers, registers.block, unit * blocking.sources,
                                         std::min(4096.0, registers.block / sums));
  blocking.box = choose_box(layer, limits);
  const Index pixels = volume(blocking.box, layer.rank) * phases;
  if (takes_groups) {
    const double held = window_volume(layer, blocking.box) * sources + 1.0 * pixels * targets;
    blocking.groups = groups_in_l1(layer, registers, unit, held);
  }
  if (blocking.groups == 1 && targets > kRowUnit) {
    const Index fit = greater(1, registers.block / pixels / kRowUnit);
    blocking.targets = lesser(targets, even_part(ceil_div(targets, kRowUnit), fit) * kRowUnit);
  }
  const Index target_unit = layer.target.interleaved ? 16 : 6;
  blocking = share_out(layer, blocking, {unit, 1, target_unit, 16, limits}, cycles);
  blocking.box = trimmed(layer, blocking.box);
  return blocking;
}

template <class T>
struct Plan {
  Plan(const Sweep& sweep, const Blocking& blocking)
      : blocking(blocking),
        lanes(kernels<ProductKernels<T>>().lanes),
        lines(flatten(sweep.layer, sweep.size, sweep.extent, lanes)),
        stores_directly(lines.gapless && Writer<T>::kernels_can_finish(sweep.layer)) {
    // Kernels would add to the target after the first block of channels, and the writer does so
    // after the last. The choice follows the box, and must not change the bits.
    stores_directly &= blocking.sources == sweep.layer.source_channels ||
                       (!sweep.layer.accumulate && sweep.layer.residual == nullptr);
    const Point strides = Writer<T>::step_strides(sweep);
    for (int a = lines.outer_rank; a < sweep.rank; ++a) {
      stores_directly &= sweep.size[a] == 1 || strides[a] == sweep.pitch[a];
      // A box that ends early must leave no gaps either.
      stores_directly &= a == lines.outer_rank || sweep.size[a] == 1 ||
                         (sweep.size[a] == sweep.steps[a] && sweep.phase_counts[a] == 1);
    }
    const Index line = lines.gapless ? lines.span : round_up(lines.span, lanes);
    layout.pitch = dense_strides(sweep.size, lines.outer_rank, line);
    for (int a = lines.outer_rank; a < sweep.rank; ++a) layout.pitch[a] = sweep.pitch[a];
    layout.phase_pitch = volume(sweep.size, lines.outer_rank) * line;
    layout.pixels = layout.phase_pitch * count_of(sweep.phases);
  }

  Blocking blocking;
  Index lanes;
  Flattening lines;
  bool stores_directly;
  TileLayout layout = {};
};

template <class T>
class Worker {
 public:
  Worker(const Sweep& sweep, const Plan<T>& plan)
      : layer_(sweep.layer),
        sweep_(sweep),
        plan_(plan),
        kernels_(kernels<ProductKernels<T>>()),
        plane_(plan.stores_directly ? layer_.target.channel_stride
                                    : spread_pitch<T>(plan.layout.pixels, plan.lanes)),
        window_(sweep, Operand<T>::source, Operand<T>::planes,
                plan.blocking.groups * plan.blocking.sources, plan.lanes),
        tile_(plan.stores_directly
                  ? 0
                  : plan.blocking.groups * plan.blocking.targets * plane_ + kSlack),
        writer_(sweep, plan.layout),
        prefetcher_(sweep),
        filter_rows_(multiples(plan.blocking.targets, layer_.filter.target_stride)),
        sum_rows_(multiples(plan.blocking.targets, plane_)) {}

  void run(const Tasks& tasks, Index index) {
    const Task task = tasks[index];
    prefetcher_.aim_past(tasks, index);
    const Box box = sweep_.box(task.piece);
    for_each_part(task.sources, plan_.blocking.sources, [&](Range sources) {
      check_interrupt();
      const Tile<T> window =
          window_.fetch(box, span_of(task.groups, sources, layer_.source_channels));
      for (Index p = 0; p < count_of(sweep_.phases); ++p) multiply(task, box, window, sources, p);
    });
    if (plan_.stores_directly) return;
    writer_.aim(box);
    writer_.write_planes(span_of(task.groups, task.targets, layer_.target_channels), tile_.data(),
                         plane_);
  }

 private:
  void multiply(const Task& task, const Box& box, const Tile<T>& window, Range sources, Index p) {
    const Sweep::Phase& phase = sweep_.phases[p];
    const Point size = sweep_.phase_size(box, phase);
    if (volume(size, layer_.rank) == 0) return;
    list_panels(size, task.targets.count);
    segments_.resize(phase.taps);
    for (Index t = 0; t < phase.taps; ++t) {
      const Sweep::Tap& tap = sweep_.taps[phase.first_tap + t];
      segments_[t] = {tap.weight, tap.pixel, sources.count};
    }
    const Index channel = task.groups.begin * layer_.target_channels + task.targets.begin;
    T* sums = nullptr;
    Finish<T> finish;
    if (plan_.stores_directly) {
      const Index offset = Writer<T>::phase_start(sweep_, box, phase) + channel * plane_;
      sums = static_cast<T*>(layer_.target.data) + offset;
      finish = Writer<T>::kernel_finish(layer_, offset);
    } else {
      sums = &tile_[p * plan_.layout.phase_pitch];
    }
    if (sources.begin > 0) finish.addend = sums;
    finish.clamps &= sources.end() == layer_.source_channels;
    const Filter& filter = layer_.filter;
    const T* bias = static_cast<const T*>(layer_.bias);
    kernels_.outer(
        {.a = static_cast<const T*>(filter.data) + task.groups.begin * filter.group_stride +
              task.targets.begin * filter.target_stride + sources.begin * filter.source_stride,
         .a_rows = filter_rows_.data(),
         .a_step = filter.source_stride,
         .b = window.data,
         .b_step = window.channel_pitch,
         .c = sums,
         .c_rows = sum_rows_.data(),
         .rows = task.targets.count,
         .panels = panels_.data(),
         .panel_count = count_of(panels_),
         .segments = segments_.data(),
         .segment_count = phase.taps,
         .row_bias = sources.begin == 0 && bias != nullptr ? bias + channel : nullptr,
         .finish = finish,
         .batch = {task.groups.count, filter.group_stride,
                   layer_.source_channels * window.channel_pitch, layer_.target_channels * plane_,
                   layer_.target_channels},
         .ahead = prefetcher_.lookahead()});
  }

  void list_panels(const Point& size, Index rows) {
    if (size == panels_size_) return;
    panels_size_ = size;
    const int outer = plan_.lines.outer_rank;
    Index span = 1;
    for (int a = outer; a < layer_.rank; ++a) span += (size[a] - 1) * sweep_.pitch[a];
    const Index width = Registers(layer_.arithmetic).panel_for(span, rows);
    const Point strides =
        plan_.stores_directly ? Writer<T>::step_strides(sweep_) : plan_.layout.pitch;
    panels_.clear();
    panels_.reserve(volume(size, outer) * ceil_div(span, width));
    for_each_position(size, outer, [&](const Point& line) {
      const Index source = dot(line, sweep_.pitch, outer), target = dot(line, strides, outer);
      for_each_part({0, span}, width, [&](Range panel) {
        panels_.push_back({source + panel.begin, target + panel.begin, panel.count});
      });
    });
  }

  const Layer& layer_;
  const Sweep& sweep_;
  const Plan<T>& plan_;
  const ProductKernels<T>& kernels_;
  const Index plane_;  // from one channel of the sums to the next
  Operand<T> window_;
  const Scratch<T> tile_;
  Writer<T> writer_;
  Prefetcher prefetcher_;
  const std::vector<Index> filter_rows_, sum_rows_;
  std::vector<Panel> panels_;
  std::vector<Segment> segments_;
  Point panels_size_ = {};
};

}  // namespace

void gemm_pixels(const Layer& layer, double cycles) {
  const Blocking blocking = choose_blocking(layer, cycles);
  const Sweep sweep(layer, blocking.box);
  const Tasks tasks(layer, blocking, sweep.boxes);
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    const Plan<T> plan(sweep, blocking);
    parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
      Worker<T> worker(sweep, plan);
      for (Index i = 0; queue.next(i);) worker.run(tasks, i);
    });
  });
}

}  // namespace convops::cpu
