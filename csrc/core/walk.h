// Walks several arrays of one shape together, row by row.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/array.h"

namespace convops {

// Orders the axes as the first array lies in memory, and merges those that every array allows, so
// that rows are as long as they can be.
template <int N>
class RowWalk {
 public:
  using Offsets = std::array<Index, N>;

  explicit RowWalk(const std::array<const Array*, N>& arrays) {
    const Array& first = *arrays[0];
    for (int axis = 0; axis < first.rank; ++axis) {
      if (first.shape[axis] == 1) continue;
      Axis next{first.shape[axis], {}};
      for (int i = 0; i < N; ++i) next.strides[i] = arrays[i]->strides[axis];
      int place = rank_++;
      for (; place > 0 && pace(next) <= pace(axes_[place - 1]); --place) {
        axes_[place] = axes_[place - 1];
      }
      axes_[place] = next;
    }
    int last = 0;
    for (int axis = 1; axis < rank_; ++axis) {
      if (continues(axes_[last], axes_[axis])) {
        axes_[last].length *= axes_[axis].length;
      } else {
        axes_[++last] = axes_[axis];
      }
    }
    rank_ = last + 1;
  }

  // Between neighbours in a row, for each array.
  const Offsets& strides() const { return axes_[0].strides; }

  // Calls `body(offsets, count)` for the elements from `begin` to `end` in walking order, in pieces
  // of one row that are no longer than `limit`.
  template <class Body>
  void for_each(Index begin, Index end, Index limit, const Body& body) const {
    if (begin >= end) return;
    Index position[kMaxRank] = {};
    Offsets offsets{};
    const auto move = [&](int axis, Index steps) {
      position[axis] += steps;
      for (int i = 0; i < N; ++i) offsets[i] += steps * axes_[axis].strides[i];
    };
    Index rest = begin;
    for (int axis = 0; axis < rank_; rest /= axes_[axis++].length) {
      move(axis, rest % axes_[axis].length);
    }
    while (begin < end) {
      const Index count = std::min({limit, end - begin, axes_[0].length - position[0]});
      body(offsets, count);
      begin += count;
      move(0, count);
      for (int axis = 0; axis + 1 < rank_ && position[axis] == axes_[axis].length; ++axis) {
        move(axis, -axes_[axis].length);
        move(axis + 1, 1);
      }
    }
  }

 private:
  struct Axis {
    Index length = 1;
    Offsets strides{};
  };

  static Index pace(const Axis& axis) { return std::abs(axis.strides[0]); }

  static bool continues(const Axis& inner, const Axis& outer) {
    for (int i = 0; i < N; ++i) {
      if (outer.strides[i] != inner.strides[i] * inner.length) return false;
    }
    return true;
  }

  Axis axes_[kMaxRank];  // innermost first
  int rank_ = 0;
};

}  // namespace convops
