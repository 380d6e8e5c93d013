// Winograd's method for the weight gradient. The products at each point are summed over all the
// tiles of a part, and only then transformed back.
#include <atomic>
#include <utility>

#include "conv/gemm/gemm.h"
#include "conv/tiles/prefetcher.h"
#include "conv/underflow.h"
#include "conv/weights/sums.h"
#include "conv/winograd/blocking.h"
#include "conv/winograd/points.h"
#include "conv/winograd/winograd.h"
#include "core/isa.h"
#include "kernels/product.h"
#include "kernels/rows.h"

namespace convops::cpu {
namespace {

using namespace tuning::winograd;

template <class T>
class Worker {
 public:
  // It clears `finite` if a result is not.
  Worker(const Layer& layer, const Partition& partition, const WinogradTiling& tiling,
         const WeightSums<T>& totals, std::atomic<bool>* finite)
      : layer_(layer),
        partition_(partition),
        sweep_(partition.sweep),
        blocking_(partition.blocking),
        tiling_(tiling),
        totals_(totals),
        finite_(*finite),
        registers_(layer_.arithmetic),
        one_box_(partition.tasks.parts() == sweep_.boxes),
        pitch_(round_up(blocking_.targets, registers_.lanes)),
        points_(tiling.pieces.back().first_point + tiling.pieces.back().point_count),
        channel_pitch_(spread_pitch<T>(points_ * pitch_, 1)),
        inputs_(layer, sweep_, tiling, Operand<T>::source, blocking_.groups * blocking_.sources,
                registers_),
        gradients_(layer, sweep_, tiling, Operand<T>::target, blocking_.groups * blocking_.targets,
                   registers_),
        sums_((one_box_ ? kSlice : blocking_.groups * blocking_.sources) * channel_pitch_),
        tap_pitch_(spread_pitch<T>(pitch_, 1)),
        taps_(kSlice * layer_.taps() * tap_pitch_),
        room_(TileTransform<T>::kRoom),
        channels_(multiples(blocking_.sources, 1)),
        sum_rows_(multiples(blocking_.sources, channel_pitch_)),
        tap_rows_(multiples(kSlice, totals.row(1, 0, kSlice) * tap_pitch_)),
        prefetcher_(layer, sweep_) {}

  void run(Index index) {
    if (!finite_) return;
    const Task task = partition_.tasks[index];
    const Range boxes = partition_.boxes_of(task);
    panels_.clear();
    for_each_part({0, round_up(task.targets.count, registers_.lanes)},
                  registers_.panel_for(layer_.target_channels),
                  [&](Range panel) { panels_.push_back({panel.begin, panel.begin, panel.count}); });
    for (Index i = boxes.begin; i < boxes.end(); ++i) {
      check_interrupt();
      const Box box = sweep_.box(i);
      inputs_.fetch(box, span_of(task.groups, task.sources, layer_.source_channels), room_.data());
      gradients_.fetch(box, span_of(task.groups, task.targets, layer_.target_channels),
                       room_.data());
      prefetcher_.aim_past(partition_, index, i);
      for (Index g = 0; g < task.groups.count; ++g) {
        add_group(task, g, /*is_first=*/i == boxes.begin, /*is_last=*/i + 1 == boxes.end());
      }
    }
  }

 private:
  static constexpr Index kSlice = kCollectedChannels;

  // Adds one box to the sums of a task's group `g`, and writes them out after the last.
  void add_group(const Task& task, Index g, bool is_first, bool is_last) {
    T* sums = &sums_[one_box_ ? 0 : g * task.sources.count * channel_pitch_];
    for_each_part({0, task.sources.count}, one_box_ ? kSlice : task.sources.count, [&](Range rows) {
      multiply(g, rows, sums, !is_first);
      for (Index c = 0; is_last && c < rows.count; c += kSlice) {
        const Range slice{task.sources.begin + rows.begin + c, lesser(kSlice, rows.count - c)};
        if (!finish(task, g, slice, sums + c * channel_pitch_)) finite_ = false;
      }
    });
  }

  void multiply(Index g, Range rows, T* sums, bool add) {
    for (Index i = 0; i < count_of(tiling_.pieces); ++i) {
      const Piece& piece = tiling_.pieces[i];
      const PointArray<T>&inputs = inputs_[i], &gradients = gradients_[i];
      const Segment segment{.a = 0, .b = 0, .depth = inputs_.tiles(i)};
      T* first = sums + piece.first_point * pitch_;
      kernels<ProductKernels<T>>().outer(
          {.a = inputs.data + g * layer_.source_channels + rows.begin,
           .a_rows = channels_.data(),
           .a_step = inputs.tile_pitch,
           .b = gradients.data + g * layer_.target_channels,
           .b_step = gradients.tile_pitch,
           .c = first,
           .c_rows = sum_rows_.data(),
           .rows = rows.count,
           .panels = panels_.data(),
           .panel_count = count_of(panels_),
           .segments = &segment,
           .segment_count = 1,
           .finish = {.addend = add ? first : nullptr},
           .batch = {.count = piece.point_count,
                     .a = inputs.point_pitch,
                     .b = gradients.point_pitch,
                     .c = pitch_},
           .ahead = prefetcher_.lookahead()});
    }
  }

  // The transforms that put a slice of so many source channels into the rows that `totals_` wants.
  void prepare(Index sources) {
    const Index tap_step = totals_.row(0, 1, sources) * tap_pitch_;
    if (std::exchange(tap_step_, tap_step) == tap_step) return;
    transforms_.clear();
    using Grid = typename TileTransform<T>::Grid;
    for (const Piece& piece : tiling_.pieces) {
      transforms_.emplace_back(TileTransform<T>::collect, layer_.rank,
                               Grid{piece.points, dense_strides(piece.points, layer_.rank, pitch_)},
                               Grid{piece.taps, scaled(tiling_.tap_strides, tap_step)},
                               registers_.lanes);
    }
  }

  // Transforms sums back into weights, and returns whether all of those are finite.
  bool finish(const Task& task, Index g, Range sources, const T* sums) {
    prepare(sources.count);
    for (Index i = 0; i < count_of(tiling_.pieces); ++i) {
      const Piece& piece = tiling_.pieces[i];
      transforms_[i].run({sums + piece.first_point * pitch_, sum_rows_.data()},
                         {&taps_[piece.tap_index * tap_step_], tap_rows_.data()}, sources.count,
                         round_up(task.targets.count, registers_.lanes), room_.data());
    }
    const Index group = task.groups.begin + g, count = sources.count * layer_.taps();
    totals_.write_transposed(task.part, group, sources, task.targets, taps_.data(), tap_pitch_);
    bool finite = true;
    for (Index i = 0; i < count; ++i) {
      finite &= kernels<RowKernels<T>>().all_finite(&taps_[i * tap_pitch_], task.targets.count);
    }
    return finite;
  }

  const Layer& layer_;
  const Partition& partition_;
  const Sweep& sweep_;
  const Blocking& blocking_;
  const WinogradTiling& tiling_;
  const WeightSums<T>& totals_;
  std::atomic<bool>& finite_;
  const Registers registers_;
  // With one box in a part, no sums are kept from one slice of source channels to the next.
  const bool one_box_;
  const Index pitch_, points_, channel_pitch_;  // of the sums: [source][point][target]
  TransformedOperand<T> inputs_, gradients_;
  const Scratch<T> sums_;
  const Index tap_pitch_;  // of the rows of `taps_`
  Index tap_step_ = 0;     // from one tap to the next, there
  const Scratch<T> taps_, room_;
  const std::vector<Index> channels_, sum_rows_, tap_rows_;
  Prefetcher prefetcher_;
  std::vector<TileTransform<T>> transforms_;
  std::vector<Panel> panels_;
};

Partition choose_partition(const Layer& layer, const WinogradShape& shape, double cycles) {
  const Registers registers(layer.arithmetic);
  const Granularity granularity{.sources = tuning::kChannelUnit,
                                .targets = registers.panel_for(layer.target_channels)};
  const tuning::PartCost part{
      .per_weight = kPartPerWeight + kPartPerPoint * shape.points / layer.taps(), .fixed = 0};
  return partition_sums(layer, WinogradGradientBlocking(layer, shape, registers).blocking,
                        granularity, part, cycles);
}

template <class T>
class WinogradGradient final : public Schedule {
 public:
  WinogradGradient(const Layer& layer, double cycles, const WinogradShape& shape)
      : partition_(choose_partition(layer, shape, cycles)),
        tiling_(layer, partition_.sweep, shape) {}

  void run(const Layer& layer) const override {
    if (!has_faint_gradient(layer) && attempt(layer)) return;
    kGemmChannels.schedule(layer, kFallbackFactor * partition_.cycles)->run(layer);
  }

 private:
  // It fails if a sum overflows, or if a NaN or an infinity reaches taps that never met it.
  bool attempt(const Layer& layer) const {
    const WeightSums<T> totals(layer, partition_.tasks.parts(), WeightSums<T>::transposing);
    std::atomic<bool> finite = true;
    run_tasks<Worker<T>>(partition_, layer, partition_, tiling_, totals, &finite);
    if (finite) totals.add_up();
    return finite;
  }

  const Partition partition_;
  const WinogradTiling tiling_;
};

}  // namespace

SchedulePtr schedule_winograd_gradient(const Layer& layer, int points, double cycles) {
  return make_float_schedule<WinogradGradient>(layer, cycles, WinogradShape(layer, points));
}

}  // namespace convops::cpu
