// How the threads of a pooling kernel find their elements. Every array is seen as (N, C, D, H, W).
#pragma once

#include <algorithm>
#include <cassert>

#include "core/pool_problem.h"
#include "cuda/frame/divisor.h"
#include "cuda/frame/layout.h"
#include "cuda/frame/storage.h"

namespace convops::cuda {

constexpr int kPoolRank = kMaxPoolAxes + 2;

// Puts spatial axes of length 1 before those that the array has.
inline Array with_three_axes(const Array& array) {
  assert(array.rank > 2 && array.rank <= kPoolRank);
  const int missing = kPoolRank - array.rank;
  Array wide = array;
  wide.rank = kPoolRank;
  for (int axis = 2; axis < kPoolRank; ++axis) {
    wide.shape[axis] = axis - missing < 2 ? 1 : array.shape[axis - missing];
    wide.strides[axis] = axis - missing < 2 ? 0 : array.strides[axis - missing];
  }
  return wide;
}

inline PoolProblem with_three_axes(PoolProblem problem, int axes) {
  for (Index* field :
       {problem.window, problem.stride, problem.dilation, problem.before, problem.after}) {
    std::rotate(field, field + axes, field + kMaxPoolAxes);
  }
  return problem;
}

struct Coordinates {
  Index n, c, at[kMaxPoolAxes];
};

// Where the elements of one array lie.
struct Strides {
  Index n, c, at[kMaxPoolAxes];

  explicit Strides(const Array& array)
      : n(array.strides[0]),
        c(array.strides[1]),
        at{array.strides[2], array.strides[3], array.strides[4]} {}

  CONVOPS_DEVICE Index plane(const Coordinates& element) const {
    return element.n * n + element.c * c;
  }
  CONVOPS_DEVICE Index pixel(Index d, Index h, Index w) const {
    return d * at[0] + h * at[1] + w * at[2];
  }
  CONVOPS_DEVICE Index of(const Coordinates& element) const {
    return plane(element) + pixel(element.at[0], element.at[1], element.at[2]);
  }
};

// Numbers an array's runs of `width` channels, in C order or channels-last.
class Indexer {
 public:
  Indexer(const Array& array, int width, bool channels_last)
      : count_(array.size() / width), width_(width), channels_last_(channels_last) {
    for (int axis = 1; axis < kPoolRank; ++axis) {
      lengths_[axis] = array.shape[axis] / (axis == 1 ? width : 1);
      if (count_ <= INT32_MAX) divisors_[axis] = Divisor(lengths_[axis]);
    }
  }

  CONVOPS_HOST_DEVICE Index count() const { return count_; }

  CONVOPS_DEVICE Coordinates operator[](Index number) const {
    Coordinates element;
    if (channels_last_) element.c = take(number, 1) * width_;
#pragma unroll
    for (int axis = kMaxPoolAxes - 1; axis >= 0; --axis) element.at[axis] = take(number, axis + 2);
    if (!channels_last_) element.c = take(number, 1) * width_;
    element.n = number;
    return element;
  }

 private:
  // Takes the lowest digit off `number`.
  CONVOPS_DEVICE Index take(Index& number, int axis) const {
    const Index rest = count_ <= INT32_MAX ? divisors_[axis].quotient(static_cast<int>(number))
                                           : number / lengths_[axis];
    const Index digit = number - rest * lengths_[axis];
    number = rest;
    return digit;
  }

  Index count_, lengths_[kPoolRank] = {};
  Divisor divisors_[kPoolRank];
  int width_;
  bool channels_last_;
};

}  // namespace convops::cuda
