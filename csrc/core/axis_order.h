// The order in which an array's axes lie in memory.
#pragma once

#include <cstdlib>

#include "core/array.h"

namespace convops {

// The axes of an array, the one with the shortest stride first.
class AxisOrder {
 public:
  explicit AxisOrder(const Array& array) : rank_(array.rank) {
    for (int axis = 0; axis < rank_; ++axis) {
      int place = axis;
      const auto pace = [&](int a) { return std::abs(array.strides[a]); };
      for (; place > 0 && pace(axis) <= pace(axes_[place - 1]); --place) {
        axes_[place] = axes_[place - 1];
      }
      axes_[place] = axis;
    }
  }

  int operator[](int place) const { return axes_[place]; }

  // `array`'s shape on dense memory in this order.
  Array dense(Array array, void* data, DType dtype) const {
    array.data = data;
    array.dtype = dtype;
    Index stride = 1;
    for (int place = 0; place < rank_; stride *= array.shape[axes_[place++]]) {
      array.strides[axes_[place]] = stride;
    }
    return array;
  }

 private:
  int rank_;
  int axes_[kMaxRank] = {};
};

// Of the axes that have several positions, the one with the shortest stride.
inline int fastest_axis(const Array& array) {
  const AxisOrder order(array);
  int place = 0;
  while (place + 1 < array.rank && array.shape[order[place]] == 1) ++place;
  return order[place];
}

}  // namespace convops
