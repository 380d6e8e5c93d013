// Questions about where the elements of (N, C, ...) data lie.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "core/array.h"

namespace convops::cuda {

inline bool have_same_shape(const Array& a, const Array& b) {
  return std::equal(a.shape, a.shape + a.rank, b.shape, b.shape + b.rank);
}

// Whether the channels lie closer together than the pixels do.
inline bool is_channels_last(const Array& data) {
  for (int axis = 2; axis < data.rank; ++axis) {
    if (data.shape[axis] > 1 && std::abs(data.strides[axis]) < std::abs(data.strides[1])) {
      return false;
    }
  }
  return data.shape[1] > 1;
}

// Whether the first `width` elements are aligned as a Vector of them must be.
inline bool starts_aligned(const void* data, DType dtype, int width) {
  return reinterpret_cast<std::uintptr_t>(data) % (width * item_size(dtype)) == 0;
}

inline bool starts_aligned(const Array& array, int width) {
  return starts_aligned(array.data, array.dtype, width);
}

// Whether each pixel's channels can move as aligned Vectors.
inline bool has_channel_vectors(const Array& data, int width) {
  bool aligned = starts_aligned(data, width);
  for (int axis = 0; axis < data.rank; ++axis) {
    aligned &= axis == 1 || data.shape[axis] == 1 || data.strides[axis] % width == 0;
  }
  return aligned && data.strides[1] == 1 && data.shape[1] % width == 0;
}

}  // namespace convops::cuda
