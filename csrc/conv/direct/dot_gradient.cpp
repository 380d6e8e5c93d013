// The weight gradient as dot products of planes: each of the target's with each of the source's,
// shifted by each tap. It fills its vectors however few the channels are.
#include <algorithm>

#include "conv/algorithms.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/planar.h"
#include "conv/tiles/prefetcher.h"
#include "conv/weights/sums.h"
#include "core/isa.h"
#include "core/threads.h"
#include "kernels/product.h"

namespace convops::cpu {
namespace {

Blocking choose_blocking(const Layer& layer, Index& unit) {
  const Registers registers(layer.arithmetic);
  const Index sources = layer.source_channels, targets = layer.target_channels;
  const Index deepest = std::clamp<Index>(2048 / layer.taps(), 1, 256);
  Blocking blocking{{}, 1, even_part(sources, deepest), even_part(targets, 80)};
  const bool takes_groups = blocking.sources == sources && blocking.targets == targets;
  unit = takes_groups ? group_unit(layer) : 1;
  const double steps = std::min(4096.0, 1.0 * registers.block / (unit * blocking.targets));
  blocking.box =
      trimmed(layer, choose_box(layer, planar_limits(layer, registers, 3 * registers.block,
                                                     unit * blocking.sources, steps)));
  if (takes_groups) {
    const double held = window_volume(layer, blocking.box) * (sources + targets);
    blocking.groups = groups_in_l1(layer, registers, unit, held);
  }
  return blocking;
}

template <class T>
class Worker {
 public:
  Worker(const Sweep& sweep, const Blocking& blocking, const WeightSums<T>& totals)
      : layer_(sweep.layer),
        sweep_(sweep),
        totals_(totals),
        kernels_(kernels<ProductKernels<T>>()),
        taps_(layer_.taps()),
        source_(sweep, Operand<T>::source, Operand<T>::planes, blocking.groups * blocking.sources,
                kernels_.lanes),
        target_(sweep, Operand<T>::target, Operand<T>::planes, blocking.groups * blocking.targets,
                kernels_.lanes),
        target_rows_(multiples(blocking.targets, target_.pitch())),
        source_rows_(blocking.sources * taps_),
        prefetcher_(sweep) {
    for (Index c = 0; c < blocking.sources; ++c) {
      for (const Sweep::Tap& tap : sweep.taps) {
        source_rows_[c * taps_ + tap.index] = c * source_.pitch() + tap.pixel;
      }
    }
  }

  void run(const Tasks& tasks, Index index) {
    const Task task = tasks[index];
    const Range boxes = tasks.boxes(task, sweep_);
    const Index sources = layer_.source_channels, targets = layer_.target_channels;

    T* sums = totals_.part(task.piece) +
              totals_.offset(task.groups.begin, task.sources.begin, task.targets.begin);
    for (Index i = boxes.begin; i < boxes.end(); ++i) {
      check_interrupt();
      const Box box = sweep_.box(i);
      const Tile<T> x = source_.fetch(box, span_of(task.groups, task.sources, sources));
      const Tile<T> gy = target_.fetch(box, span_of(task.groups, task.targets, targets));
      prefetcher_.aim_past(tasks, index, i);
      segments_.clear();
      for_each_line(sweep_, box, box, [&](Index source, Index target, Index length) {
        segments_.push_back({target, source, length});
      });
      kernels_.inner({gy.data,
                      target_rows_.data(),
                      task.targets.count,
                      x.data,
                      source_rows_.data(),
                      task.sources.count * taps_,
                      segments_.data(),
                      count_of(segments_),
                      sums,
                      sources * taps_,
                      i > boxes.begin,
                      {task.groups.count, targets * gy.channel_pitch, sources * x.channel_pitch,
                       targets * sources * taps_},
                      prefetcher_.lookahead()});
    }
  }

 private:
  const Layer& layer_;
  const Sweep& sweep_;
  const WeightSums<T>& totals_;
  const ProductKernels<T>& kernels_;
  const Index taps_;
  Operand<T> source_, target_;
  std::vector<Index> target_rows_, source_rows_;
  Prefetcher prefetcher_;
  std::vector<Segment> segments_;
};

}  // namespace

void dot_products_gradient(const Layer& layer, double cycles) {
  Index unit = 1;
  Blocking blocking = choose_blocking(layer, unit);
  const Sweep sweep(layer, blocking.box);
  const Index parts = choose_parts(layer, sweep.boxes, (0.3 * layer.weights() + 500) / cycles);
  const Index sources = layer.source.interleaved ? 16 : layer.taps() < 4 ? 4 : 1;
  blocking =
      share_out(layer, blocking, {unit, sources, layer.target.interleaved ? 16 : 5}, cycles, parts);
  const Tasks tasks(layer, blocking, parts);
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    const WeightSums<T> totals(layer, parts);
    parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
      Worker<T> worker(sweep, blocking, totals);
      for (Index i = 0; queue.next(i);) worker.run(tasks, i);
    });
    totals.add_up();
  });
}

}  // namespace convops::cpu
