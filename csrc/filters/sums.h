// Runs one step on a tile, a plane at a time.
#pragma once

#include <utility>

#include "conv/tiles/grid.h"
#include "core/threads.h"
#include "filters/steps.h"
#include "filters/tile.h"
#include "filters/tuning.h"
#include "kernels/means.h"

namespace convops::cpu::filters {

template <class T>
class StepSums {
 public:
  // It leaves the tile with the extents of the step's outputs, which go to `result` if there is
  // one.
  StepSums(const Step<T>& step, Tile& tile, T* windows, const Samples* result)
      : step_(step), tile_(tile), tiling_(tile.tiling), windows_(windows), result_(result) {
    for (const Span& span : step.pass->spans) {
      const int a = tiling_.axis_of(span);
      tile.sides[a].extent = tile.sides[a].size + step.taps_left;
      if (a != tiling_.line() && span.taps > height_) rows_ = a, height_ = span.taps;
    }
  }

  void run() const { step_.is_running ? run_sums() : sum_taps(); }

 private:
  static TapRows<T> part_of(TapRows<T> rows, Range columns) {
    rows.source += columns.begin;
    rows.target += columns.begin;
    rows.length = columns.count;
    return rows;
  }

  auto tap_kernel() const {
    return step_.takes_differences ? kernels_.sum_differences : kernels_.sum_products;
  }

  // Calls `body(rows)`.
  template <class Body>
  void for_each_plane(const Body& body) const {
    const TileAxis& axis = tiling_.axes[rows_];
    const auto in_result = tile_.target_offset();
    const Index first = in_result(rows_, 0) + in_result(tiling_.line(), 0);
    tile_.for_each_plane(rows_, in_result, [&](Index plane, Index offset) {
      body(TapRows<T>{.source = windows_ + step_.source + plane,
                      .source_pitch = axis.pitch,
                      .target = result_ != nullptr ? static_cast<T*>(result_->at(first + offset))
                                                   : windows_ + step_.target + plane,
                      .target_pitch = result_ != nullptr ? axis.target_stride : axis.pitch,
                      .rows = tile_.sides[rows_].extent,
                      .length = tile_.line_length()});
    });
  }

  void sum_taps() const {
    const TapList<T> taps = step_.taps();
    const Index blocks = tuning::kStripBytes / (sizeof(T) * height_ * kernels_.block);
    for_each_plane([&](const TapRows<T>& rows) {
      for_each_part({0, rows.length}, greater(blocks, 1) * kernels_.block, [&](Range strip) {
        if (step_.numerics->is_long) return sum_interruptibly(taps, part_of(rows, strip));
        tap_kernel()(taps, part_of(rows, strip));
      });
    });
  }

  void sum_interruptibly(const TapList<T>& taps, TapRows<T> rows) const {
    for (Index left = std::exchange(rows.rows, 1); left > 0; --left) {
      check_interrupt();
      tap_kernel()(taps, rows);
      if (left > 1) rows.source += rows.source_pitch, rows.target += rows.target_pitch;
    }
  }

  void run_sums() const {
    const MeanKernels<T>& means = kernels<MeanKernels<T>>();
    const auto sum = step_.numerics->is_exact ? means.sum : means.sum_widely;
    const Tile::Side& side = tile_.sides[rows_];
    const Scratch<char> spare(lesser(height_, side.size) * MeanKernels<T>::kSpareBytes);
    for_each_plane([&](const TapRows<T>& rows) {
      sum({.rows = rows,
           .taps = height_,
           .first_cut = floor_mod(-side.begin, height_),  // so that no bit depends on the tile
           .weight = 1.0 * step_.divisor / height_,
           .division = step_.division(),
           .spare = spare.data()});
    });
  }

  const Step<T>& step_;
  const Tile& tile_;
  const Tiling& tiling_;
  T* const windows_;
  const Samples* const result_;
  const TapKernels<T>& kernels_ = kernels<TapKernels<T>>();
  // Rows follow the axis with the most taps, so that each reads most of what the last has read.
  int rows_ = tiling_.line() - 1;
  Index height_ = 1;
};

}  // namespace convops::cpu::filters
