#include "conv/tiles/prefetcher.h"

#include <algorithm>
#include <cstdint>

namespace convops::cpu {
namespace {

using namespace tuning::prefetch;

double bytes_of(const Layer& layer, const Tensor& tensor, Index channels, Index Axis::* length) {
  return 1.0 * layer.groups * channels * layer.product(length) * item_size(tensor.dtype);
}

}  // namespace

Lookahead::Span lines_of(const void* first, Index bytes) {
  const Index skew = reinterpret_cast<std::uintptr_t>(first) % kCacheLine;
  return {static_cast<const char*>(first) - skew, ceil_div(skew + bytes, kCacheLine)};
}

Prefetcher::Prefetcher(const Layer& layer, const Sweep& sweep, double fewest_bytes)
    : sweep_(sweep),
      layer_(layer),
      is_active_(!layer.is_in_words() &&
                 bytes_of(layer_, layer_.source, layer_.source_channels, &Axis::source) +
                         bytes_of(layer_, layer_.target, layer_.target_channels, &Axis::target) >
                     fewest_bytes) {}

void Prefetcher::aim(Index index, Range sources, Range targets) {
  if (!is_active_) return;
  const Box box = sweep_.box(index);
  spans_.clear();
  lines_ = 0;
  add_window(box, sources);
  add_box(layer_.target, sweep_.target_box(box), targets);
  ahead_ = {spans_.data(), spans_.data() + spans_.size()};
}

void Prefetcher::aim(const Task& task, Index box) {
  aim(box, span_of(task.groups, task.sources, layer_.source_channels),
      span_of(task.groups, task.targets, layer_.target_channels));
}

void Prefetcher::aim_past(const Partition& partition, Index index) {
  if (!is_active_ || index + 1 == partition.tasks.count()) return;
  const Task task = partition.tasks[index + 1];
  aim(task, partition.boxes_of(task).begin);
}

void Prefetcher::aim_past(const Partition& partition, Index index, Index box) {
  if (!is_active_) return;
  const Task task = partition.tasks[index];
  box + 1 < partition.boxes_of(task).end() ? aim(task, box + 1) : aim_past(partition, index);
}

void Prefetcher::add_window(const Box& box, Range channels) {
  Box hull;
  for (int a = 0; a < layer_.rank; ++a) {
    Index first = INT64_MAX, last = INT64_MIN;
    for (const Stretch& stretch : sweep_.stretches[a]) {
      const Index start = stretch.start + sweep_.shift(box, a);
      first = lesser(first, start);
      last = greater(last, start + (stretch.count - 1) * stretch.step);
    }
    hull.begin[a] = greater(first, 0);
    hull.size[a] = lesser(last + 1, layer_.axes[a].source) - hull.begin[a];
    // A window that is mostly gaps is left to the hardware.
    if (hull.size[a] <= 0 || hull.size[a] > kMostGaps * sweep_.extent[a]) return;
  }
  add_box(layer_.source, hull, channels);
}

void Prefetcher::add_box(const Tensor& tensor, const Box& box, Range channels) {
  // The channels join the axes, where they lie in memory. Those that follow on make one span.
  Array region{tensor.at(dot(box.begin, tensor.strides, layer_.rank) +
                         channels.begin * tensor.channel_stride),
               tensor.dtype, layer_.rank + 1};
  const int channel_axis = tensor.channel_stride == 1 ? layer_.rank : 0;
  region.shape[channel_axis] = channels.count;
  region.strides[channel_axis] = tensor.channel_stride;
  for (int a = 0; a < layer_.rank; ++a) {
    region.shape[a + (channel_axis == 0)] = box.size[a];
    region.strides[a + (channel_axis == 0)] = tensor.strides[a];
  }
  Index span = 1;
  int outer = region.rank;
  while (outer > 0 && (region.strides[outer - 1] == span || region.shape[outer - 1] == 1)) {
    span *= region.shape[--outer];
  }
  const Index item = item_size(tensor.dtype);
  if (span * item < kShortestSpan || region.size() * item > kMostBytes) return;
  starts_.assign(1, 0);
  for (int a = 0; a < outer; ++a) {
    add_axis(starts_, region.shape[a],
             [&](Index start, Index i) { return start + i * region.strides[a]; });
  }
  for (const Index start : starts_) {
    spans_.push_back(lines_of(region.at(start), span * item));
    lines_ += spans_.back().lines;
  }
}

}  // namespace convops::cpu
