#include "conv/tiles/writer.h"

#include <limits>

#include "conv/tiles/reader.h"
#include "core/isa.h"
#include "core/scratch.h"
#include "kernels/rows.h"

namespace convops::cpu {
namespace {

// Offsets relative to `offset`. A residual comes only with an activation that is a clamp.
template <class T>
Finish<T> clamp_and_residual(const Layer& layer, Index offset) {
  const Activation::Kind kind = layer.activation.kind;
  const T* residual = static_cast<const T*>(layer.residual);
  return {residual != nullptr ? residual + offset : nullptr,
          kind == Activation::relu || kind == Activation::relu6, 0,
          kind == Activation::relu6 ? 6 : std::numeric_limits<T>::infinity()};
}

}  // namespace

TileLayout TileLayout::by_phase(const Sweep& sweep) {
  const Index grid = volume(sweep.size, sweep.rank);
  return {dense_strides(sweep.size, sweep.rank), grid, grid * count_of(sweep.phases)};
}

TileLayout TileLayout::interlaced(const Sweep& sweep) {
  TileLayout layout{{}, 0, 1};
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

template <class T>
Writer<T>::Writer(const Sweep& sweep, const TileLayout& layout)
    : sweep_(sweep), layer_(sweep.layer), layout_(layout), move_(kernels<MoveKernels<T>>()) {}

template <class T>
bool Writer<T>::kernels_can_finish(const Layer& layer) {
  if (!layer.target.holds<T>() || !is_clamp(layer.activation)) return false;
  return !layer.accumulate ||
         (layer.activation.kind == Activation::none && layer.residual == nullptr);
}

template <class T>
Finish<T> Writer<T>::kernel_finish(const Layer& layer, Index offset) {
  if (layer.accumulate) return {static_cast<const T*>(layer.target.data) + offset};
  return clamp_and_residual<T>(layer, offset);
}

template <class T>
Index Writer<T>::phase_start(const Sweep& sweep, const Box& box, const Sweep::Phase& phase) {
  return dot(box.begin, step_strides(sweep), sweep.rank) +
         dot(phase.position, sweep.layer.target.strides, sweep.rank);
}

template <class T>
Point Writer<T>::step_strides(const Sweep& sweep) {
  Point strides = sweep.layer.target.strides;
  for (int a = 0; a < sweep.rank; ++a) strides[a] *= sweep.phase_counts[a];
  return strides;
}

template <class T>
void Writer<T>::aim(const Box& steps) {
  const Box box = sweep_.target_box(steps);
  if (box == box_) return;
  box_ = box;
  pixel_lines_are_for_ = {0, 0};
  const int inner = layer_.inner();
  const Point& strides = layer_.target.strides;
  fill_offsets(target_lines_, box.size, strides, inner, dot(box.begin, strides, layer_.rank));
  const Point phase_pitch = layout_.phase_strides(sweep_);
  const bool interlaced = layout_.phase_pitch == 0;
  tile_lines_.reserve(target_lines_.size());
  tile_lines_.assign(1, 0);
  for (int a = 0; a < inner; ++a) {
    const Index phases = interlaced ? 1 : sweep_.phase_counts[a];
    const Index pitch = interlaced ? phase_pitch[a] : layout_.pitch[a];
    add_axis(tile_lines_, box.size[a], [&](Index line, Index i) {
      return line + (phases == 1 ? i * pitch : i / phases * pitch + i % phases * phase_pitch[a]);
    });
  }
  line_length_ = box.size[inner];
  line_phases_ = interlaced ? 1 : sweep_.phase_counts[inner];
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

template <class T>
void Writer<T>::activate(T* tile, Index count) const {
  if (is_clamp(layer_.activation)) return;
  kernels<RowKernels<T>>().activate(tile, count, layer_.activation);
}

template <class T>
void Writer<T>::scatter(Scatter<T> job, const std::vector<Index>& lines, Index channel) {
  const Index offset = channel * layer_.target.channel_stride;
  job.target = layer_.target.at(offset);
  job.dtype = layer_.target.dtype;
  job.target_lines = lines.data();
  job.line_count = count_of(lines);
  job.finish = clamp_and_residual<T>(layer_, offset);
  job.accumulate = layer_.accumulate;
  move_.scatter(job);
}

template <class T>
void Writer<T>::scatter_planes(Range channels, const T* tile, Index pitch) {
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
          target_lines_, channels.begin);
}

template <class T>
void Writer<T>::scatter_pixels(Range channels, const T* tile, Index pitch) {
  // Pixels that follow each other on both sides are one line.
  const Tensor& target = layer_.target;
  const bool dense = pitch == channels.count && target.channel_stride == 1 &&
                     target.strides[layer_.inner()] == pitch && line_phases_ == 1;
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
          pixel_targets_, channels.begin);
}

template <class T>
void Writer<T>::write_planes(Range channels, T* tile, Index pitch) {
  activate(tile, channels.count * pitch);
  if (!layer_.target.interleaved) return scatter_planes(channels, tile, pitch);
  const Index block = lesser(channels.count, 2 * kCacheLine / sizeof(T));
  const Scratch<T> buffer(layout_.pixels * block + kSlack);
  for (Index c = 0; c < channels.count; c += block) {
    const Index count = lesser(block, channels.count - c);
    transpose<T>({tile + c * pitch, pitch, count, layout_.pixels, buffer.data(), block});
    scatter_pixels({channels.begin + c, count}, buffer.data(), block);
  }
}

template <class T>
void Writer<T>::write_pixels(Range channels, T* tile, Index pitch) {
  activate(tile, layout_.pixels * pitch);
  if (layer_.target.interleaved) return scatter_pixels(channels, tile, pitch);
  const Index block = kCacheLine / sizeof(T), plane = spread_pitch<T>(layout_.pixels, 1);
  const Scratch<T> buffer(block * plane + kSlack);
  for (Index c = 0; c < channels.count; c += block) {
    const Index count = lesser(block, channels.count - c);
    transpose<T>({tile + c, pitch, layout_.pixels, count, buffer.data(), plane});
    scatter_planes({channels.begin + c, count}, buffer.data(), plane);
  }
}

template class Writer<float>;
template class Writer<double>;

}  // namespace convops::cpu
