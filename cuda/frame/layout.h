// Questions about where the elements of (N, C, ...) data lie.
#pragma once

#include <cstdlib>

#include "core/array.h"

namespace convops::cuda {

// Whether the channels lie closer together than the pixels do.
inline bool is_channels_last(const Array& data) {
  for (int axis = 2; axis < data.rank; ++axis) {
    if (data.shape[axis] > 1 && std::abs(data.strides[axis]) < std::abs(data.strides[1])) {
      return false;
    }
  }
  return data.shape[1] > 1;
}

// Whether each pixel's channels can move as aligned Packs.
inline bool packs_channels(const Array& data, int width) {
  bool aligned = reinterpret_cast<std::uintptr_t>(data.data) % (width * item_size(data.dtype)) == 0;
  for (int axis = 0; axis < data.rank; ++axis) {
    aligned &= axis == 1 || data.shape[axis] == 1 || data.strides[axis] % width == 0;
  }
  return aligned && data.strides[1] == 1 && data.shape[1] % width == 0;
}

}  // namespace convops::cuda
