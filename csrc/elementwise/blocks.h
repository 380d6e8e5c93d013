// Cuts arrays that are broadcast together into blocks of rows, which stay in L1.
#pragma once

#include <span>

#include "core/formula.h"
#include "kernels/formula.h"

namespace convops::cpu {

constexpr Index kBlockValues = 512;

// The arrays' axes, in the order of one array's memory and merged where they all allow it. The
// innermost one holds a block's columns, and the next its rows.
class BlockGrid {
 public:
  // Which axes a number counts blocks along: those of the result, or those that are folded into it.
  enum Axes { kept, folded };

  // Where a block starts, in blocks along each axis.
  struct Place {
    Index along[kMaxRank] = {};
  };

  // Array number `operands.size()` is the result.
  BlockGrid(std::span<const Array> operands, const Array& result);

  Index count(Axes axes) const { return counts_[axes]; }
  Index block_values() const { return axes_[0].step * axes_[1].step; }
  bool folds_columns() const { return axes_[0].kind == folded; }
  bool folds_rows() const { return axes_[1].kind == folded; }

  // These change `place` along the one kind of axes.
  void seek(Place& place, Axes axes, Index index) const;
  void advance(Place& place, Axes axes) const;

  StridedBlock block(int array, const Place& place) const;

 private:
  static constexpr int kMaxArrays = kMaxFormulaOperands + 1;

  struct Axis {
    Index length = 1, step = 1, blocks = 1;  // a block spans `step` positions
    Axes kind = kept;
    Index strides[kMaxArrays] = {};
  };

  void list_axes();
  void merge_axes();

  const Array* arrays_[kMaxArrays] = {};
  int array_count_, rank_ = 0;
  Axis axes_[kMaxRank];
  Index counts_[2] = {1, 1};
};

}  // namespace convops::cpu
