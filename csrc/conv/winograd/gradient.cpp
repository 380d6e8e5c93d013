// Winograd's method for the weight gradient. The products at each point are summed over all the
// tiles of a part, and only then transformed back.
#include <atomic>

#include "conv/algorithms.h"
#include "conv/tiles/prefetcher.h"
#include "conv/underflow.h"
#include "conv/weights/sums.h"
#include "conv/winograd/plan.h"
#include "conv/winograd/points.h"
#include "core/isa.h"
#include "kernels/product.h"
#include "kernels/rows.h"

namespace convops::cpu {

namespace {

template <class T>
class Worker {
 public:
  // With `one_box`, no sums are kept from one slice of source channels to the next.
  Worker(const Sweep& sweep, const WinogradTiling& tiling, const Blocking& blocking, bool one_box,
         const WeightSums<T>& totals)
      : layer_(sweep.layer),
        sweep_(sweep),
        tiling_(tiling),
        totals_(totals),
        registers_(layer_.arithmetic),
        one_box_(one_box),
        pitch_(round_up(blocking.targets, registers_.lanes)),
        points_(tiling.pieces.back().first_point + tiling.pieces.back().point_count),
        channel_pitch_(spread_pitch<T>(points_ * pitch_, 1)),
        inputs_(sweep, tiling, Operand<T>::source, blocking.groups * blocking.sources, registers_),
        gradients_(sweep, tiling, Operand<T>::target, blocking.groups * blocking.targets,
                   registers_),
        sums_((one_box ? kSlice : blocking.groups * blocking.sources) * channel_pitch_),
        tap_pitch_(spread_pitch<T>(pitch_, 1)),
        taps_(kSlice * layer_.taps() * tap_pitch_),
        room_(TileTransform<T>::kRoom),
        channels_(multiples(blocking.sources, 1)),
        sum_rows_(multiples(blocking.sources, channel_pitch_)),
        tap_rows_(multiples(kSlice, layer_.taps() * tap_pitch_)),
        prefetcher_(sweep) {
    using Grid = typename TileTransform<T>::Grid;
    for (const Piece& piece : tiling.pieces) {
      transforms_.emplace_back(TileTransform<T>::collect, layer_.rank,
                               Grid{piece.points, dense_strides(piece.points, layer_.rank, pitch_)},
                               Grid{piece.taps, scaled(tiling.tap_strides, tap_pitch_)},
                               registers_.lanes);
    }
  }

  // Returns whether all the results are finite.
  bool run(const Tasks& tasks, Index index) {
    const Task task = tasks[index];
    const Range boxes = tasks.boxes(task, sweep_);
    panels_.clear();
    for_each_part({0, round_up(task.targets.count, registers_.lanes)},
                  registers_.panel_for(layer_.target_channels),
                  [&](Range panel) { panels_.push_back({panel.begin, panel.begin, panel.count}); });
    bool finite = true;
    for (Index i = boxes.begin; i < boxes.end(); ++i) {
      check_interrupt();
      const Box box = sweep_.box(i);
      inputs_.fetch(box, span_of(task.groups, task.sources, layer_.source_channels), room_.data());
      gradients_.fetch(box, span_of(task.groups, task.targets, layer_.target_channels),
                       room_.data());
      const bool last = i + 1 == boxes.end();
      prefetcher_.aim_past(tasks, index, i);
      for (Index g = 0; g < task.groups.count; ++g) {
        for_each_part({0, task.sources.count}, one_box_ ? kSlice : task.sources.count,
                      [&](Range rows) {
                        T* sums = &sums_[one_box_ ? 0 : g * task.sources.count * channel_pitch_];

                        multiply(g, rows, sums, i > boxes.begin);
                        for (Index c = 0; last && c < rows.count; c += kSlice) {
                          const Range slice{task.sources.begin + rows.begin + c,
                                            lesser(kSlice, rows.count - c)};
                          finite &= finish(task, g, slice, sums + c * channel_pitch_);
                        }
                      });
      }
    }
    return finite;
  }

 private:
  static constexpr Index kSlice = 16;  // source channels that are transformed back together

  void multiply(Index g, Range rows, T* sums, bool add) {
    for (Index i = 0; i < count_of(tiling_.pieces); ++i) {
      const Piece& piece = tiling_.pieces[i];
      const PointArray<T>&inputs = inputs_[i], &gradients = gradients_[i];
      const Segment segment{0, 0, inputs_.tiles(i)};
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
           .finish = {add ? first : nullptr},
           .batch = {piece.point_count, inputs.point_pitch, gradients.point_pitch, pitch_},
           .ahead = prefetcher_.lookahead()});
    }
  }

  bool finish(const Task& task, Index g, Range sources, const T* sums) {
    for (Index i = 0; i < count_of(tiling_.pieces); ++i) {
      const Piece& piece = tiling_.pieces[i];
      transforms_[i].run({sums + piece.first_point * pitch_, sum_rows_.data()},
                         {&taps_[piece.tap_index * tap_pitch_], tap_rows_.data()}, sources.count,
                         round_up(task.targets.count, registers_.lanes), room_.data());
    }
    const Index group = task.groups.begin + g, count = sources.count * layer_.taps();
    totals_.write_transposed(task.piece, group, sources, task.targets, taps_.data(), tap_pitch_);
    bool finite = true;
    for (Index i = 0; i < count; ++i) {
      finite &= kernels<RowKernels<T>>().all_finite(&taps_[i * tap_pitch_], task.targets.count);
    }
    return finite;
  }

  const Layer& layer_;
  const Sweep& sweep_;
  const WinogradTiling& tiling_;
  const WeightSums<T>& totals_;
  const Registers registers_;
  const bool one_box_;
  const Index pitch_, points_, channel_pitch_;  // of the sums: [source][point][target]
  TransformedOperand<T> inputs_, gradients_;
  const Scratch<T> sums_;
  const Index tap_pitch_;
  const Scratch<T> taps_, room_;
  const std::vector<Index> channels_, sum_rows_, tap_rows_;
  Prefetcher prefetcher_;
  std::vector<TileTransform<T>> transforms_;
  std::vector<Panel> panels_;
};

template <class T>
bool try_gradient(const Layer& layer, int points, double cycles) {
  const Registers registers(layer.arithmetic);
  const WinogradShape shape(layer, points);
  Blocking blocking = WinogradGradientPlan(layer, shape, registers).blocking;
  const Sweep sweep(layer, blocking.box);
  const WinogradTiling tiling(sweep, shape);
  const double per_part = (0.5 + 0.25 * shape.points / layer.taps()) * layer.weights();
  const Index parts = choose_parts(layer, sweep.boxes, per_part / cycles);
  blocking = share_out(layer, blocking, {1, 16, registers.panel_for(layer.target_channels)}, cycles,
                       parts);
  const Tasks tasks(layer, blocking, parts);
  const WeightSums<T> totals(layer, parts);
  std::atomic<bool> finite = true;
  parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
    Worker<T> worker(sweep, tiling, blocking, parts == sweep.boxes, totals);
    for (Index i = 0; finite && queue.next(i);) {
      if (!worker.run(tasks, i)) finite = false;
    }
  });
  if (finite) totals.add_up();
  return finite;
}

}  // namespace

void winograd_gradient(const Layer& layer, int points, double cycles) {
  const auto attempt = layer.arithmetic == DType::f64 ? try_gradient<double> : try_gradient<float>;
  // An attempt fails if it overflows, or if a NaN or an infinity reaches taps that never met it.
  if (has_faint_gradient(layer) || !attempt(layer, points, cycles)) {
    gemm_channels_gradient(layer, 3 * cycles);
  }
}

}  // namespace convops::cpu
