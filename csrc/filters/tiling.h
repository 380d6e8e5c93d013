// The axes of a filter as its kernels see them, and the tiles into which they are cut.
#pragma once

#include <span>
#include <vector>

#include "filters/filter.h"
#include "filters/numerics.h"

namespace convops::cpu::filters {

struct TileAxis {
  Index source = 1, target = 1;  // lengths
  Index source_stride = 0, target_stride = 0;
  const Span* span = nullptr;  // null unless a pass filters it
  Index tile = 1;
  Index pitch = 0;  // in a window

  Index reach() const { return span != nullptr ? span->taps - 1 : 0; }
  Index window() const { return tile + reach(); }
};

// Vectors run along the last axis, the line. Each of its positions holds `channels` values, which
// are evenly spaced from end to end, so an RGB row is filtered as one line with taps 3 apart.
class Tiling {
 public:
  // Tiles of a pass that runs in place take whole lines along its spans, so that no tile reads what
  // another has written.
  Tiling(std::span<const Pass> passes, const Numerics& numerics, const Samples& x, const Samples& y,
         bool in_place = false);

  int line() const { return static_cast<int>(axes.size()) - 1; }
  int axis_of(const Span& span) const;
  Index tile_count() const;
  // How many times each value is read, since windows overlap. In a tiny one that counts as once.
  double rereads() const;
  bool fits_memory() const;

  std::vector<TileAxis> axes;  // at least two
  Index channels = 1;
  // The axis along which x is read, if that is not the line. Its windows are then transposed.
  int transposed = -1;
  Index window_size =
      0;              // in elements, with slack for a ragged vector; 0 if no memory could hold it
  double cycles = 0;  // of the whole filter, on one core

 private:
  void list_axes(std::span<const Pass> passes, const Samples& x, const Samples& y);
  void choose_line();
  void cut_tiles(const Numerics& numerics, bool in_place);
  void set_pitches();
  double window_bytes() const;
  double margin(int a) const;

  const Index item_;
};

}  // namespace convops::cpu::filters
