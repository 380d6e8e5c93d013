// Stretches of a grid, as the runs and the tables of offsets that kernels take.
#pragma once

#include <vector>

#include "conv/tiles/grid.h"
#include "kernels/move.h"

namespace convops::cpu {

// Where a grid lies in some array. Its positions are counted in C order, and those beyond its end
// are the next channel's.
struct StridedGrid {
  static StridedGrid of(const Box& box, const Point& strides, int rank) {
    return {box.size, strides, rank, dot(box.begin, strides, rank)};
  }

  void list_offsets(Range positions, std::vector<Index>& offsets) const {
    offsets.clear();
    for_each_row(positions, [&](const Run& row) {
      for (Index i = 0; i < row.count; ++i) offsets.push_back(row.offset + i * row.step);
    });
  }

  // Rows that continue each other become one run.
  void list_runs(Range positions, std::vector<Run>& runs) const {
    runs.clear();
    for_each_row(positions, [&](const Run& row) {
      if (runs.empty() || !join(runs.back(), row)) runs.push_back(row);
    });
  }

  Point size, strides;
  int rank;
  Index base = 0, channel_stride = 0;

 private:
  template <class Body>
  void for_each_row(Range positions, const Body& body) const {
    const int inner = rank - 1;
    Point at = {};
    Index channel = positions.begin;
    for (int a = inner; a >= 0; channel /= size[a--]) at[a] = channel % size[a];
    for (Index left = positions.count; left > 0;) {
      const Index count = lesser(left, size[inner] - at[inner]);
      body(Run{base + channel * channel_stride + dot(at, strides, rank), strides[inner], count});
      left -= count;
      at[inner] = 0;
      int a = inner - 1;
      for (; a >= 0 && ++at[a] == size[a]; --a) at[a] = 0;
      channel += a < 0;
    }
  }

  static bool join(Run& run, const Run& next) {
    const Index step = run.count > 1 ? run.step : next.offset - run.offset;
    if (next.offset != run.offset + run.count * step || (next.count > 1 && next.step != step)) {
      return false;
    }
    run = {run.offset, step, run.count + next.count};
    return true;
  }
};

}  // namespace convops::cpu
