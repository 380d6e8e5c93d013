#include "conv/staging.h"

#include <algorithm>

#include "conv/int8/rescaling.h"
#include "conv/scheduler.h"
#include "conv/tiles/sweep.h"
#include "conv/tuning.h"
#include "core/padding.h"
#include "core/scratch.h"
#include "core/threads.h"
#include "elementwise/elementwise.h"
#include "kernels/rows.h"

namespace convops::cpu {
namespace {

using namespace tuning::moves;

// Dense sums for all the channels of a box of the target, in the target's own memory order.
class StagingBuffer {
 public:
  StagingBuffer(const Layer& layer, const Point& size)
      : channels_(layer.groups * layer.target_channels),
        count_(volume(size, layer.rank) * channels_),
        room_(count_ * item_size(layer.total_type())),
        tensor{.data = room_.data(),
               .dtype = layer.total_type(),
               .channel_stride = layer.target.interleaved ? 1 : count_ / channels_,
               .strides = dense_strides(size, layer.rank, layer.target.interleaved ? channels_ : 1),
               .interleaved = layer.target.interleaved} {}

  Index bytes() const { return count_ * item_size(tensor.dtype); }
  void clear() const { std::fill_n(room_.data(), bytes(), 0); }

 private:
  const Index channels_, count_;
  const Scratch<char> room_;

 public:
  const Tensor tensor;
};

// As (first axis, channels, other axes), which is where an epilogue looks for the channels.
Array as_array(const Layer& layer, const Tensor& tensor) {
  Array array{.data = tensor.data, .dtype = tensor.dtype, .rank = layer.rank + 1};
  array.shape[1] = layer.groups * layer.target_channels;
  array.strides[1] = tensor.channel_stride;
  for (int a = 0; a < layer.rank; ++a) {
    array.shape[a + (a > 0)] = layer.axes[a].target;
    array.strides[a + (a > 0)] = tensor.strides[a];
  }
  return array;
}

void write_out(const Layer& layer, const Tensor& sums) {
  const Array target = as_array(layer, layer.target);
  Array residual = target;
  residual.data = const_cast<void*>(layer.residual);
  residual.dtype = layer.residual_dtype;
  if (layer.is_eight_bit()) {
    return rescale_totals(as_array(layer, sums), residual, target, layer.rescaling,
                          layer.accumulate);
  }
  const Array bias{.data = const_cast<void*>(layer.bias),
                   .dtype = layer.arithmetic,
                   .rank = 1,
                   .shape = {target.shape[1]},
                   .strides = {1}};
  apply_epilogue(layer.arithmetic, as_array(layer, sums), target,
                 {bias, residual, layer.activation, layer.accumulate});
}

Layer slice_target(Layer layer, const Box& box) {
  for (int a = 0; a < layer.rank; ++a) layer = layer.slice_target(a, box.begin[a], box.size[a]);
  return layer;
}

// The pixels whose sums fit a buffer.
double most_staged_pixels(const Layer& layer) {
  const Index pixel_bytes = layer.groups * layer.target_channels * item_size(layer.total_type());
  // A long filter needs boxes as large as itself, or its transforms would be mostly overlap.
  return greater(1, greater(kStagingBytes, layer.spare_bytes / kSparePerStaged) / pixel_bytes);
}

// A box with its padding, of which each side is at most `longest(side)` long.
template <class Longest>
Point with_padding(const Layer& layer, Point size, const Longest& longest) {
  for (int a = 0; layer.padding_mode != PaddingMode::zeros && a < layer.rank; ++a) {
    const Index most = longest(size[a]);
    size[a] += lesser(layer.axes[a].before, most) + lesser(layer.axes[a].after, most);
  }
  return size;
}

Point with_thin_padding(const Layer& layer, const Point& size) {
  return with_padding(layer, size, [](Index side) { return side / kThinPadding; });
}

Point with_all_padding(const Layer& layer, const Point& size) {
  return with_padding(layer, size, [](Index) { return INT64_MAX; });
}

bool fits_a_buffer(const Layer& layer, const Point& size) {
  double pixels = 1;
  for (int a = 0; a < layer.rank; ++a) pixels *= size[a];
  return pixels <= most_staged_pixels(layer);
}

// Calls `fill(box, buffer)` for boxes of the target that fit a buffer, and writes each out. A box
// of several samples fits with all its padding, and any other with what is thin.
template <class Fill>
void through_buffers(const Layer& layer, const Fill& fill) {
  const Point lengths = layer.lengths(&Axis::target);
  Point size = lengths, counts = {};
  while (layer.axes[0].taps == 1 && size[0] > 1 &&
         !fits_a_buffer(layer, with_all_padding(layer, size))) {
    size[0] = ceil_div(size[0], 2);
  }
  while (!fits_a_buffer(layer, with_thin_padding(layer, size))) {
    Index& side = *std::ranges::max_element(size);
    side = ceil_div(side, 2);
  }
  for (int a = 0; a < layer.rank; ++a) counts[a] = ceil_div(lengths[a], size[a]);
  for_each_position(counts, layer.rank, [&](const Point& which) {
    Box box;
    for (int a = 0; a < layer.rank; ++a) {
      const Range range = Range::part(which[a], size[a], lengths[a]);
      box.begin[a] = range.begin;
      box.size[a] = range.count;
    }
    const StagingBuffer buffer(layer, box.size);
    buffer.clear();
    fill(box, buffer);
    write_out(slice_target(layer, box), buffer.tensor);
  });
}

// Calls `body` for slices of the source channels whose sums fit int32.
template <class Body>
void for_each_channel_slice(const Layer& layer, const Body& body) {
  if (!has_too_many_channels(layer)) return body(layer);
  const Index channels = even_part(layer.source_channels, kLongestInt32Sum);
  for (Index group = 0; group < layer.groups; ++group) {
    const Layer one = layer.slice_channels(group, 0, layer.target_channels);
    for_each_part({0, layer.source_channels}, channels,
                  [&](Range part) { body(one.slice_sources(part.begin, part.count)); });
  }
}

// Calls `body` for slices of the filter that have few enough taps.
template <class Body>
void for_each_filter_slice(const Layer& layer, Index most_taps, const Body& body) {
  if (layer.taps() <= most_taps) return for_each_channel_slice(layer, body);
  const Point taps = layer.lengths(&Axis::taps);
  const int a = static_cast<int>(std::ranges::max_element(taps) - taps.begin());
  const Index half = taps[a] / 2;
  for_each_filter_slice(layer.slice_taps(a, 0, half), most_taps, body);
  for_each_filter_slice(layer.slice_taps(a, half, taps[a] - half), most_taps, body);
}

// The least factor of `number` above 1. It is 1 if that exceeds kMostTaps: each slice is a layer.
Index small_factor(Index number) {
  for (Index factor = 2; factor <= lesser(number, kMostTaps); ++factor) {
    if (number % factor == 0) return factor;
  }
  return 1;
}

// The first position in `range` that some tap touches, or the end of the range.
Index first_touched(const Axis& axis, Range range) {
  Index first = range.end();
  for (Index tap = 0; tap < axis.taps; ++tap) {
    const Index origin = axis.origin + tap * axis.dilation;
    const Index steps = ceil_div(greater(range.begin - origin, 0), axis.stride);
    if (steps < axis.source) first = lesser(first, origin + steps * axis.stride);
  }
  return first;
}

// The largest part of the padded target that is computed at once for a box. Each part is a layer of
// its own, so they are as few as a buffer allows.
Point largest_padded_part(const Layer& layer, const Point& box) {
  const Point least = with_thin_padding(layer, box);
  Point size = with_all_padding(layer, box);
  while (!fits_a_buffer(layer, size) && size != least) {
    int widest = 0;
    for (int a = 1; a < layer.rank; ++a) {
      if (size[a] - least[a] > size[widest] - least[widest]) widest = a;
    }
    size[widest] = greater(least[widest], size[widest] / 2);
  }
  return size;
}

// Stretches of a padded axis, up to `longest`, that hold every position which copies one in
// `range`.
std::vector<Range> ranges_that_copy(const Axis& axis, PaddingMode mode, Range range,
                                    Index longest) {
  Index begin = range.begin, end = range.end();
  if (begin == 0 && end + axis.before <= longest) begin = -axis.before;
  if (end == axis.target && end + axis.after - begin <= longest) end += axis.after;
  std::vector<Range> ranges{{begin, end - begin}};
  // Where no tap reaches the gradient is zero, and huge padding is nearly all like that.
  const auto add_padding = [&](Index from, Index to) {
    while ((from = first_touched(axis, {from, to - from})) < to) {
      check_interrupt();
      const Range part{from, lesser(longest, to - from)};
      bool copies = false;
      for (; from < part.end(); ++from) {
        const Index copied = padded_source(from, axis.target, mode, axis.before, axis.after);
        copies |= copied >= range.begin && copied < range.end();
      }
      if (copies) ranges.push_back(part);
    }
  };
  if (begin >= 0) add_padding(-axis.before, 0);
  if (end <= axis.target) add_padding(axis.target, axis.target + axis.after);
  return ranges;
}

// Successive positions of a padded axis that copy evenly spaced ones. Each is counted from the
// start of its own box.
struct Copies {
  Range padded;
  Index first_copied, step;
};

// Those of the box `from`, of the padded target, that copy a position of the box `to`.
std::vector<Copies> find_copies(const Layer& layer, int a, const Box& from, const Box& to) {
  const Axis& axis = layer.axes[a];
  std::vector<Copies> found;
  for (Index i = 0; i < from.size[a]; ++i) {
    const Index copied =
        padded_source(from.begin[a] + i, axis.target, layer.padding_mode, axis.before, axis.after) -
        to.begin[a];
    if (copied < 0 || copied >= to.size[a]) continue;
    if (!found.empty() && found.back().padded.end() == i) {
      Copies& last = found.back();
      if (last.padded.count == 1) last.step = copied - last.first_copied;
      if (copied == last.first_copied + last.padded.count * last.step) {
        ++last.padded.count;
        continue;
      }
    }
    found.push_back({{i, 1}, copied, 0});
  }
  return found;
}

// Adds the sums of a box of the padded target to those of the positions that it copies.
template <class T>
class Fold {
 public:
  Fold(const Layer& layer, const Box& from, const Tensor& part, const Box& to, const Tensor& total)
      : layer_(layer), part_(part), total_(total), pixels_(volume(from.size, layer.rank)) {
    for (int a = 0; a < layer.rank; ++a) copies_[a] = find_copies(layer, a, from, to);
  }

  void run() const {
    const Index channels = layer_.groups * layer_.target_channels;
    const Index block = part_.interleaved ? kFoldedChannels : 1;
    parallel_for(ceil_div(channels, block), kFoldCycles * channels * pixels_, [&](Index task) {
      const auto [first, count] = Range::part(task, block, channels);
      add(0, static_cast<const T*>(part_.at(first * part_.channel_stride)),
          static_cast<T*>(total_.at(first * total_.channel_stride)), count);
    });
  }

 private:
  // Along the axes from `a` on, for so many adjacent channels.
  void add(int a, const T* source, T* target, Index channels) const {
    for (const auto [padded, first_copied, step] : copies_[a]) {
      if (a == layer_.inner() && !part_.interleaved) {
        add_row(source + padded.begin, padded.count, target + first_copied, step);
        continue;
      }
      for (Index i = 0; i < padded.count; ++i) {
        const T* from = source + (padded.begin + i) * part_.strides[a];
        T* to = target + (first_copied + i * step) * total_.strides[a];
        if (a < layer_.inner()) {
          add(a + 1, from, to, channels);
        } else {
          for (Index c = 0; c < channels; ++c) to[c] += from[c];
        }
      }
    }
  }

  static void add_row(const T* __restrict from, Index count, T* __restrict to, Index step) {
    if (step == 0) {
      *to += kernels<RowKernels<T>>().sum(from, count);
    } else if (step == 1) {
      for (Index i = 0; i < count; ++i) to[i] += from[i];
    } else {
      for (Index i = 0; i < count; ++i) to[i * step] += from[i];
    }
  }

  const Layer& layer_;
  const Tensor &part_, &total_;
  const Index pixels_;
  std::vector<Copies> copies_[kMaxAxes];
};

void sum_filter_slices(const Layer& layer, Index most_taps) {
  through_buffers(layer, [&](const Box& box, const StagingBuffer& total) {
    Layer part = slice_target(layer, box).sums_into(total.tensor);
    part.spare_bytes -= total.bytes();
    part.accumulate = true;
    for_each_filter_slice(part, most_taps, run_layer);
  });
}

// Positions that are a factor of the stride apart have fewer phases, and still all the steps.
void run_phase_slices(const Layer& layer, int a, Index period) {
  for (Index first = 0; first < period; ++first) {
    const Layer part = layer.slice_phases(a, first, period);
    double zero = 0;
    part.taps() > 0 ? run_layer(part)
                    : write_out(part, {.data = &zero, .dtype = layer.total_type()});
  }
}

// A slice of the target that is shorter than the stride has fewer phases.
void run_target_slices(const Layer& layer) {
  int widest = 0;
  for (int a = 1; a < layer.rank; ++a) {
    if (phase_count(layer, a) > phase_count(layer, widest)) widest = a;
  }
  for_each_part({0, layer.axes[widest].target}, ceil_div(phase_count(layer, widest), 2),
                [&](Range part) { run_layer(layer.slice_target(widest, part.begin, part.count)); });
}

}  // namespace

Index most_taps_in_a_sum(const Layer& layer) {
  if (!layer.is_plain_filter() || layer.arithmetic != DType::f32 || layer.is_weight_gradient()) {
    return kMostTaps;
  }
  Index phases = 1;  // among which the taps are shared
  for (int a = 0; layer.transposed() && a < layer.rank; ++a) {
    phases *= lesser(layer.axes[a].taps, std::abs(tap_spacing(layer, a).index));
  }
  return lesser(kMostTaps, kLongestPlainSum * phases / layer.source_channels);
}

void run_in_parts(const Layer& layer, Index most_taps) {
  if (layer.is_weight_gradient()) return for_each_filter_slice(layer, most_taps, run_layer);
  if (layer.taps() > most_taps || has_too_many_channels(layer)) {
    return sum_filter_slices(layer, most_taps);
  }
  for (int a = 0; a < layer.rank; ++a) {
    const Axis& axis = layer.axes[a];
    const Index period = axis.target > axis.stride ? small_factor(axis.stride) : 1;
    if (period > 1) return run_phase_slices(layer, a, period);
  }
  run_target_slices(layer);
}

void run_folded(const Layer& layer) {
  through_buffers(layer, [&](const Box& box, const StagingBuffer& total) {
    std::vector<Range> ranges[kMaxAxes];
    const Point longest = largest_padded_part(layer, box.size);
    Point counts = {};
    for (int a = 0; a < layer.rank; ++a) {
      ranges[a] = ranges_that_copy(layer.axes[a], layer.padding_mode, {box.begin[a], box.size[a]},
                                   longest[a]);
      counts[a] = count_of(ranges[a]);
    }
    for_each_position(counts, layer.rank, [&](const Point& which) {
      Box padded;
      for (int a = 0; a < layer.rank; ++a) {
        padded.begin[a] = ranges[a][which[a]].begin;
        padded.size[a] = ranges[a][which[a]].count;
      }
      const StagingBuffer buffer(layer, padded.size);
      Layer part = layer;
      part.target.strides = {};  // so that slicing beyond the target forms no pointer there
      part = slice_target(part, padded).sums_into(buffer.tensor);
      part.padding_mode = PaddingMode::zeros;
      part.spare_bytes -= total.bytes() + buffer.bytes();
      run_layer(part);
      with_arithmetic(layer.arithmetic, [&]<class T>(T) {
        Fold<T>(layer, padded, buffer.tensor, box, total.tensor).run();
      });
    });
  });
}

}  // namespace convops::cpu
