#include "conv/tiles/sweep.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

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

Sweep::Sweep(const Layer& layer, const Point& size, Strides strides)
    : rank(layer.rank), size(size), steps(step_counts(layer)) {
  for (int a = 0; a < rank; ++a) {
    phase_counts[a] = phase_count(layer, a);
    box_counts_[a] = ceil_div(steps[a], size[a]);
    const Axis& axis = layer.axes[a];
    target_lengths_[a] = axis.target;
    source_steps_[a] = layer.transposed() ? 1 : axis.stride;
    const bool keeps_stride =
        strides == kept && !layer.transposed() && axis.dilation == 1 && axis.stride <= axis.taps;
    step_pitch[a] = keeps_stride ? axis.stride : 1;
    lay_out_axis(layer, a, keeps_stride);
  }
  boxes = volume(box_counts_, rank);
  window = volume(extent, rank);
  pitch = dense_strides(extent, rank);
  for (int a = 0; a < rank; ++a) step_pitch[a] *= pitch[a];
  list_taps(layer);
}

void Sweep::lay_out_axis(const Layer& layer, int a, bool keeps_stride) {
  const Axis& axis = layer.axes[a];
  const Index step = layer.transposed() || keeps_stride ? 1 : axis.stride;
  const Index length =
      keeps_stride ? (size[a] - 1) * axis.stride + 1 : size[a];  // that a tap reads
  std::vector<AxisTap>& list = axis_taps[a];
  list.reserve(axis.taps);
  for (Index t = 0; t < axis.taps; ++t) {
    const Index position = t * axis.dilation + axis.origin;
    if (!layer.transposed()) {
      list.push_back({.index = t,
                      .phase = 0,
                      .offset = 0,
                      .family = step == 1 ? 0 : t * axis.dilation % step,
                      .start = position});
    } else if (const Index phase = floor_mod(position, axis.stride); phase < phase_counts[a]) {
      list.push_back({.index = t,
                      .phase = phase,
                      .offset = 0,
                      .family = 0,
                      .start = -floor_div(position, axis.stride)});
    }
  }
  if (layer.transposed()) std::reverse(list.begin(), list.end());
  const auto sort_by = [&](Index AxisTap::* key) {
    if (axis.stride == 1) return;
    std::sort(list.begin(), list.end(), [&](const AxisTap& p, const AxisTap& q) {
      return std::tie(p.*key, p.start) < std::tie(q.*key, q.start);
    });
  };

  // Taps of one family share a stretch where the positions that they read meet.
  if (!layer.transposed()) sort_by(&AxisTap::family);
  std::vector<Stretch>& all = stretches[a];
  Index base = 0, family = -1;
  for (AxisTap& tap : list) {
    if (tap.family != family || tap.start - all.back().start > all.back().count * step) {
      base = extent[a];
      family = tap.family;
      all.push_back({tap.start, step, 0});
    }
    tap.offset = base + (tap.start - all.back().start) / step;
    extent[a] = tap.offset + length;
    all.back().count = extent[a] - base;
  }
  if (list.empty()) {
    all.push_back({0, step, size[a]});
    extent[a] = size[a];
  }
  if (layer.transposed()) sort_by(&AxisTap::phase);
}

void Sweep::list_taps(const Layer& layer) {
  const Point filter_pitch = dense_strides(layer.lengths(&Axis::taps), rank);
  phases.reserve(volume(phase_counts, rank));
  taps.reserve(layer.taps());
  for_each_position(phase_counts, rank, [&](const Point& position) {
    const AxisTap* first[kMaxAxes];
    Point counts = {};
    for (int a = 0; a < rank; ++a) {
      const auto range = std::ranges::equal_range(axis_taps[a], position[a], {}, &AxisTap::phase);
      first[a] = axis_taps[a].data() + (range.begin() - axis_taps[a].begin());
      counts[a] = static_cast<Index>(range.size());
    }
    phases.push_back({position, count_of(taps), volume(counts, rank)});
    for_each_position(counts, rank, [&](const Point& which) {
      Tap tap{0, 0, 0};
      for (int a = 0; a < rank; ++a) {
        const AxisTap& along = first[a][which[a]];
        tap.index += along.index * filter_pitch[a];
        tap.weight += along.index * layer.filter.strides[a];
        tap.pixel += along.offset * pitch[a];
      }
      taps.push_back(tap);
    });
  });
}

std::vector<Sweep::TapRun> Sweep::tap_runs(const Layer& layer, int a, Index longest) const {
  const TapSpacing spacing = tap_spacing(layer, a);
  const std::vector<AxisTap>& list = axis_taps[a];
  const auto follows = [&](const AxisTap& p, const AxisTap& q) {
    return q.phase == p.phase && q.index - p.index == spacing.index &&
           q.offset - p.offset == spacing.offset;
  };
  std::vector<TapRun> runs;
  for (Index begin = 0, end = 0; begin < count_of(list); begin = end) {
    for (++end; end < count_of(list) && follows(list[end - 1], list[end]);) ++end;
    const Index length = even_part(end - begin, longest);
    for (Index i = begin; i < end; i += length) runs.push_back({list[i], lesser(length, end - i)});
  }
  return runs;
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
