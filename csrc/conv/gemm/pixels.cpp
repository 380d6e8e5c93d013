// Rows are target channels, broadcast from the filter. Columns are the steps of a box.
#include <algorithm>

#include "conv/gemm/gemm.h"
#include "conv/tiles/destination.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/planar.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/writer.h"
#include "core/isa.h"
#include "core/threads.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

using namespace tuning::gemm_pixels;

Blocking choose_blocking(const Layer& layer, double cycles) {
  const Registers registers(layer.arithmetic);
  const Index sources = layer.source_channels, targets = layer.target_channels;
  const Index taps = layer.taps(), phases = phase_count(layer);
  const Index deepest = lesser(kDeepest, kRowWeights * lesser(phases, kPhasesPerBlock) / taps);
  Blocking blocking{.sources = even_part(sources, greater(deepest, 1)), .targets = targets};
  const bool takes_groups = blocking.sources == sources && targets <= kWidestGroup;
  const Index unit = takes_groups ? group_unit(layer) : 1;
  const double sums = 1.0 * phases * unit * lesser(targets, kRowUnit);
  const BoxLimits limits = planar_limits(layer, registers, registers.block, unit * blocking.sources,
                                         std::min(kMostSteps, registers.block / sums));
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
  const Index target_unit = layer.target.interleaved ? tuning::kChannelUnit : kTileRows;
  blocking = cut_for_threads(
      layer, blocking,
      {.groups = unit, .targets = target_unit, .steps = kFewestSteps, .box = limits}, cycles);
  blocking.box = trimmed(layer, blocking.box);
  return blocking;
}

// Whether the lines of a box lie in the target just as they do in its window.
bool lines_match_target(const Layer& layer, const Sweep& sweep, const Flattening& lines) {
  const Point strides = target_step_strides(layer, sweep);
  for (int a = lines.outer_rank; a < sweep.rank; ++a) {
    if (sweep.size[a] == 1) continue;
    // A box that ends early must leave no gaps either.
    const bool is_whole = sweep.size[a] == sweep.steps[a] && sweep.phase_counts[a] == 1;
    if (strides[a] != sweep.pitch[a] || (a > lines.outer_rank && !is_whole)) return false;
  }
  return lines.gapless;
}

// With several blocks of source channels, a kernel would add the target's old values or the
// residual after the first block, where the writer adds them after the last. Which of the two
// stores depends on the box, and so on the threads, and that must not change the bits.
bool adds_as_the_writer_does(const Layer& layer, const Blocking& blocking) {
  return blocking.sources == layer.source_channels ||
         (!layer.accumulate && layer.residual == nullptr);
}

// The sums of a line keep the gaps that it has in the window.
TileLayout layout_of_lines(const Sweep& sweep, const Flattening& lines, Index lanes) {
  const Index line = lines.gapless ? lines.span : round_up(lines.span, lanes);
  Point pitch = dense_strides(sweep.size, lines.outer_rank, line);
  for (int a = lines.outer_rank; a < sweep.rank; ++a) pitch[a] = sweep.pitch[a];
  const Index phase_pitch = volume(sweep.size, lines.outer_rank) * line;
  return {
      .pitch = pitch, .phase_pitch = phase_pitch, .pixels = phase_pitch * count_of(sweep.phases)};
}

template <class Types>
class Worker;

template <class Types>
struct GemmPixels final : Schedule {
  using Sum = typename Types::Sum;

  GemmPixels(const Layer& layer, double cycles)
      : registers(layer.arithmetic),
        partition(partition_boxes(layer, choose_blocking(layer, cycles), cycles)),
        lines(flatten(layer, partition.sweep.size, partition.sweep.extent, registers.lanes)),
        stores_directly(kernels_can_finish<Sum>(layer) &&
                        lines_match_target(layer, partition.sweep, lines) &&
                        adds_as_the_writer_does(layer, partition.blocking)),
        layout(layout_of_lines(partition.sweep, lines, registers.lanes)),
        plane(stores_directly ? layer.target.channel_stride
                              : spread_pitch<Sum>(layout.pixels, registers.lanes)),
        filter_rows(multiples(partition.blocking.targets, layer.filter.target_stride)),
        sum_rows(multiples(partition.blocking.targets, plane)) {}

  void run(const Layer& layer) const override { run_tasks<Worker<Types>>(partition, layer, *this); }

  const Registers registers;
  const Partition partition;
  const Flattening lines;
  const bool stores_directly;
  const TileLayout layout;
  const Index plane;  // from one channel of the sums to the next
  const std::vector<Index> filter_rows, sum_rows;
};

template <class Types>
class Worker {
  using Data = typename Types::Data;
  using Weight = typename Types::Weight;
  using Sum = typename Types::Sum;

 public:
  Worker(const Layer& layer, const GemmPixels<Types>& schedule)
      : layer_(layer),
        partition_(schedule.partition),
        sweep_(partition_.sweep),
        blocking_(partition_.blocking),
        schedule_(schedule),
        kernels_(kernels<ProductKernels<Weight, Data, Sum>>()),
        plane_(schedule.plane),
        window_(layer, sweep_, Operand<Data>::source, Operand<Data>::planes,
                blocking_.groups * blocking_.sources, kernels_.lanes),
        tile_(schedule.stores_directly ? 0
                                       : blocking_.groups * blocking_.targets * plane_ + kSlack),
        writer_(layer, sweep_, schedule.layout),
        prefetcher_(layer, sweep_) {}

  void run(Index index) {
    const Task task = partition_.tasks[index];
    prefetcher_.aim_past(partition_, index);
    const Box box = sweep_.box(task.part);
    for_each_part(task.sources, blocking_.sources, [&](Range sources) {
      check_interrupt();
      const Tile<Data> window =
          window_.fetch(box, span_of(task.groups, sources, layer_.source_channels));
      for (Index p = 0; p < count_of(sweep_.phases); ++p) multiply(task, box, window, sources, p);
    });
    if (schedule_.stores_directly) return;
    writer_.aim(box);
    writer_.write_planes(span_of(task.groups, task.targets, layer_.target_channels), tile_.data(),
                         plane_);
  }

 private:
  void multiply(const Task& task, const Box& box, const Tile<Data>& window, Range sources,
                Index p) {
    const Sweep::Phase& phase = sweep_.phases[p];
    const Point size = sweep_.phase_size(box, phase);
    if (volume(size, layer_.rank) == 0) return;
    list_panels(size, task.targets.count);
    segments_.resize(phase.taps);
    for (Index t = 0; t < phase.taps; ++t) {
      const Sweep::Tap& tap = sweep_.taps[phase.first_tap + t];
      segments_[t] = {.a = tap.weight, .b = tap.pixel, .depth = sources.count};
    }
    const Index channel = task.groups.begin * layer_.target_channels + task.targets.begin;
    const Destination<Sum> whole =
        schedule_.stores_directly
            ? Destination<Sum>::in_target(
                  layer_, target_offset(layer_, sweep_, box, phase) + channel * plane_)
            : Destination<Sum>{&tile_[p * schedule_.layout.phase_pitch]};
    const auto [sums, finish] = whole.for_block(layer_, sources);
    const Filter& filter = layer_.filter;
    const Sum* bias = static_cast<const Sum*>(layer_.bias);
    kernels_.outer(
        {.a = static_cast<const Weight*>(filter.data) + task.groups.begin * filter.group_stride +
              task.targets.begin * filter.target_stride + sources.begin * filter.source_stride,
         .a_rows = schedule_.filter_rows.data(),
         .a_step = filter.source_stride,
         .b = window.data,
         .b_step = window.channel_pitch,
         .c = sums,
         .c_rows = schedule_.sum_rows.data(),
         .rows = task.targets.count,
         .panels = panels_.data(),
         .panel_count = count_of(panels_),
         .segments = segments_.data(),
         .segment_count = phase.taps,
         .row_bias = sources.begin == 0 && bias != nullptr ? bias + channel : nullptr,
         .finish = finish,
         .batch = {.count = task.groups.count,
                   .a = filter.group_stride,
                   .b = layer_.source_channels * window.channel_pitch,
                   .c = layer_.target_channels * plane_,
                   .bias = layer_.target_channels},
         .ahead = prefetcher_.lookahead()});
  }

  void list_panels(const Point& size, Index rows) {
    if (size == panels_size_) return;
    panels_size_ = size;
    const int outer = schedule_.lines.outer_rank;
    Index span = 1;
    for (int a = outer; a < layer_.rank; ++a) span += (size[a] - 1) * sweep_.pitch[a];
    const Index width = schedule_.registers.panel_for(span, rows);
    const Point strides =
        schedule_.stores_directly ? target_step_strides(layer_, sweep_) : schedule_.layout.pitch;
    panels_.clear();
    panels_.reserve(volume(size, outer) * ceil_div(span, width));
    for_each_position(size, outer, [&](const Point& line) {
      const Index source = dot(line, sweep_.pitch, outer), target = dot(line, strides, outer);
      for_each_part({0, span}, width, [&](Range panel) {
        panels_.push_back(
            {.b = source + panel.begin, .c = target + panel.begin, .width = panel.count});
      });
    });
  }

  const Layer& layer_;
  const Partition& partition_;
  const Sweep& sweep_;
  const Blocking& blocking_;
  const GemmPixels<Types>& schedule_;
  const ProductKernels<Weight, Data, Sum>& kernels_;
  const Index plane_;
  Operand<Data> window_;
  const Scratch<Sum> tile_;
  Writer<Sum> writer_;
  Prefetcher prefetcher_;
  std::vector<Panel> panels_;
  std::vector<Segment> segments_;
  Point panels_size_ = {};
};

bool applies(const Layer& layer) { return !layer.is_weight_gradient() && !layer.log_quantize; }

// How many times slower the products are because the sums of many phases leave room only for boxes
// too small to fill a register tile.
double crowding(const CostModel& m) {
  const double box = m.registers.block / (m.phases * std::min<double>(m.targets, kRowUnit));
  return std::max(1.0, std::min<double>(m.steps, kPanelsPerBox * m.registers.panel) / box);
}

double estimate(const CostModel& m) {
  const Layer& layer = m.layer;
  const tuning::Costs& costs = m.costs;
  Point extent = {};
  for (int a = 0; a < layer.rank; ++a) extent[a] = window_extent(layer, a, m.size[a]);
  const Flattening lines = flatten(layer, m.size, extent, m.registers.lanes);
  const double panel = m.registers.panel_for(lines.span, layer.target_channels) / m.lanes;
  const double depth = m.sources * m.taps;
  const double products = m.outer({.rows = m.targets,
                                   .vectors = 1.0 * lines.vectors,
                                   .panel = panel,
                                   .depth = depth,
                                   .run = depth / m.phases,
                                   .load = m.taps > 1 ? costs.unaligned_load : 1});
  const double segments =
      costs.segment * m.taps * std::ceil(m.targets / kTileRows) * lines.vectors / panel;
  const bool stores_directly = lines.gapless && !layer.target.interleaved && m.phases == 1;
  return crowding(m) * m.groups * (costs.gemm_pixels_products * products + segments) +
         m.read_source(CostModel::planes) +
         (stores_directly ? 0 : m.move_target(CostModel::planes)) +
         m.weights / m.lanes * costs.read_weights + costs.layer;
}

}  // namespace

constexpr Algorithm kGemmPixels{.name = "gemm_pixels",
                                .applies = applies,
                                .estimate = estimate,
                                .schedule = make_schedule<GemmPixels>};

}  // namespace convops::cpu
