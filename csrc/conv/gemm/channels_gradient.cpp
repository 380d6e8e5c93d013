// The weight gradient as matrix products that sum over the steps of each box.
#include <algorithm>

#include "conv/gemm/gemm.h"
#include "conv/tiles/borders.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/prefetcher.h"
#include "conv/weights/sums.h"
#include "core/isa.h"
#include "core/threads.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

using namespace tuning::gemm_gradient;
using tuning::kChannelUnit;

// Rows are taps of source channels, and columns target channels, so the sums come out transposed.
// With one tap the roles can be exchanged, and the sums go straight into the filter.
bool exchanges_roles(const Layer& layer, Index lanes) {
  const auto used = [&](Index channels) { return 1.0 * channels / round_up(channels, lanes); };
  return layer.taps() == 1 &&
         used(layer.source_channels) > kLanesForExchange * used(layer.target_channels);
}

// As for a linear layer with one row.
bool is_rank_one(const Layer& layer) {
  return step_count(layer) == 1 && layer.taps() == 1 && layer.groups == 1 &&
         share_after_skipping(layer) == 1;
}

Index panel_width(const Layer& layer, const Registers& registers, bool exchanged) {
  const Index columns = exchanged ? layer.source_channels : layer.target_channels;
  return is_rank_one(layer) ? lesser(round_up(columns, registers.lanes), kWidestRankOne)
                            : registers.panel_for(columns);
}

Blocking choose_blocking(const Layer& layer, const Registers& registers, bool exchanged) {
  const Index taps = layer.taps(), most_sums = kSumBlocks * registers.block;
  const Index rows = exchanged ? layer.target_channels : layer.source_channels;
  const Index columns = exchanged ? layer.source_channels : layer.target_channels;
  const Index width = panel_width(layer, registers, exchanged);

  // Few steps leave room for long rows of sums, which are then written in order.
  const Index steps = lesser(step_count(layer), kTypicalSteps);
  // A channels-last filter is written in whole cache lines only if a block has that many rows.
  const Index fewest_rows = has_channels_last_filter(layer) ? lesser(rows, kChannelUnit) : 1;
  const Index widest = is_rank_one(layer)
                           ? width
                           : lesser(registers.block / steps, most_sums / (taps * fewest_rows));
  const Index column_block =
      even_part(ceil_div(columns, width), greater(1, widest / width)) * width;

  const Index tallest = std::clamp<Index>(most_sums / (taps * column_block), 1, kTallest);
  const Index row_block =
      tallest < kChannelUnit
          ? even_part(rows, tallest)
          : lesser(rows,
                   even_part(ceil_div(rows, kChannelUnit), tallest / kChannelUnit) * kChannelUnit);

  Blocking blocking{.sources = exchanged ? column_block : row_block,
                    .targets = exchanged ? row_block : column_block};
  if (row_block == rows && width >= columns) {
    const Index fit = lesser(kGroupChannels / greater(rows, width), tallest / rows);
    blocking.groups = even_part(layer.groups, greater(fit, 1));
  }

  const double held =
      blocking.groups * round_up(blocking.sources, layer.source.interleaved ? kChannelUnit : 1);
  const Index products = blocking.groups * row_block * taps * column_block;
  blocking.box = choose_box(layer, {.steps = steps_for_a_task(kProductsFactor * products),
                                    .window = kWindowBlocks * registers.block / held,
                                    .aspect = kAspect});
  return blocking;
}

Partition choose_partition(const Layer& layer, bool exchanged, double cycles) {
  const Registers registers(layer.arithmetic);
  const Index width = panel_width(layer, registers, exchanged);
  const bool wants_lines = exchanged || layer.taps() < kFewTaps || has_channels_last_filter(layer);
  const Index rows = wants_lines                ? kChannelUnit
                     : layer.source.interleaved ? kFewestInterleavedSources
                                                : 1;
  const Granularity granularity{.sources = exchanged ? width : rows,
                                .targets = exchanged ? rows : width};
  return partition_sums(layer, choose_blocking(layer, registers, exchanged), granularity, kPart,
                        cycles, Sweep::kept);
}

template <class T>
class Worker;

template <class T>
struct GemmGradient final : Schedule {
  GemmGradient(const Layer& layer, double cycles)
      : exchanged(exchanges_roles(layer, Registers(layer.arithmetic).lanes)),
        partition(choose_partition(layer, exchanged, cycles)),
        borders(layer, partition.sweep) {}

  void run(const Layer& layer) const override {
    using Sums = WeightSums<T>;
    const auto straight = partition.sweep.boxes == 1 ? Sums::adding : Sums::plain;
    const Sums totals(layer, partition.tasks.parts(), exchanged ? straight : Sums::transposing);
    run_tasks<Worker<T>>(partition, layer, *this, totals);
    totals.add_up();
  }

  const bool exchanged;
  const Partition partition;
  const Borders borders;
};

template <class T>
class Worker {
 public:
  Worker(const Layer& layer, const GemmGradient<T>& schedule, const WeightSums<T>& totals)
      : layer_(layer),
        partition_(schedule.partition),
        sweep_(partition_.sweep),
        blocking_(partition_.blocking),
        borders_(schedule.borders),
        totals_(totals),
        kernels_(kernels<ProductKernels<T>>()),
        kernel_(is_rank_one(layer) ? kernels_.rank_one : kernels_.outer),
        exchanged_(schedule.exchanged),
        taps_(layer.taps()),
        width_(panel_width(layer, Registers(layer.arithmetic), exchanged_)),
        pitch_(spread_pitch<T>(blocking_.targets, kernels_.lanes)),
        source_(make_operand(Operand<T>::source, exchanged_, blocking_.groups, blocking_.sources)),
        target_(make_operand(Operand<T>::target, !exchanged_, blocking_.groups, blocking_.targets)),
        sums_(exchanged_ ? 0 : blocking_.groups * blocking_.sources * taps_ * pitch_),
        prefetcher_(layer, sweep_) {}

  void run(Index index) {
    const Task task = partition_.tasks[index];
    const Range boxes = partition_.boxes_of(task);

    panels_.clear();
    for_each_part({0, exchanged_ ? task.sources.count : task.targets.count}, width_,
                  [&](Range panel) {
                    panels_.push_back({count_of(panels_) * (exchanged_ ? source_ : target_).pitch(),
                                       panel.begin, panel.count});
                  });
    listed_for_ = {};
    for (Index i = boxes.begin; i < boxes.end(); ++i) {
      check_interrupt();
      prefetcher_.aim_past(partition_, index, i);
      multiply(task, sweep_.box(i), i > boxes.begin);
    }
    for (Index g = 0; !exchanged_ && g < task.groups.count; ++g) {
      totals_.write_transposed(task.part, task.groups.begin + g, task.sources, task.targets,
                               &sums_[g * task.sources.count * taps_ * pitch_], pitch_);
    }
  }

 private:
  // The operand that gives the vectors is laid out as the kernel reads it. The other is broadcast,
  // from any layout.
  Operand<T> make_operand(typename Operand<T>::Side side, bool gives_vectors, Index groups,
                          Index channels) const {
    const Tensor& tensor = side == Operand<T>::source ? layer_.source : layer_.target;
    if (gives_vectors && groups == 1)
      return {layer_, sweep_, side, Operand<T>::panels, channels, width_};
    return {layer_,
            sweep_,
            side,
            gives_vectors ? Operand<T>::pixels
                          : Operand<T>::form_to_broadcast(layer_, tensor, groups * channels),
            groups * channels,
            kernels_.lanes};
  }

  // A tile's rows are read again for every panel. At a pitch that is a multiple of half a page,
  // they would share too few of L1's sets to stay in it.
  bool can_be_read_in_place(const Tensor& tensor) const {
    const Index pitch = tensor.interleaved ? tensor.strides[layer_.inner()] : tensor.channel_stride;
    constexpr Index kHalfPage = 2048;
    return pitch * sizeof(T) % kHalfPage != 0 || panels_.size() == 1;
  }

  void multiply(const Task& task, const Box& box, bool add) {
    const Index sources = layer_.source_channels, targets = layer_.target_channels;
    const Tile<T> x = source_.fetch(box, span_of(task.groups, task.sources, sources),
                                    !exchanged_ && can_be_read_in_place(layer_.source));
    const Tile<T> gy = target_.fetch(box, span_of(task.groups, task.targets, targets),
                                     exchanged_ && can_be_read_in_place(layer_.target));
    const Tile<T>&a = exchanged_ ? gy : x, &b = exchanged_ ? x : gy;
    list_rows(task, a);
    T* sums = sums_.data();
    Batch batch{.count = task.groups.count,
                .a = sources * x.channel_pitch,
                .b = targets,
                .c = sources * taps_ * pitch_};
    if (exchanged_) {
      sums = totals_.part(task.part) +
             totals_.offset(task.groups.begin, task.sources.begin, task.targets.begin);
      batch = {.count = task.groups.count,
               .a = targets * gy.channel_pitch,
               .b = sources,
               .c = sources * targets};
    }
    // Taps that skip their borders each have steps of their own.
    const Index runs = borders_.are_skipped() ? taps_ : 1, rows = count_of(sum_rows_) / runs;
    for (Index t = 0; t < runs; ++t) {
      list_segments(box, borders_.reach(t, box), x, gy);
      kernel_({.a = a.data,
               .a_rows = &operand_rows_[t * rows],
               .a_step = a.pixel_pitch * (exchanged_ ? 1 : sweep_.step_pitch[layer_.inner()]),
               .b = b.data,
               .b_step = b.pixel_pitch,
               .c = sums,
               .c_rows = &sum_rows_[t * rows],
               .rows = rows,
               .panels = panels_.data(),
               .panel_count = count_of(panels_),
               .segments = segments_.data(),
               .segment_count = count_of(segments_),
               .finish = {.addend = add || totals_.adds() ? sums : nullptr},
               .batch = batch,
               .ahead = prefetcher_.lookahead()});
    }
  }

  void list_segments(const Box& box, const Box& part, const Tile<T>& x, const Tile<T>& gy) {
    segments_.clear();
    for_each_line(sweep_, box, part, [&](Index source, Index target, Index length) {
      source *= x.pixel_pitch;
      target *= gy.pixel_pitch;
      segments_.push_back({exchanged_ ? target : source, exchanged_ ? source : target, length});
    });
  }

  void list_rows(const Task& task, const Tile<T>& a) {
    if (listed_for_ == std::pair(a.pixel_pitch, a.channel_pitch)) return;
    listed_for_ = {a.pixel_pitch, a.channel_pitch};
    if (exchanged_) {
      fill_offsets(operand_rows_, {task.targets.count}, {a.channel_pitch}, 1);
      fill_offsets(sum_rows_, {task.targets.count}, {layer_.source_channels}, 1);
      return;
    }
    // The rows of a register tile should share cache lines.
    const Index channels = task.sources.count;
    const bool by_tap = a.channel_pitch == 1 || borders_.are_skipped();
    operand_rows_.resize(channels * taps_);
    sum_rows_.resize(channels * taps_);
    for (Index t = 0; t < taps_; ++t) {
      const Sweep::Tap& tap = sweep_.taps[t];
      for (Index c = 0; c < channels; ++c) {
        const Index row = by_tap ? t * channels + c : c * taps_ + t;
        operand_rows_[row] = tap.pixel * a.pixel_pitch + c * a.channel_pitch;
        sum_rows_[row] = totals_.row(c, tap.index, channels) * pitch_;
      }
    }
  }

  const Layer& layer_;
  const Partition& partition_;
  const Sweep& sweep_;
  const Blocking& blocking_;
  const Borders& borders_;
  const WeightSums<T>& totals_;
  const ProductKernels<T>& kernels_;
  void (*const kernel_)(const OuterProduct<T>&);
  const bool exchanged_;
  const Index taps_, width_, pitch_;
  Operand<T> source_, target_;
  const Scratch<T> sums_;
  Prefetcher prefetcher_;
  std::vector<Panel> panels_;
  std::vector<Segment> segments_;
  std::vector<Index> operand_rows_, sum_rows_;
  std::pair<Index, Index> listed_for_;
};

}  // namespace

double estimate_gemm_gradient(const CostModel& m) {
  const double groups = m.groups * share_after_skipping(m.layer);
  const auto products = [&](double rows, double columns) {
    return groups * m.outer({.rows = rows,
                             .vectors = m.vectors(columns),
                             .panel = m.panel_for(columns),
                             .depth = m.steps,
                             .run = std::min(m.steps, kEstimatedSteps)});
  };
  const double rows = m.sources * m.taps;
  const double transposed =
      products(rows, m.targets) + m.groups * rows * m.vectors(m.targets) * m.costs.write_weights;
  const double exchanged = m.taps > 1 ? kNever : products(m.targets, m.sources);
  return std::min(transposed, exchanged) + m.move_target(CostModel::pixels);
}

SchedulePtr schedule_gemm_gradient(const Layer& layer, double cycles) {
  return make_float_schedule<GemmGradient>(layer, cycles);
}

}  // namespace convops::cpu
