// Cuts an array into slices, for ops that work on one slice at a time.
#pragma once

#include <algorithm>
#include <array>

#include "core/axis_order.h"
#include "core/integers.h"

namespace convops::cpu {

struct Slice {
  Index begin[kMaxRank] = {}, count[kMaxRank] = {};

  Index end(int axis) const { return begin[axis] + count[axis]; }

  // This part of `array`.
  Array of(Array array) const {
    Index offset = 0;
    for (int axis = 0; axis < array.rank; ++axis) {
      offset += begin[axis] * array.strides[axis];
      array.shape[axis] = count[axis];
    }
    array.data = array.at(offset);
    return array;
  }
};

// Tiles of about `target` elements, as compact in memory as they can be. No axis is cut into
// pieces much shorter than its entry in `least`.
class Tiles {
 public:
  using Lengths = std::array<Index, kMaxRank>;

  Tiles(const Array& array, Index target, const Lengths& least) : array_(array), order_(array) {
    Index size = array.size();
    count_ = size > 0 ? 1 : 0;
    for (int place = array.rank - 1; place >= 0 && count_ > 0; --place) {
      const int axis = order_[place];
      const Index length = array.shape[axis], rest = size / length;
      lengths_[axis] = even_part(length, std::max({target / rest, least[axis], Index{1}}));
      size = rest * lengths_[axis];
      count_ *= ceil_div(length, lengths_[axis]);
    }
  }

  Index count() const { return count_; }

  Slice operator[](Index tile) const {
    Slice slice;
    for (int place = 0; place < array_.rank; ++place) {
      const int axis = order_[place];
      const Index pieces = ceil_div(array_.shape[axis], lengths_[axis]);
      slice.begin[axis] = tile % pieces * lengths_[axis];
      slice.count[axis] = lesser(lengths_[axis], array_.shape[axis] - slice.begin[axis]);
      tile /= pieces;
    }
    return slice;
  }

 private:
  Array array_;
  AxisOrder order_;
  Lengths lengths_{};
  Index count_ = 0;
};

}  // namespace convops::cpu
