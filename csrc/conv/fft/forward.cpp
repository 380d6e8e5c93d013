// The forward pass and the input gradient by FFT. A task has a bundle of boxes of one group.
#include <cmath>
#include <cstdlib>
#include <optional>
#include <vector>

#include "conv/fft/fft.h"
#include "conv/fft/round.h"
#include "conv/fft/tolerance.h"
#include "conv/fft/uneven.h"
#include "conv/scheduler.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/writer.h"
#include "core/threads.h"

namespace convops::cpu {
namespace {

// The tasks of a round: each bundle of boxes, for each group.
class RoundTasks {
 public:
  RoundTasks(const Layer& layer, const FftBlocking& blocking, Range groups)
      : blocking_(blocking),
        groups_(groups),
        bundles_(ceil_div(blocking.boxes, blocking.bundle)),
        groups_take_turns_(std::abs(layer.target.channel_stride) == 1) {}

  Index count() const { return groups_.count * bundles_; }
  Index group(Index task) const {
    return groups_.begin + (groups_take_turns_ ? task % groups_.count : task / bundles_);
  }
  Range boxes(Index task) const {
    return Range::part(groups_take_turns_ ? task / groups_.count : task % bundles_,
                       blocking_.bundle, blocking_.boxes);
  }

 private:
  const FftBlocking& blocking_;
  const Range groups_;
  const Index bundles_;
  const bool groups_take_turns_;  // on one box, where their channels share cache lines
};

template <class T>
class Worker {
 public:
  Worker(const Round<T>& round, const RoundTasks& tasks)
      : round_(round),
        tasks_(tasks),
        sweep_(round.sweep),
        layer_(round.layer),
        sources_(layer_.source_channels),
        phases_(count_of(sweep_.phases)),
        bundle_(round),
        writer_(layer_, sweep_,
                {.pitch = sweep_.pitch,
                 .phase_pitch = result_row().pitch,
                 .pixels = phases_ * result_row().pitch}),
        prefetcher_(layer_, sweep_, tuning::prefetch::kFewestFftBytes) {}

  void run(Index task) {
    if (round_.blocking.bundle == 1 && task + 1 < tasks_.count()) prefetch(task + 1);
    const Index group = tasks_.group(task);
    const Range boxes = tasks_.boxes(task);
    even_.clear();
    uneven_.clear();
    for (Index i = boxes.begin; i < boxes.end(); ++i) read_and_sort(group, sweep_.box(i));
    for_each_part(round_.filters.targets, round_.blocking.chunk, [&](Range chunk) {
      if (!even_.empty()) bundle_.multiply(count_of(even_), group, chunk);
      for (Index i = 0; i < count_of(even_); ++i) write(i, group, chunk);
    });
    for (const Box& box : uneven_) {
      if (!uneven_boxes_) uneven_boxes_.emplace(round_, bundle_);
      for_each_part(round_.filters.targets, round_.blocking.chunk, [&](Range chunk) {
        uneven_boxes_->run(box, group, chunk, prefetcher_.lookahead());
      });
    }
  }

 private:
  const TileRow<T>& result_row() const { return bundle_.result_row(); }

  void prefetch(Index task) {
    const Index group = tasks_.group(task);
    const Range targets = round_.filters.targets;
    prefetcher_.aim(tasks_.boxes(task).begin, {group * sources_, sources_},
                    {group * layer_.target_channels + targets.begin, targets.count});
  }

  // An even box joins the bundle, and an uneven one waits. What an infinity gives depends on
  // the sign of each weight, so a box that meets one is summed directly.
  void read_and_sort(Index group, const Box& box) {
    WindowTiles<T>& windows = bundle_.windows;
    const Index window = count_of(even_);
    windows.read(window, box, {group * sources_, sources_});
    const Magnitude<T> magnitude = measure(window);
    const T sharpness = round_.filters.sharpness(group);
    if (std::isinf(magnitude.peak) || std::isnan(sharpness)) return sum_directly(group, box);

    const TileRow<T> row = windows.row();
    const T *tile = windows.front(window, 0), least = least_witness(layer_, magnitude, sharpness);
    const auto is_witness = [&](Index pixel) {
      return has_witness(tile + row.place(pixel), sources_, row.pitch, least);
    };
    if (!has_nan(magnitude) && is_moderate(magnitude) &&
        round_.footprint.is_covered(box, is_witness)) {
      windows.transform(window, sources_, prefetcher_.lookahead());
      even_.push_back(box);
    } else {
      uneven_.push_back(box);
    }
  }

  Magnitude<T> measure(Index window) const {
    const TileRow<T>& row = bundle_.windows.row();
    Magnitude<T> magnitude;
    for (Index c = 0; c < sources_; ++c) {
      const T* tile = bundle_.windows.front(window, c);
      kernels_.measure(tile + row.imaginary, row.half, magnitude);
      kernels_.measure(tile, row.half, magnitude);
    }
    return magnitude;
  }

  void write(Index window, Index group, Range chunk) {
    const Fft<T>& fft = round_.fft;
    const Range channels{group * layer_.target_channels + chunk.begin, chunk.count};
    const T* scales = round_.filters.scales_from(group, chunk.begin);
    for (Index column = 0; column < chunk.count * phases_; ++column) {
      fft.inverse(result_row(), bundle_.result(window, column), scales[column],
                  bias_of<T>(layer_, channels.begin + column / phases_), prefetcher_.lookahead());
    }
    const Box& box = even_[window];
    const int a = fft.halved_axis;
    T* planes = bundle_.result(window, 0);
    for_each_part({box.begin[a], box.size[a]}, fft.half_side, [&](Range steps) {
      Box half = box;
      half.begin[a] = steps.begin;
      half.size[a] = steps.count;
      writer_.aim(half);
      writer_.write_planes(channels, planes, phases_ * result_row().pitch);
      planes += result_row().imaginary;
    });
  }

  void sum_directly(Index group, const Box& steps) const {
    const Box box = sweep_.target_box(steps);
    const Range targets = round_.filters.targets;
    Layer part = layer_.slice_channels(group, targets.begin, targets.count);
    for (int a = 0; a < layer_.rank; ++a) part = part.slice_target(a, box.begin[a], box.size[a]);
    run_directly(part);
  }

  const Round<T>& round_;
  const RoundTasks& tasks_;
  const Sweep& sweep_;
  const Layer& layer_;
  const MagnitudeKernels<T>& kernels_ = kernels<MagnitudeKernels<T>>();
  const Index sources_, phases_;
  Bundle<T> bundle_;
  Writer<T> writer_;
  Prefetcher prefetcher_;
  std::vector<Box> even_, uneven_;
  std::optional<UnevenBoxes<T>> uneven_boxes_;
};

template <class T>
class OverlapSave final : public Schedule {
 public:
  OverlapSave(const Layer& layer, double cycles)
      : blocking_(choose_fft_blocking(layer)),
        shared_(FilterSpectra<T>::shared_form(layer, blocking_)),
        channel_cycles_(cycles / (layer.groups * layer.target_channels)) {}

  void run(const Layer& given) const override {
    const Layer layer = for_planes(given, blocking_);
    const Sweep sweep = tiled_sweep(layer, blocking_);
    const Footprint footprint(layer, sweep);
    const Fft<T> fft(blocking_.tile, layer.rank);
    for_each_part({0, layer.groups}, blocking_.groups, [&](Range groups) {
      for_each_part({0, layer.target_channels}, blocking_.targets, [&](Range targets) {
        const double cycles = channel_cycles_ * groups.count * targets.count;
        const FilterSpectra<T> filters(layer, sweep, fft, groups, targets, shared_.get(), cycles);
        const Round<T> round{layer, blocking_, sweep, fft, footprint, filters};
        const RoundTasks tasks(layer, blocking_, groups);
        run_tasks<Worker<T>>(tasks.count(), blocking_.capped(cycles), round, tasks);
      });
    });
  }

 private:
  const FftBlocking blocking_;
  const std::shared_ptr<PackedWeights<T>> shared_;
  const double channel_cycles_;  // for one target channel
};

}  // namespace

SchedulePtr schedule_fft(const Layer& layer, double cycles) {
  return make_float_schedule<OverlapSave>(layer, cycles);
}

}  // namespace convops::cpu
