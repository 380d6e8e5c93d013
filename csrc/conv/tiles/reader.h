// Fills tiles from an operand. This is where padding, strides, memory order and storage type end:
// past it, all is dense and of type T.
#pragma once

#include <vector>

#include "conv/tiles/pixel_runs.h"

namespace convops::cpu {

// Room for reading a widest vector, or several, past the end of a tile.
constexpr Index kSlack = 128;

template <class T>
struct Tile {
  const T* data;
  Index pixel_pitch, channel_pitch;
};

// Cuts `lines` of `length` adjacent elements, a multiple of `width`, into panels that are `stride`
// apart.
template <class T>
void gather_panels(const void* source, DType dtype, const Index* lines, Index line_count,
                   Index length, T* target, Index width, Index stride) {
  const Run run{0, 1, width};
  for_each_part({0, line_count}, tuning::moves::kPanelRows, [&](Range part) {
    kernels<MoveKernels<T>>().gather({.source = source,
                                      .dtype = dtype,
                                      .lines = lines + part.begin,
                                      .line_count = part.count,
                                      .runs = &run,
                                      .run_count = 1,
                                      .target = target + part.begin * width,
                                      .target_line = width,
                                      .planes = length / width,
                                      .source_plane = width,
                                      .target_plane = stride});
  });
}

template <class T>
class Reader : public PixelRuns {
 public:
  Reader(const Layer& layer, const Tensor& tensor);

  // Each channel becomes a plane, or each pixel a line that is filled with zeros to whole vectors.
  Tile<T> read_planes(Range channels, T* tile, Index pitch);
  Tile<T> read_pixels(Range channels, T* tile, Index pitch);

  // Like `read_pixels`, but with no room between the pixels. If the operand has none either, whole
  // rows are copied at once.
  Tile<T> read_rows(Range channels, T* tile);
  // Each `width` channels become a tile of pixels of their own, `stride` after the last.
  Tile<T> read_panels(Range channels, T* tile, Index width, Index stride);

  // The same as the first two, but without a copy where the operand itself can serve. Nothing past
  // the last pixel or channel may then be read.
  Tile<T> view_planes(Range channels, T* tile, Index pitch);
  Tile<T> view_pixels(Range channels, T* tile, Index pitch);

 private:
  void gather(const Gather<T>& job) const;
  void gather_planes(Range channels, T* tile, Index pitch);
  void gather_pixels(Range channels, T* tile, Index pitch, Index padded_count);
  // These transpose straight from the operand, and return false where that cannot be done or would
  // not pay.
  bool transpose_to_planes(Range channels, T* tile, Index pitch) const;
  bool transpose_to_pixels(Range channels, T* tile, Index pitch);
  void quantize(T* tile, Index lines, Index length, Index pitch) const;
  bool is_flat() const { return flat_ && tensor_.holds<T>(); }
  const T* flat_start(Index channel) const;

  const Index lanes_;
  std::vector<Run> row_runs_;
};

}  // namespace convops::cpu
