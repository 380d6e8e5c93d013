#include "conv/tiles/sweep.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "conv/tuning.h"

namespace convops::cpu {

Index phase_count(const Layer& layer) {
  Index count = 1;
  for (int a = 0; a < layer.rank; ++a) count *= phase_count(layer, a);
  return count;
}

Point step_counts(const Layer& layer) {
  Point steps = {};
  for (int a = 0; a < layer.rank; ++a) {
    const Axis& axis = layer.axes[a];
    steps[a] = layer.transposed() ? ceil_div(axis.target, axis.stride) : axis.target;
  }
  return steps;
}

Index window_extent(const Layer& layer, int a, Index size) {
  const Axis& axis = layer.axes[a];
  if (axis.taps == 1) return size;
  const Index reach = (axis.taps - 1) * axis.dilation;
  const Index span = layer.transposed() ? size + ceil_div(reach, axis.stride)
                                        : (size - 1) * axis.stride + reach + 1;
  return lesser(span, axis.taps * size);
}

double window_volume(const Layer& layer, const Point& size) {
  double total = 1;
  for (int a = 0; a < layer.rank; ++a) total *= window_extent(layer, a, size[a]);
  return total;
}

Point choose_box(const Layer& layer, const BoxLimits& limits) {
  const Point steps = step_counts(layer), &granule = limits.granule;
  Point size = {};
  for (int a = 0; a < layer.rank; ++a) size[a] = round_up(steps[a], granule[a]);
  while (true) {
    const double excess = std::max(volume(size, layer.rank) / limits.steps,
                                   window_volume(layer, size) / limits.window);
    if (excess <= 1) return size;
    // Cut the longest side, but first the outer axes along which boxes share nothing.
    int cut = -1;
    double longest = 0;
    for (int a = 0; a < layer.rank; ++a) {
      const bool free = a != layer.inner() && layer.axes[a].taps == 1 && layer.axes[a].stride == 1;
      const double length = free ? std::numeric_limits<double>::infinity()
                                 : 1.0 * size[a] / (a == layer.inner() ? limits.aspect : 1);
      if (size[a] > granule[a] && length > longest) cut = a, longest = length;
    }
    if (cut < 0) return size;
    const Index units = size[cut] / granule[cut];
    const Index fewer =
        std::clamp<Index>(units / std::min(excess, tuning::boxes::kLargestCut), 1, units - 1);
    size[cut] = even_part(ceil_div(steps[cut], granule[cut]), fewer) * granule[cut];
  }
}

Index box_count(const Layer& layer, const Point& size) {
  const Point steps = step_counts(layer);
  Index count = 1;
  for (int a = 0; a < layer.rank; ++a) count *= ceil_div(steps[a], size[a]);
  return count;
}

TapSpacing tap_spacing(const Layer& layer, int a) {
  const Axis& axis = layer.axes[a];
  if (axis.taps == 1) return {1, 1};
  const Index common = std::gcd(axis.stride, axis.dilation), index = axis.stride / common;
  return {layer.transposed() ? -index : index, axis.dilation / common};
}

Sweep::Sweep(const Layer& layer, const Point& size, Strides strides, Listing listing)
    : rank(layer.rank),
      size(size),
      steps(step_counts(layer)),
      filter_pitch_(dense_strides(layer.lengths(&Axis::taps), rank)),
      filter_strides_(layer.filter.strides) {
  for (int a = 0; a < rank; ++a) {
    phase_counts[a] = phase_count(layer, a);
    box_counts_[a] = ceil_div(steps[a], size[a]);
    const Axis& axis = layer.axes[a];
    target_lengths_[a] = axis.target;
    source_steps_[a] = layer.transposed() ? 1 : axis.stride;
    const bool keeps_stride =
        strides == kept && !layer.transposed() && axis.dilation == 1 && axis.stride <= axis.taps;
    step_pitch[a] = keeps_stride ? axis.stride : 1;
    spacings_[a] = tap_spacing(layer, a);
    lay_out_axis(layer, a, keeps_stride);
  }
  boxes = volume(box_counts_, rank);
  window = volume(extent, rank);
  pitch = dense_strides(extent, rank);
  for (int a = 0; a < rank; ++a) step_pitch[a] *= pitch[a];
  list_phases();
  if (listing == unlisted) return;
  taps.reserve(layer.taps());
  for (const Phase& phase : phases)
    for_each_tap(phase, [&](const Tap& tap) { taps.push_back(tap); });
}

void Sweep::lay_out_axis(const Layer& layer, int a, bool keeps_stride) {
  const Axis& axis = layer.axes[a];
  const Index step = layer.transposed() || keeps_stride ? 1 : axis.stride;
  const Index length =
      keeps_stride ? (size[a] - 1) * axis.stride + 1 : size[a];  // that a tap reads
  std::vector<Stretch>& all = stretches[a];
  std::vector<TapRun>& list = runs[a];
  if (axis.stride == 1 && axis.dilation <= length) {  // one run, however many the taps
    const Index reach = (axis.taps - 1) * axis.dilation;
    extent[a] = reach + length;
    all.push_back({layer.transposed() ? -axis.origin - reach : axis.origin, 1, extent[a]});
    list.push_back(
        {{.index = layer.transposed() ? axis.taps - 1 : 0, .phase = 0, .offset = 0}, axis.taps});
    return;
  }
  std::vector<Index> latest_run(phase_counts[a], -1);
  Index base = 0;

  // The taps come in the order of the positions that they read, and share a stretch where those
  // meet.
  const auto add_tap = [&](Index index, Index phase, Index start, bool may_share) {
    if (!may_share || start - all.back().start > all.back().count * step) {
      base = extent[a];
      all.push_back({start, step, 0});
    }
    const Index distance = start - all.back().start;
    const Index offset = base + (step == 1 ? distance : distance / step);
    extent[a] = offset + length;
    all.back().count = extent[a] - base;

    if (latest_run[phase] >= 0) {
      auto& [first, count] = list[latest_run[phase]];
      if (index == first.index + count * spacings_[a].index &&
          offset == first.offset + count * spacings_[a].offset) {
        ++count;
        return;
      }
    }
    latest_run[phase] = count_of(list);
    list.push_back({{.index = index, .phase = phase, .offset = offset}, 1});
  };

  if (layer.transposed()) {
    for (Index t = axis.taps - 1; t >= 0; --t) {
      const Index position = t * axis.dilation + axis.origin,
                  steps = floor_div(position, axis.stride);
      const Index phase = position - steps * axis.stride;
      if (phase < phase_counts[a]) add_tap(t, phase, -steps, !all.empty());
    }
    std::ranges::sort(
        list, {}, [](const TapRun& run) { return std::pair(run.first.phase, run.first.offset); });
  } else {
    // Only taps that are a period apart read the same positions modulo the stride.
    const Index period = step == 1 ? 1 : spacings_[a].index;
    for (Index first = 0; first < lesser(period, axis.taps); ++first) {
      for (Index t = first; t < axis.taps; t += period) {
        add_tap(t, 0, t * axis.dilation + axis.origin, t > first);
      }
    }
  }
  if (list.empty()) {
    all.push_back({0, step, size[a]});
    extent[a] = size[a];
  }
}

std::span<const Sweep::TapRun> Sweep::runs_in(int a, Index phase) const {
  return std::ranges::equal_range(runs[a], phase, {},
                                  [](const TapRun& run) { return run.first.phase; });
}

void Sweep::list_phases() {
  phases.reserve(volume(phase_counts, rank));
  Index first_tap = 0;
  for_each_position(phase_counts, rank, [&](const Point& position) {
    Point counts = {};
    for (int a = 0; a < rank; ++a) {
      for (const TapRun& run : runs_in(a, position[a])) counts[a] += run.count;
    }
    phases.push_back({position, first_tap, volume(counts, rank)});
    first_tap += phases.back().taps;
  });
}

std::vector<Sweep::TapRun> Sweep::tap_runs(int a, Index longest) const {
  std::vector<TapRun> parts;
  for (const auto& [first, count] : runs[a]) {
    for_each_part({0, count}, even_part(count, longest), [&, first = first](Range part) {
      parts.push_back({{.index = first.index + part.begin * spacings_[a].index,
                        .phase = first.phase,
                        .offset = first.offset + part.begin * spacings_[a].offset},
                       part.count});
    });
  }
  return parts;
}

Box Sweep::box(Index index) const {
  Box box;
  for (int a = rank - 1; a >= 0; index /= box_counts_[a--]) {
    box.begin[a] = index % box_counts_[a] * size[a];
    box.size[a] = lesser(size[a], steps[a] - box.begin[a]);
  }
  return box;
}

Box Sweep::target_box(const Box& box) const {
  Box target;
  for (int a = 0; a < rank; ++a) {
    target.begin[a] = box.begin[a] * phase_counts[a];
    target.size[a] = lesser(box.size[a] * phase_counts[a], target_lengths_[a] - target.begin[a]);
  }
  return target;
}

Point Sweep::phase_size(const Box& box, const Phase& phase) const {
  Point result = box.size;
  for (int a = 0; a < rank; ++a) {
    const Index last = (box.begin[a] + box.size[a] - 1) * phase_counts[a] + phase.position[a];
    result[a] -= last >= target_lengths_[a];
  }
  return result;
}

}  // namespace convops::cpu
