// The tile that a thread is working on: where it lies, and how much of its window is still in use.
#pragma once

#include <algorithm>
#include <vector>

#include "conv/tiles/grid.h"
#include "filters/tiling.h"

namespace convops::cpu::filters {

class Tile {
 public:
  struct Side {
    Index begin, size;
    Index extent;  // the size, and the reach of the taps that are still to come
  };

  explicit Tile(const Tiling& tiling) : tiling(tiling), sides(tiling.axes.size()) {}

  void move_to(Index index) {
    for (int a = tiling.line(); a >= 0; --a) {
      const TileAxis& axis = tiling.axes[a];
      const Index count = ceil_div(axis.target, axis.tile), begin = index % count * axis.tile;
      const Index size = lesser(axis.tile, axis.target - begin);
      sides[a] = {begin, size, size + axis.reach()};
      index /= count;
    }
  }

  // The position in x of the window's first along an axis.
  Index origin(int a) const {
    const Span* span = tiling.axes[a].span;
    return sides[a].begin - (span != nullptr ? span->before : 0);
  }

  // The positions of the window that lie within x.
  Range inside(int a) const {
    const Index begin = std::clamp<Index>(-origin(a), 0, sides[a].extent);
    const Index end = std::clamp<Index>(tiling.axes[a].source - origin(a), begin, sides[a].extent);
    return {begin, end - begin};
  }

  Index line_length() const { return sides.back().extent * tiling.channels; }

  // Calls `body(in_window, elsewhere)` for each plane of the line and the axis `rows`. The second
  // is the sum of `offset(a, i)` over its position i along each other axis a.
  template <class Offset, class Body>
  void for_each_plane(int rows, const Offset& offset, const Body& body) const {
    walk(0, rows, 0, 0, offset, body);
  }

  // Calls `body(in_window)` for each line.
  template <class Body>
  void for_each_line(const Body& body) const {
    walk(0, -1, 0, 0, [](int, Index) { return 0; }, [&](Index line, Index) { body(line); });
  }

  // Where position i along axis a lies in y.
  auto target_offset() const {
    return [this](int a, Index i) { return (sides[a].begin + i) * tiling.axes[a].target_stride; };
  }

  const Tiling& tiling;
  std::vector<Side> sides;

 private:
  template <class Offset, class Body>
  void walk(int a, int rows, Index in_window, Index elsewhere, const Offset& offset,
            const Body& body) const {
    if (a == rows) ++a;
    if (a == tiling.line()) return body(in_window, elsewhere);
    for (Index i = 0; i < sides[a].extent; ++i) {
      walk(a + 1, rows, in_window + i * tiling.axes[a].pitch, elsewhere + offset(a, i), offset,
           body);
    }
  }
};

}  // namespace convops::cpu::filters
