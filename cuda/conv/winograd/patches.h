// Arrays seen as matrices of small squares, with a row for each tile and a column for each channel.
#pragma once

#include "cuda/conv/winograd/transforms.h"
#include "cuda/frame/divisor.h"

namespace convops::cuda::winograd {

// An image has a tile at every so many pixels. Its patch is 4x4 in y, and 6x6 in x.
constexpr int kTileStep = 4;

// Where a square lies, and a bit for each of its rows and columns that is inside the array.
struct Patch {
  int offset = 0;
  unsigned rows = 0, columns = 0;

  CONVOPS_DEVICE bool holds(int i, int j) const { return (rows >> i & columns >> j & 1) != 0; }
};

struct PatchAxis {
  Divisor tiles;
  int origin, length;  // The first patch starts at `origin`, and 0 to length - 1 are inside.
  int stride;

  // A bit for each of the `side` positions from `first` on that is inside.
  CONVOPS_DEVICE unsigned inside(int first, int side) const {
    const int begin = std::clamp(-first, 0, side), end = std::clamp(length - first, 0, side);
    return ((1U << end) - 1) >> begin << begin;
  }
};

// Weights count as images of one 3x3 tile, with one of their two channel axes as the samples.
// Offsets have 32 bits, since finding a patch costs about as much as transforming it.
struct Patches {
  PatchAxis down, across;
  int tiles, channels;  // The tiles are those of all samples, and the channels those of one group.
  int origin, sample_stride, channel_stride, group_stride;
  bool
      channels_are_nearer;  // in memory than the tiles, so that a warp's lanes should go along them

  // A patch beyond the last tile or channel holds nothing.
  template <int kSide>
  CONVOPS_DEVICE Patch locate(int group, int tile, int channel) const {
    constexpr unsigned kAll = (1U << kSide) - 1;
    const bool exists = tile < tiles && channel < channels;
    if (!exists) tile = channel = 0;
    Patch patch{.offset = origin + group * group_stride + channel * channel_stride,
                .rows = exists ? kAll : 0,
                .columns = kAll};
    if constexpr (kSide >= kTileStep) {
      const int left = across.origin + across.tiles.take(tile) * kTileStep;
      const int top = down.origin + down.tiles.take(tile) * kTileStep;
      patch.offset += step(top, left);
      patch.rows &= down.inside(top, kSide);
      patch.columns = across.inside(left, kSide);
    }
    patch.offset += tile * sample_stride;
    return patch;
  }

  // From a patch's offset to that of its row i and column j.
  CONVOPS_DEVICE int step(int i, int j) const { return i * down.stride + j * across.stride; }
};

}  // namespace convops::cuda::winograd
