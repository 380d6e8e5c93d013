#include "conv/tiles/reader.h"

#include <algorithm>
#include <utility>

#include "core/isa.h"
#include "core/scratch.h"
#include "kernels/product.h"
#include "kernels/quantize.h"

namespace convops::cpu {

template <class T>
Reader<T>::Reader(const Layer& layer, const Tensor& tensor)
    : PixelRuns(layer, tensor), lanes_(kernels<ProductKernels<T>>().lanes) {}

template <class T>
void Reader<T>::gather(const Gather<T>& job) const {
  if constexpr (std::is_same_v<T, float>) {
    if (layer_.is_eight_bit()) return kernels<ByteGatherKernels<T>>().gather(job, bytes_, 1, 0);
  }
  kernels<MoveKernels<T>>().gather(job);
}

template <class T>
const T* Reader<T>::flat_start(Index channel) const {
  const Index offset = lines_[0] + runs_[0].offset + channel * tensor_.channel_stride;
  return static_cast<const T*>(tensor_.data) + offset;
}

template <class T>
void Reader<T>::gather_planes(Range channels, T* tile, Index pitch) {
  gather({.source = tensor_.at(channels.begin * tensor_.channel_stride),
          .dtype = tensor_.dtype,
          .lines = lines_.data(),
          .line_count = count_of(lines_),
          .runs = runs_.data(),
          .run_count = count_of(runs_),
          .target = tile,
          .target_line = line_length_,
          .planes = channels.count,
          .source_plane = tensor_.channel_stride,
          .target_plane = pitch});
}

template <class T>
void Reader<T>::gather_pixels(Range channels, T* tile, Index pitch, Index padded_count) {
  const Run runs[] = {{0, tensor_.channel_stride, channels.count},
                      {kZeros, 0, padded_count - channels.count}};
  gather({.source = tensor_.at(channels.begin * tensor_.channel_stride),
          .dtype = tensor_.dtype,
          .lines = pixel_offsets().data(),
          .line_count = pixel_count_,
          .runs = runs,
          .run_count = runs[1].count > 0 ? 2 : 1,
          .target = tile,
          .target_line = pitch});
}

template <class T>
void Reader<T>::quantize(T* tile, Index lines, Index length, Index pitch) const {
  for (Index i = 0; layer_.log_quantize && i < lines; ++i, tile += pitch) {
    kernels<QuantizeKernels<T>>().log_quantize(tile, length, tile, kNoMinExponent, 0);
  }
}

template <class T>
bool Reader<T>::transpose_to_planes(Range channels, T* tile, Index pitch) const {
  const auto is_long = [&](const Run& run) { return run.offset != kZeros && run.count >= lanes_; };
  if (!tensor_.holds<T>() || tensor_.channel_stride != 1 ||
      !(flat_ || std::ranges::any_of(runs_, is_long)))
    return false;
  const T* first = static_cast<const T*>(tensor_.data) + channels.begin;
  for_each_run([&](Index offset, const Run& run, Index pixel) {
    if (offset != kZeros) {
      return transpose<T>({.source = first + offset,
                           .source_pitch = run.step,
                           .rows = run.count,
                           .columns = channels.count,
                           .target = tile + pixel,
                           .target_pitch = pitch});
    }
    const Run zeros{kZeros, 0, run.count};
    gather({.source = first,
            .dtype = tensor_.dtype,
            .lines = &offset,
            .line_count = 1,
            .runs = &zeros,
            .run_count = 1,
            .target = tile + pixel,
            .target_line = 0,
            .planes = channels.count,
            .source_plane = 0,
            .target_plane = pitch});
  });
  return true;
}

// This works if the runs of a line, in whatever order, read adjacent elements once each.
template <class T>
bool Reader<T>::transpose_to_pixels(Range channels, T* tile, Index pitch) {
  Index first = INT64_MAX, last = INT64_MIN, count = 0;
  for (const Run& run : runs_) {
    if (run.offset == kZeros) continue;
    const Index end = run.offset + (run.count - 1) * run.step;
    first = std::min({first, run.offset, end});
    last = std::max({last, run.offset, end});
    count += run.count;
  }
  if (!tensor_.holds<T>() || count < tuning::moves::kFewestTransposed || last - first + 1 != count)
    return false;
  positions_.assign(count, kZeros);
  for (Index pixel = 0; const Run& run : runs_) {
    for (Index i = 0; run.offset != kZeros && i < run.count; ++i) {
      if (std::exchange(positions_[run.offset + i * run.step - first], (pixel + i) * pitch) !=
          kZeros)
        return false;
    }
    pixel += run.count;
  }
  for_each_run([&](Index offset, const Run& run, Index pixel) {
    if (offset == kZeros) std::fill_n(tile + pixel * pitch, run.count * pitch, T{0});
  });
  const T* source =
      static_cast<const T*>(tensor_.data) + channels.begin * tensor_.channel_stride + first;
  for (const Index line : lines_) {
    if (line != kZeros)
      transpose<T>({.source = source + line,
                    .source_pitch = tensor_.channel_stride,
                    .rows = channels.count,
                    .columns = count,
                    .target = tile,
                    .target_pitch = 0,
                    .target_rows = positions_.data()});
    tile += line_length_ * pitch;
  }
  return true;
}

// An operand in the other memory order that cannot be transposed where it lies goes through a small
// buffer, a cache line's worth of channels at a time.
template <class T>
constexpr Index kLineChannels = kCacheLine / sizeof(T);

template <class T>
Tile<T> Reader<T>::read_planes(Range channels, T* tile, Index pitch) {
  if (!tensor_.interleaved) {
    gather_planes(channels, tile, pitch);
  } else if (!transpose_to_planes(channels, tile, pitch)) {
    const Index block = lesser(channels.count, 2 * kLineChannels<T>);
    const Scratch<T> buffer(pixel_count_ * block);
    for (Index c = 0; c < channels.count; c += block) {
      const Index count = lesser(block, channels.count - c);
      gather_pixels({channels.begin + c, count}, buffer.data(), block, count);
      transpose<T>({.source = buffer.data(),
                    .source_pitch = block,
                    .rows = pixel_count_,
                    .columns = count,
                    .target = tile + c * pitch,
                    .target_pitch = pitch});
    }
  }
  quantize(tile, channels.count, pixel_count_, pitch);
  return {tile, 1, pitch};
}

template <class T>
Tile<T> Reader<T>::read_pixels(Range channels, T* tile, Index pitch) {
  const Index padded_count = round_up(channels.count, lanes_);
  const auto is_dense = [&](const Run& run) { return run.offset == kZeros || run.step == pitch; };
  if (pitch == channels.count && tensor_.channel_stride == 1 &&
      std::ranges::all_of(runs_, is_dense))
    return read_rows(channels, tile);
  if (tensor_.interleaved) {
    gather_pixels(channels, tile, pitch, padded_count);
  } else {
    Index whole = channels.count / lanes_ * lanes_;
    if (whole > 0 && !transpose_to_pixels({channels.begin, whole}, tile, pitch)) whole = 0;
    const Index block = kLineChannels<T>, plane = spread_pitch<T>(pixel_count_, 1);
    const Scratch<T> buffer(whole < channels.count ? block * plane : 0);
    for_each_part({whole, channels.count - whole}, block, [&](Range part) {
      const Index rows = round_up(part.count, lanes_);
      gather_planes({channels.begin + part.begin, part.count}, buffer.data(), plane);
      std::fill(&buffer[part.count * plane], &buffer[rows * plane], T{0});
      transpose<T>({.source = buffer.data(),
                    .source_pitch = plane,
                    .rows = rows,
                    .columns = pixel_count_,
                    .target = tile + part.begin,
                    .target_pitch = pitch});
    });
  }
  quantize(tile, pixel_count_, channels.count, pitch);
  return {tile, pitch, 1};
}

template <class T>
Tile<T> Reader<T>::read_rows(Range channels, T* tile) {
  const Index pitch = channels.count;
  row_runs_.clear();
  for (const Run& run : runs_) {
    const bool is_one_piece = run.offset == kZeros || run.step == pitch;
    for (Index i = 0; i < (is_one_piece ? 1 : run.count); ++i) {
      row_runs_.push_back({run.offset + i * run.step, 1, is_one_piece ? run.count * pitch : pitch});
    }
  }
  gather({.source = tensor_.at(channels.begin * tensor_.channel_stride),
          .dtype = tensor_.dtype,
          .lines = lines_.data(),
          .line_count = count_of(lines_),
          .runs = row_runs_.data(),
          .run_count = count_of(row_runs_),
          .target = tile,
          .target_line = line_length_ * pitch});
  quantize(tile, 1, pixel_count_ * pitch, 0);
  return {tile, pitch, 1};
}

template <class T>
Tile<T> Reader<T>::read_panels(Range channels, T* tile, Index width, Index stride) {
  const bool in_rows = tensor_.channel_stride == 1 && !layer_.log_quantize;
  const Index whole = in_rows ? channels.count / width * width : 0;
  if (whole > 0)
    gather_panels(tensor_.at(channels.begin), tensor_.dtype, pixel_offsets().data(), pixel_count_,
                  whole, tile, width, stride);
  for_each_part({whole, channels.count - whole}, width, [&](Range part) {
    read_pixels({channels.begin + part.begin, part.count}, tile + part.begin / width * stride,
                width);
  });
  return {tile, width, 1};
}

template <class T>
Tile<T> Reader<T>::view_planes(Range channels, T* tile, Index pitch) {
  if (!is_flat() || runs_[0].step != 1 || layer_.log_quantize) {
    return read_planes(channels, tile, pitch);
  }
  return {flat_start(channels.begin), 1, tensor_.channel_stride};
}

template <class T>
Tile<T> Reader<T>::view_pixels(Range channels, T* tile, Index pitch) {
  if (!is_flat() || tensor_.channel_stride != 1 || layer_.log_quantize) {
    return read_pixels(channels, tile, pitch);
  }
  return {flat_start(channels.begin), runs_[0].step, 1};
}

template class Reader<float>;
template class Reader<double>;

}  // namespace convops::cpu
