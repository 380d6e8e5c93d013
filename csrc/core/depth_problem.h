#pragma once

#include <initializer_list>

#include "core/array.h"

namespace convops {

// Pairs the elements of `space` (N, C, H * block, W * block) with those of `depth`
// (N, C * block * block, H, W). Both views have the shape (N, C, H, W, block, block).
struct DepthProblem {
  Index block = 1;
  bool channel_major = false;  // depth's channels count (c, i, j), and not (i, j, c)

  Array space_view(const Array& space) const {
    Array view = with_block_axes(space);
    for (const int axis : {2, 3}) {
      view.shape[axis] /= block;
      view.strides[axis + 2] = space.strides[axis];
      view.strides[axis] *= block;
    }
    return view;
  }

  Array depth_view(const Array& depth) const {
    Array view = with_block_axes(depth);
    view.shape[1] /= block * block;
    view.strides[5] = depth.strides[1] * (channel_major ? 1 : view.shape[1]);
    view.strides[4] = view.strides[5] * block;
    if (channel_major) view.strides[1] *= block * block;
    return view;
  }

 private:
  Array with_block_axes(Array array) const {
    array.rank = 6;
    array.shape[4] = array.shape[5] = block;
    return array;
  }
};

}  // namespace convops
