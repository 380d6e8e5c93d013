// The forward pass and the input gradient by FFT. A task has a bundle of boxes of one group.
#include "conv/fft/fft.h"

#include <cmath>
#include <cstdlib>
#include <optional>
#include <vector>

#include "conv/algorithms.h"
#include "conv/fft/round.h"
#include "conv/fft/tolerance.h"
#include "conv/fft/uneven.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/writer.h"
#include "core/threads.h"

namespace convops::cpu {
namespace {

template <class T>
class Worker {
 public:
  explicit Worker(const Round<T>& round)
      : round_(round),
        sweep_(round.sweep),
        layer_(sweep_.layer),
        sources_(layer_.source_channels),
        phases_(count_of(sweep_.phases)),
        bundle_(round),
        writer_(sweep_, {sweep_.pitch, result_row().pitch, phases_ * result_row().pitch}),
        prefetcher_(sweep_, kFftPrefetchBytes) {}

  // The next run fetches the memory of this box while it computes.
  void expect(Index group, Index box) {
    const Range targets = round_.filters.targets;
    prefetcher_.aim(box, {group * sources_, sources_},
                    {group * layer_.target_channels + targets.begin, targets.count});
  }

  void run(Index group, Range boxes) {
    even_.clear();
    uneven_.clear();
    for (Index i = boxes.begin; i < boxes.end(); ++i) read_and_sort(group, sweep_.box(i));
    for_each_part(round_.filters.targets, round_.plan.chunk, [&](Range chunk) {
      if (!even_.empty()) bundle_.multiply(count_of(even_), group, chunk);
      for (Index i = 0; i < count_of(even_); ++i) write(i, group, chunk);
    });
    for (const Box& box : uneven_) {
      if (!uneven_boxes_) uneven_boxes_.emplace(round_, bundle_);
      for_each_part(round_.filters.targets, round_.plan.chunk, [&](Range chunk) {
        uneven_boxes_->run(box, group, chunk, prefetcher_.lookahead());
      });
    }
  }

 private:
  const TileRow<T>& result_row() const { return bundle_.result_row(); }

  // An even box joins the bundle, and an uneven one waits. A NaN or an infinity would fill its
  // tile, so a box that meets one is summed directly.
  void read_and_sort(Index group, const Box& box) {
    WindowTiles<T>& windows = bundle_.windows;
    const Index window = count_of(even_);
    windows.read(window, box, {group * sources_, sources_});
    const Magnitude<T> magnitude = measure(window);
    const T sharpness = round_.filters.sharpness(group);
    if (!is_finite(magnitude) || std::isnan(sharpness)) return sum_directly(group, box);

    const TileRow<T> row = windows.row();
    const T *tile = windows.front(window, 0), least = least_witness(layer_, magnitude, sharpness);
    const auto is_witness = [&](Index pixel) {
      return has_witness(tile + row.place(pixel), sources_, row.pitch, least);
    };
    if (is_moderate(magnitude) && round_.footprint.is_covered(box, is_witness)) {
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
void run_round(const Round<T>& round, double cycles) {
  const FftPlan& plan = round.plan;
  const Range groups = round.filters.groups;
  const Index bundles = ceil_div(plan.boxes, plan.bundle);
  // Groups whose channels share cache lines take turns on a box.
  const bool groups_inside = std::abs(round.sweep.layer.target.channel_stride) == 1;
  const auto group_of = [&](Index task) {
    return groups.begin + (groups_inside ? task % groups.count : task / bundles);
  };
  const auto boxes_of = [&](Index task) {
    return Range::part(groups_inside ? task / groups.count : task % bundles, plan.bundle,
                       plan.boxes);
  };
  const Index tasks = groups.count * bundles;
  parallel_workers(tasks, cycles, [&](TaskQueue& queue) {
    Worker<T> worker(round);
    for (Index task = 0; queue.next(task);) {
      if (plan.bundle == 1 && task + 1 < tasks)
        worker.expect(group_of(task + 1), boxes_of(task + 1).begin);
      worker.run(group_of(task), boxes_of(task));
    }
  });
}

}  // namespace

void fft(const Layer& given, double cycles) {
  const FftPlan plan = plan_fft(given);
  const Layer layer = for_planes(given, plan);
  const Sweep sweep = tiled_sweep(layer, plan);
  const Footprint footprint(sweep);
  const double channel_cycles = cycles / (layer.groups * layer.target_channels);
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    const Fft<T> fft(plan.tile, layer.rank);
    for_each_part({0, layer.groups}, plan.groups, [&](Range groups) {
      for_each_part({0, layer.target_channels}, plan.targets, [&](Range targets) {
        const double share = channel_cycles * groups.count * targets.count;
        const FilterSpectra<T> filters(sweep, fft, groups, targets, share);
        run_round<T>({plan, sweep, fft, footprint, filters}, share);
      });
    });
  });
}

}  // namespace convops::cpu
