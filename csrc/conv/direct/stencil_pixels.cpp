// Stencils with vectors along the rows of a plane, sliding down its columns.
#include <algorithm>

#include "conv/algorithms.h"
#include "conv/direct/columns.h"
#include "conv/tiles/operand.h"
#include "conv/tiles/planar.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/writer.h"
#include "conv/weights/sums.h"
#include "core/isa.h"
#include "core/threads.h"

namespace convops::cpu {
namespace {

Blocking choose_blocking(const Layer& layer, Grain& grain) {
  const Registers registers(layer.arithmetic);
  const Index sources = layer.source_channels, targets = layer.target_channels;
  const Index unit = group_unit(layer), phases = phase_count(layer);
  const double room = unit * sources > 1 ? registers.block : registers.block / 4;
  BoxLimits limits =
      planar_limits(layer, registers, room, unit * sources, room / (unit * targets * phases));
  limits.granule[layer.inner() - 1] = 8;
  // A plane's images are far apart, so a box that held several would be read in scattered pieces.
  if (layer.rank > 2 && layer.axes[0].taps == 1 && layer.groups > 1) {
    const Point steps = step_counts(layer);
    double image = 1;
    for (int a = 1; a < layer.rank; ++a) image *= round_up(steps[a], limits.granule[a]);
    limits.steps = std::min(limits.steps, image);
  }
  grain = {unit, sources, targets, 1024, limits};
  grain.thresholds[layer.inner() - 1] = shortest_slide(layer, layer.inner() - 1);
  Blocking blocking{trimmed(layer, choose_box(layer, limits)), 1, sources, targets};
  blocking.groups =
      groups_in_l1(layer, registers, unit, 1.7 * window_volume(layer, blocking.box) * sources);
  return blocking;
}

template <class T>
class Worker {
 public:
  Worker(const Sweep& sweep, const Blocking& blocking)
      : layer_(sweep.layer),
        sweep_(sweep),
        kernels_(kernels<StencilKernels<T>>()),
        lanes_(Registers(layer_.arithmetic).lanes),
        window_(sweep, Operand<T>::source, Operand<T>::planes, blocking.groups * blocking.sources,
                lanes_),
        columns_(sweep, layer_.inner() - 1, window_.pitch(),
                 layer_.pass == Pass::backward_weight ? Columns::in_c_order : Columns::in_filter),
        prefetcher_(sweep) {}

 protected:
  // Runs `kernel` for each target channel. The stencil points at the first, and the others' weights
  // and planes follow at these strides.
  template <class Kernel>
  void for_each_plane(const Task& task, Stencil<T> stencil, Index target_plane, Index group_weights,
                      Index target_weights, const Kernel& kernel) const {
    const Index targets = layer_.target_channels;
    const Index group_source = layer_.source_channels * window_.pitch();
    stencil.target_plane = target_plane;
    stencil.bias_plane = 1;
    stencil.planes = targets == 1 ? task.groups.count : targets;
    stencil.source_plane = targets == 1 ? group_source : 0;
    stencil.weight_plane = targets == 1 ? group_weights : target_weights;
    for (Index left = targets == 1 ? 1 : task.groups.count; left > 0; --left) {
      kernel(stencil);
      if (left == 1) break;
      stencil.source += group_source;
      stencil.target += targets * target_plane;
      stencil.weights += group_weights;
      if (stencil.bias != nullptr) stencil.bias += targets;
    }
  }

  const Layer& layer_;
  const Sweep& sweep_;
  const StencilKernels<T>& kernels_;
  const Index lanes_;
  Operand<T> window_;
  const Columns columns_;
  std::vector<Strip> strips_;
  Prefetcher prefetcher_;
};

template <class T>
class FilterWorker : Worker<T> {
  using Worker<T>::layer_, Worker<T>::sweep_, Worker<T>::window_, Worker<T>::prefetcher_;

 public:
  FilterWorker(const Sweep& sweep, const Blocking& blocking)
      : Worker<T>(sweep, blocking),
        stores_directly_(Writer<T>::kernels_can_finish(layer_) &&
                         Writer<T>::kernel_finish(layer_, 0).addend == nullptr &&
                         Writer<T>::step_strides(sweep)[layer_.inner()] == 1),
        layout_(TileLayout::by_phase(sweep)),
        plane_(stores_directly_ ? layer_.target.channel_stride
                                : spread_pitch<T>(layout_.pixels, this->lanes_)),
        tile_(stores_directly_ ? 0 : blocking.groups * blocking.targets * plane_ + kSlack),
        writer_(sweep, layout_) {}

  void run(const Tasks& tasks, Index index) {
    const Task task = tasks[index];
    prefetcher_.aim_past(tasks, index);
    const Box box = sweep_.box(task.piece);
    const Range channels = span_of(task.groups, task.targets, layer_.target_channels);
    const Filter& filter = layer_.filter;
    Stencil<T> stencil{};
    stencil.source =
        window_.fetch(box, span_of(task.groups, task.sources, layer_.source_channels)).data;
    stencil.weights = static_cast<T*>(filter.at(task.groups.begin * filter.group_stride));
    if (layer_.bias != nullptr) stencil.bias = static_cast<const T*>(layer_.bias) + channels.begin;
    prefetcher_.pace(stencil, channels.count, this->lanes_);
    if (stores_directly_) stencil.finish = Writer<T>::kernel_finish(layer_, 0);
    for (Index p = 0; p < count_of(sweep_.phases); ++p) {
      const Point size = sweep_.phase_size(box, sweep_.phases[p]);
      if (volume(size, layer_.rank) == 0) continue;
      this->columns_.describe(stencil, p, size, layer_.inner(),
                              stores_directly_ ? Writer<T>::step_strides(sweep_) : layout_.pitch,
                              this->strips_);
      stencil.width = size[layer_.inner()];
      stencil.target = stores_directly_
                           ? static_cast<T*>(layer_.target.data) + channels.begin * plane_ +
                                 Writer<T>::phase_start(sweep_, box, sweep_.phases[p])
                           : &tile_[p * layout_.phase_pitch];
      this->for_each_plane(task, stencil, plane_, filter.group_stride, filter.target_stride,
                           this->kernels_.across_pixels);
    }
    if (stores_directly_) return;
    writer_.aim(box);
    writer_.write_planes(channels, tile_.data(), plane_);
  }

 private:
  const bool stores_directly_;
  const TileLayout layout_;
  const Index plane_;
  const Scratch<T> tile_;
  Writer<T> writer_;
};

template <class T>
class GradientWorker : Worker<T> {
  using Worker<T>::layer_, Worker<T>::sweep_, Worker<T>::window_, Worker<T>::prefetcher_;

 public:
  GradientWorker(const Sweep& sweep, const Blocking& blocking)
      : Worker<T>(sweep, blocking),
        filter_size_(layer_.source_channels * layer_.taps()),
        gradient_(sweep, Operand<T>::target, Operand<T>::planes, blocking.groups * blocking.targets,
                  this->lanes_),
        sums_(filter_size_ * this->lanes_) {}

  void run(const Tasks& tasks, Index index, const WeightSums<T>& totals) {
    const Task task = tasks[index];
    const Range boxes = tasks.boxes(task, sweep_);
    T* weights = totals.part(task.piece) + totals.offset(task.groups.begin, 0, 0);
    const Range channels = span_of(task.groups, task.targets, layer_.target_channels);
    std::fill_n(weights, channels.count * filter_size_, T{0});
    for (Index i = boxes.begin; i < boxes.end(); ++i) {
      check_interrupt();
      const Box box = sweep_.box(i);
      const Tile<T> gy = gradient_.fetch(box, channels, true);
      Stencil<T> stencil{};
      stencil.source =
          window_.fetch(box, span_of(task.groups, task.sources, layer_.source_channels)).data;
      stencil.target = const_cast<T*>(gy.data);
      stencil.weights = weights;
      prefetcher_.aim_past(tasks, index, i);
      prefetcher_.pace(stencil, channels.count, this->lanes_);
      stencil.width = box.size[layer_.inner()];
      this->columns_.describe(stencil, 0, box.size, layer_.inner(),
                              dense_strides(sweep_.size, layer_.rank), this->strips_);
      this->for_each_plane(task, stencil, gy.channel_pitch, layer_.target_channels * filter_size_,
                           filter_size_, [&](const Stencil<T>& planes) {
                             this->kernels_.gradient_across_pixels(planes, sums_.data());
                           });
    }
  }

 private:
  const Index filter_size_;
  Operand<T> gradient_;
  const Scratch<T> sums_;
};

template <class T>
void filter(const Layer& layer, Blocking blocking, const Grain& grain, double cycles) {
  blocking = share_out(layer, blocking, grain, cycles);
  const Sweep sweep(layer, trimmed(layer, blocking.box));
  const Tasks tasks(layer, blocking, sweep.boxes);
  parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
    FilterWorker<T> worker(sweep, blocking);
    for (Index i = 0; queue.next(i);) worker.run(tasks, i);
  });
}

template <class T>
void gradient(const Layer& layer, Blocking blocking, const Grain& grain, double cycles) {
  const Sweep sweep(layer, blocking.box);
  const Index parts = choose_parts(layer, sweep.boxes, (0.3 * layer.weights() + 200) / cycles);
  blocking = share_out(layer, blocking, grain, cycles, parts);
  const Tasks tasks(layer, blocking, parts);
  const WeightSums<T> totals(layer, parts);
  parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
    GradientWorker<T> worker(sweep, blocking);
    for (Index i = 0; queue.next(i);) worker.run(tasks, i, totals);
  });
  totals.add_up();
}

}  // namespace

void stencil_pixels(const Layer& layer, double cycles) {
  Grain grain;
  const Blocking blocking = choose_blocking(layer, grain);
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    (layer.pass == Pass::backward_weight ? gradient<T> : filter<T>)(layer, blocking, grain, cycles);
  });
}

}  // namespace convops::cpu
