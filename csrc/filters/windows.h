// Carries a tile's window in from x, and its results out to y.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include "conv/tiles/grid.h"
#include "core/padding.h"
#include "filters/tile.h"

namespace convops::cpu::filters {

template <class T>
class WindowMover {
 public:
  explicit WindowMover(Tile& tile) : tile_(tile), tiling_(tile.tiling), line_(tiling_.line()) {}

  // Positions that are to hold the fill get the nearest value: see `fill_margins`.
  void read(const Samples& x, T* window, T* spare) {
    const bool transposes = tiling_.transposed >= 0;
    const int rows = transposes ? tiling_.transposed : line_ - 1;
    RowReads<T> reads = transposes ? plan_reads(x, line_, rows) : plan_reads(x, rows, line_);
    const Index height = tile_.sides[rows].extent, pitch = tiling_.axes[rows].pitch;
    const auto offset = [&](int a, Index i) { return source_offset(a, i); };
    tile_.for_each_plane(rows, offset, [&](Index plane, Index in_source) {
      reads.source = x.at(in_source);
      reads.target = transposes ? spare : window + plane;
      reads.target_pitch = transposes ? height : pitch;
      kernels_.read(reads);
      if constexpr (std::is_floating_point_v<T>) {
        if (transposes) transpose<T>({spare, height, reads.rows, height, window + plane, pitch});
      }
    });
  }

  // Each pass sees the fill itself beyond the data, and not what earlier passes have made of it.
  void fill_margins(int a, T value, T* window) {
    Tile::Side& side = tile_.sides[a];
    const TileAxis& axis = tiling_.axes[a];
    const Index extent = side.extent;
    const Range inside = tile_.inside(a);
    const auto fill = [&](Index from, Index to) {
      if (from >= to) return;
      side.extent = to - from;
      tile_.for_each_line([&](Index line) {
        std::fill_n(window + line + from * axis.pitch, tile_.line_length(), value);
      });
    };
    fill(0, inside.begin);
    fill(inside.end(), extent);
    side.extent = extent;
  }

  // Gives the values what storing them as this type would.
  void wrap(DType dtype, T* window, T* spare) const {
    const Index count = tile_.line_length(), start = 0;
    tile_.for_each_line([&](Index line) {
      kernels_.write({window + line, 0, spare, dtype, 0, 1, 1, count});
      kernels_.read({spare, dtype, &start, 1, 0, 1, count, window + line, 0, 0});
    });
  }

  void write(const T* window, const Samples& y, Merge merge) const {
    const int rows = line_ - 1;
    const Index first = tile_.target_offset()(rows, 0) + tile_.target_offset()(line_, 0);
    tile_.for_each_plane(rows, tile_.target_offset(), [&](Index plane, Index in_target) {
      kernels_.write({.source = window + plane,
                      .source_pitch = tiling_.axes[rows].pitch,
                      .target = y.at(first + in_target),
                      .dtype = y.dtype,
                      .target_pitch = tiling_.axes[rows].target_stride,
                      .stride = tiling_.axes[line_].target_stride / tiling_.channels,
                      .rows = tile_.sides[rows].size,
                      .count = tile_.line_length(),
                      .merge = merge});
    });
  }

 private:
  Index source_offset(int a, Index i) const {
    constexpr Index kEndless = INT64_MAX / 2;
    const TileAxis& axis = tiling_.axes[a];
    const bool is_filled = axis.span == nullptr || axis.span->mode == PaddingMode::zeros;
    const PaddingMode mode = is_filled ? PaddingMode::replicate : axis.span->mode;
    return padded_source(tile_.origin(a) + i, axis.source, mode, kEndless, kEndless) *
           axis.source_stride;
  }

  // For a plane whose rows run along the axis `columns`.
  RowReads<T> plan_reads(const Samples& x, int rows, int columns) {
    row_offsets_.resize(tile_.sides[rows].extent);
    for (Index i = 0; i < count_of(row_offsets_); ++i) row_offsets_[i] = source_offset(rows, i);

    const TileAxis& axis = tiling_.axes[columns];
    const Index channels = tiling_.channels, stride = axis.source_stride / channels;
    const Range middle = tile_.inside(columns);
    const Index extent = tile_.sides[columns].extent, begin = middle.begin, end = middle.end();
    lone_.resize((extent - middle.count) * channels);
    LoneRead* next = lone_.data();
    for (const Range margin : {Range{0, begin}, Range{end, extent - end}}) {
      for (Index i = margin.begin; i < margin.end(); ++i) {
        const Index offset = source_offset(columns, i);
        for (Index c = 0; c < channels; ++c) *next++ = {i * channels + c, offset + c * stride};
      }
    }
    return {.source = nullptr,
            .dtype = x.dtype,
            .row_offsets = row_offsets_.data(),
            .rows = count_of(row_offsets_),
            .source_first = (tile_.origin(columns) + begin) * axis.source_stride,
            .stride = stride,
            .count = middle.count * channels,
            .target = nullptr,
            .target_pitch = 0,
            .target_first = begin * channels,
            .lone = lone_.data(),
            .lone_count = count_of(lone_)};
  }

  Tile& tile_;
  const Tiling& tiling_;
  const int line_;
  const ConvertKernels<T>& kernels_ = kernels<ConvertKernels<T>>();
  std::vector<Index> row_offsets_;
  std::vector<LoneRead> lone_;
};

}  // namespace convops::cpu::filters
