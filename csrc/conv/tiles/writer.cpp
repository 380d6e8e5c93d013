#include "conv/tiles/writer.h"

#include "conv/tiles/destination.h"
#include "conv/tiles/reader.h"
#include "core/isa.h"
#include "core/scratch.h"
#include "kernels/rows.h"

namespace convops::cpu {

TileLayout TileLayout::by_phase(const Sweep& sweep) {
  const Index grid = volume(sweep.size, sweep.rank);
  return {.pitch = dense_strides(sweep.size, sweep.rank),
          .phase_pitch = grid,
          .pixels = grid * count_of(sweep.phases)};
}

TileLayout TileLayout::in_target_order(const Sweep& sweep) {
  TileLayout layout{.pitch = {}, .phase_pitch = 0, .pixels = 1};
  for (int a = sweep.rank - 1; a >= 0; --a) {
    layout.pitch[a] = layout.pixels * sweep.phase_counts[a];
    layout.pixels = layout.pitch[a] * sweep.size[a];
  }
  return layout;
}

Point TileLayout::phase_strides(const Sweep& sweep) const {
  if (phase_pitch != 0) return dense_strides(sweep.phase_counts, sweep.rank, phase_pitch);
  Point strides = {};
  for (int a = 0; a < sweep.rank; ++a) strides[a] = pitch[a] / sweep.phase_counts[a];
  return strides;
}

template <class Sum>
Writer<Sum>::Writer(const Layer& layer, const Sweep& sweep, const TileLayout& layout)
    : sweep_(sweep), layer_(layer), layout_(layout) {}

template <class Sum>
void Writer<Sum>::aim(const Box& steps) {
  const Box box = sweep_.target_box(steps);
  if (box == box_) return;
  box_ = box;
  pixel_lines_are_for_ = {0, 0};
  const int inner = layer_.inner();
  const Point& strides = layer_.target.strides;
  fill_offsets(target_lines_, box.size, strides, inner, dot(box.begin, strides, layer_.rank));
  const Point phase_pitch = layout_.phase_strides(sweep_);
  const bool in_target_order = layout_.phase_pitch == 0;
  tile_lines_.reserve(target_lines_.size());
  tile_lines_.assign(1, 0);
  for (int a = 0; a < inner; ++a) {
    const Index phases = in_target_order ? 1 : sweep_.phase_counts[a];
    const Index pitch = in_target_order ? phase_pitch[a] : layout_.pitch[a];
    add_axis(tile_lines_, box.size[a], [&](Index line, Index i) {
      return line + (phases == 1 ? i * pitch : i / phases * pitch + i % phases * phase_pitch[a]);
    });
  }
  line_length_ = box.size[inner];
  line_phases_ = in_target_order ? 1 : sweep_.phase_counts[inner];
  if (line_phases_ > 1) return;
  // Rows that follow each other on both sides are one line.
  for (Index i = 1; i < count_of(target_lines_); ++i) {
    if (tile_lines_[i] != i * line_length_ ||
        target_lines_[i] != target_lines_[0] + i * line_length_ * strides[inner]) {
      return;
    }
  }
  line_length_ *= count_of(target_lines_);
  target_lines_.resize(1);
  tile_lines_.resize(1);
}

// A clamp is left to the kernel that stores, which adds the residual first.
template <class Sum>
void Writer<Sum>::activate(Sum* tile, Index count) const {
  if constexpr (std::is_floating_point_v<Sum>) {
    if (traits_of(layer_.activation).is_clamp) return;
    kernels<RowKernels<Sum>>().activate(tile, count, layer_.activation);
  }
}

template <class Sum>
void Writer<Sum>::scatter(Scatter<Sum> job, const std::vector<Index>& lines, Index channel,
                          Lines kind) const {
  job.target_lines = lines.data();
  job.line_count = count_of(lines);
  if (layer_.is_eight_bit()) return rescale(job, channel, kind);
  if constexpr (std::is_floating_point_v<Sum>) {
    const Index offset = channel * layer_.target.channel_stride;
    job.target = layer_.target.at(offset);
    job.dtype = layer_.target.dtype;
    job.finish = residual_and_clamp<Sum>(layer_, offset);
    job.accumulate = layer_.accumulate;
    kernels<MoveKernels<Sum>>().scatter(job);
  }
}

// The phases of a line are written one by one.
template <class Sum>
void Writer<Sum>::rescale(const Scatter<Sum>& job, Index channel, Lines kind) const {
  const auto* residual = static_cast<const char*>(layer_.residual);
  for (Index phase = 0; phase < lesser(job.phases, job.length); ++phase) {
    const Index offset = channel * layer_.target.channel_stride + phase * job.target_step;
    kernels<RescaleKernels<Sum>>().rescale(
        {.sums = job.source + phase * job.phase_pitch,
         .sum_lines = job.source_lines,
         .target = layer_.target.at(offset),
         .dtype = layer_.target.dtype,
         .target_lines = job.target_lines,
         .line_count = job.line_count,
         .length = ceil_div(job.length - phase, job.phases),
         .target_step = job.target_step * job.phases,
         .planes = job.planes,
         .sum_plane = job.source_plane,
         .target_plane = job.target_plane,
         .channel = channel,
         .runs_along_channels = kind == along_channels,
         .residual =
             residual != nullptr ? residual + offset * item_size(layer_.residual_dtype) : nullptr,
         .residual_dtype = layer_.residual_dtype,
         .accumulate = layer_.accumulate},
        layer_.rescaling);
  }
}

template <class Sum>
void Writer<Sum>::scatter_planes(Range channels, const Sum* tile, Index pitch) {
  const int inner = layer_.inner();
  scatter({.source = tile,
           .source_lines = tile_lines_.data(),
           .length = line_length_,
           .target_step = layer_.target.strides[inner],
           .planes = channels.count,
           .source_plane = pitch,
           .target_plane = layer_.target.channel_stride,
           .phases = line_phases_,
           .phase_pitch = layout_.phase_pitch},
          target_lines_, channels.begin, in_planes);
}

template <class Sum>
void Writer<Sum>::scatter_pixels(Range channels, const Sum* tile, Index pitch) {
  // Pixels that follow each other on both sides are one line, unless each channel has a scale.
  const Tensor& target = layer_.target;
  const bool dense = pitch == channels.count && target.channel_stride == 1 &&
                     target.strides[layer_.inner()] == pitch && line_phases_ == 1 &&
                     !layer_.is_eight_bit();
  const Index pixels = dense ? line_length_ : 1;
  if (const Range key{pitch, pixels}; key != pixel_lines_are_for_) {
    pixel_lines_are_for_ = key;
    pixel_sources_ = tile_lines_;
    pixel_targets_ = target_lines_;
    const Index count = line_length_ / pixels, phases = line_phases_,
                step = target.strides[layer_.inner()];
    add_axis(pixel_sources_, count, [&](Index line, Index i) {
      return (line + (phases == 1 ? i : i / phases + i % phases * layout_.phase_pitch)) * pitch;
    });
    add_axis(pixel_targets_, count, [&](Index line, Index i) { return line + i * step; });
  }
  scatter({.source = tile,
           .source_lines = pixel_sources_.data(),
           .length = pixels * channels.count,
           .target_step = target.channel_stride},
          pixel_targets_, channels.begin, along_channels);
}

template <class Sum>
void Writer<Sum>::write_planes(Range channels, Sum* tile, Index pitch) {
  activate(tile, channels.count * pitch);
  if (!layer_.target.interleaved) return scatter_planes(channels, tile, pitch);
  const Index block = lesser(channels.count, 2 * kCacheLine / sizeof(Sum));
  const Scratch<Sum> buffer(layout_.pixels * block + kSlack);
  for (Index c = 0; c < channels.count; c += block) {
    const Index count = lesser(block, channels.count - c);
    transpose<Sum>({.source = tile + c * pitch,
                    .source_pitch = pitch,
                    .rows = count,
                    .columns = layout_.pixels,
                    .target = buffer.data(),
                    .target_pitch = block});
    scatter_pixels({channels.begin + c, count}, buffer.data(), block);
  }
}

template <class Sum>
void Writer<Sum>::write_pixels(Range channels, Sum* tile, Index pitch) {
  activate(tile, layout_.pixels * pitch);
  if (layer_.target.interleaved) return scatter_pixels(channels, tile, pitch);
  const Index block = kCacheLine / sizeof(Sum), plane = spread_pitch<Sum>(layout_.pixels, 1);
  const Scratch<Sum> buffer(block * plane + kSlack);
  for (Index c = 0; c < channels.count; c += block) {
    const Index count = lesser(block, channels.count - c);
    transpose<Sum>({.source = tile + c,
                    .source_pitch = pitch,
                    .rows = layout_.pixels,
                    .columns = count,
                    .target = buffer.data(),
                    .target_pitch = plane});
    scatter_planes({channels.begin + c, count}, buffer.data(), plane);
  }
}

template class Writer<float>;
template class Writer<double>;
template class Writer<WordSum>;

}  // namespace convops::cpu
