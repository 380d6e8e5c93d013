// Sorts a pool's windows into blocks that have the same taps: the interior, and each kind of edge
// and corner.
#pragma once

#include <vector>

#include "kernels/pool.h"
#include "ops/tiles.h"

namespace convops::cpu {

// Some windows, and the part of x that they read.
struct PoolTile {
  Slice windows, inputs;
};

// A block, and its start in the tile's part of each operand.
struct PlacedBlock {
  PoolBlock block;
  Index x = 0, y = 0, twin = 0;
};

class PoolGeometry {
 public:
  PoolGeometry(const PoolProblem& problem, const Array& x, const Array& y);

  double taps() const { return taps_; }  // the most that a window has inside x
  double cycles() const { return cycles_; }

  // The most terms that a running sum over a window takes: a row's taps, or the rows.
  double longest_sum() const { return std::max(row_taps_, taps_ / row_taps_); }

  // Slices of windows. Along each axis they are at least so many times as long as the halo, which
  // is the windows outside a slice that reach into its inputs.
  Tiles tiles(Index least_per_halo = 0) const;

  // The inputs from the first window's start to that of the next slice. These slices partition x.
  Slice inputs_owned_by(const Slice& windows) const;

  PoolTile tile_of_windows(const Slice& windows) const;
  // The windows that reach `inputs`, which may be none. The tile's inputs include `inputs`.
  PoolTile tile_over_inputs(const Slice& inputs) const;

  // Calls `body(PlacedBlock&)` for each block. The arrays are the tile's parts of the operands.
  template <class Body>
  void for_each_block(const PoolTile& tile, const Array& x, const Array& y, const Array& twin,
                      int lanes, const Body& body) const {
    const auto for_each_run = [&](int axis, const auto& visit) {
      const bool exists = axis < x.rank - 2;
      for (Run run : runs_[axis]) {
        if (exists) run.begin = greater(run.begin, tile.windows.begin[axis + 2]);
        if (exists) run.end = lesser(run.end, tile.windows.end(axis + 2));
        if (run.begin < run.end) visit(run);
      }
    };
    for_each_run(0, [&](const Run& first) {
      for_each_run(1, [&](const Run& second) {
        for_each_run(2, [&](const Run& third) {
          PlacedBlock placed = place({first, second, third}, tile, x, y, twin, lanes);
          body(placed);
        });
      });
    });
  }

 private:
  // Neighbouring outputs along one axis whose windows are cut alike.
  struct Run {
    Index begin = 0, end = 1;
    TapRange taps{0, 1};
    Index counted = 1;
  };

  std::vector<Run> find_runs(int axis) const;
  PlacedBlock place(const std::array<Run, kMaxPoolAxes>& runs, const PoolTile& tile, const Array& x,
                    const Array& y, const Array& twin, int lanes) const;

  const PoolProblem& problem_;
  const Array &x_, &y_;
  std::vector<Run> runs_[kMaxPoolAxes];
  double taps_ = 1, row_taps_ = 1, cycles_ = 0;
};

// Whether vectors along the taps would beat vectors along the windows.
bool prefers_lanes_along_taps(const PoolBlock& block, int lanes);

}  // namespace convops::cpu
