#include "conv/tiles/pixel_runs.h"

#include "core/padding.h"

namespace convops::cpu {

PixelRuns::PixelRuns(const Layer& layer, const Tensor& tensor) : layer_(layer), tensor_(tensor) {
  constexpr Index kUsualRuns = 8;  // padding, data and padding, for a few phases
  runs_.reserve(kUsualRuns);
  if (layer.is_eight_bit()) bytes_ = {tensor.zero_point, source_range(layer).end};
}

void PixelRuns::aim_at_window(const Sweep& sweep, const Box& box) {
  aim_at_window(sweep, box, 0, {0, sweep.extent[0]});
}

void PixelRuns::aim_at_window(const Sweep& sweep, const Box& box, int axis, Range part) {
  lines_.reserve(sweep.window / sweep.extent[layer_.inner()]);
  lines_.assign(1, 0);
  for (int a = 0; a < layer_.rank; ++a) {
    runs_.clear();
    Range wanted = a == axis ? part : Range{0, sweep.extent[a]};  // from this stretch's start
    for (const auto& [start, step, count] : sweep.stretches[a]) {
      const Index first = greater(wanted.begin, 0), end = lesser(wanted.end(), count);
      wanted.begin -= count;
      if (first >= end) continue;
      add_runs(layer_.axes[a], layer_.axes[a].source,
               {start + first * step + sweep.shift(box, a), step, end - first}, tensor_.strides[a]);
    }
    finish_axis(a);
  }
}

void PixelRuns::aim_at_target(const Box& box) {
  lines_.assign(1, 0);
  for (int a = 0; a < layer_.rank; ++a) {
    runs_.clear();
    add_runs({}, layer_.axes[a].target, {box.begin[a], 1, box.size[a]}, tensor_.strides[a]);
    finish_axis(a);
  }
}

void PixelRuns::add_runs(const Axis& axis, Index length, const Stretch& stretch, Index stride) {
  const auto [start, step, count] = stretch;
  const auto add_zeros = [&](Index zeros) {
    if (runs_.empty() || runs_.back().offset != kZeros) runs_.push_back({kZeros, 0, 0});
    runs_.back().count += zeros;
  };
  const auto add_padding = [&](Index begin, Index end) {
    if (begin < end && layer_.padding_mode == PaddingMode::zeros) return add_zeros(end - begin);
    for (Index i = begin; i < end; ++i) {
      const Index source =
          padded_source(start + i * step, length, layer_.padding_mode, axis.before, axis.after);
      if (source == kZeroPadding) {
        add_zeros(1);
        continue;
      }
      const Index offset = source * stride;
      if (i > begin && runs_.back().offset != kZeros) {
        Run& run = runs_.back();
        if (run.count == 1) run.step = offset - run.offset;
        if (offset == run.offset + run.count * run.step) {
          ++run.count;
          continue;
        }
      }
      runs_.push_back({offset, 1, 1});
    }
  };
  const Index first = lesser(count, greater(0, ceil_div(-start, step)));
  const Index last = lesser(count, greater(first, ceil_div(length - start, step)));
  add_padding(0, first);
  if (const Index inside = last - first; inside > 0) {
    runs_.push_back({(start + first * step) * stride, inside > 1 ? step * stride : 1, inside});
  }
  add_padding(last, count);
}

// Each position of an outer axis gets a copy of the lines so far. The runs of the innermost axis
// stay, and describe every line. Lines that follow each other evenly become one.
void PixelRuns::finish_axis(int a) {
  line_length_ = 0;
  for (const Run& run : runs_) line_length_ += run.count;
  if (a != layer_.inner()) {
    positions_.resize(line_length_);
    Index* position = positions_.data();
    for (const Run& run : runs_) {
      for (Index i = 0; i < run.count; ++i) *position++ = run.offset + i * run.step;
    }
    add_axis(lines_, line_length_, [&](Index line, Index i) {
      return line == kZeros || positions_[i] == kZeros ? kZeros : line + positions_[i];
    });
    return;
  }
  pixels_.clear();
  pixel_count_ = count_of(lines_) * line_length_;
  Run& run = runs_[0];
  flat_ = runs_.size() == 1 && run.offset != kZeros && lines_[0] != kZeros;
  if (flat_ && run.count == 1 && lines_.size() > 1 && lines_[1] != kZeros) {
    run.step = lines_[1] - lines_[0];
  }
  for (Index i = 1; flat_ && i < count_of(lines_); ++i) {
    flat_ = lines_[i] == lines_[0] + i * run.count * run.step;
  }
  if (flat_) {
    line_length_ = run.count = pixel_count_;
    lines_.resize(1);
  }
}

const std::vector<Index>& PixelRuns::pixel_offsets() {
  if (!pixels_.empty()) return pixels_;
  pixels_.resize(pixel_count_);
  Index* pixels = pixels_.data();
  for_each_run([&](Index offset, const Run& run, Index pixel) {
    const Index step = offset == kZeros ? 0 : run.step;
    for (Index i = 0, count = run.count; i < count; ++i) pixels[pixel + i] = offset + i * step;
  });
  return pixels_;
}

}  // namespace convops::cpu
