// Numbers the elements of several arrays of one shape, so that threads can find them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>

#include "cuda/frame/divisor.h"
#include "cuda/frame/launch.h"
#include "cuda/frame/layout.h"
#include "cuda/frame/storage.h"

namespace convops::cuda {

// Elements count up as the first array lies in memory. Axes that every array allows are merged.
template <int N>
struct Walk {
  struct Axis {
    Divisor length;
    Index strides[N];
  };
  Axis axes[kMaxRank] = {};  // innermost first
  int rank = 0;
  int size = 1;

  explicit Walk(const std::array<Array, N>& arrays) {
    const Array& first = arrays[0];
    assert(first.size() > 0 && first.size() <= INT32_MAX);
    int order[kMaxRank];
    const int count = sort_axes(first, order);
    for (int i = 0; i < count; ++i) append_axis(arrays, order[i]);
  }

  // Whether array `i` can be read in aligned Vectors of `width` along the innermost axis.
  bool has_vectors(int i, const Array& array, int width) const {
    bool aligned = starts_aligned(array, width);
    for (int axis = 1; axis < rank; ++axis) aligned &= axes[axis].strides[i] % width == 0;
    return aligned && axes[0].strides[i] == 1 && axes[0].length.value % width == 0;
  }

  CONVOPS_DEVICE Vector<Index, N> offsets(int element) const {
    Vector<Index, N> found{};
#pragma unroll 1
    for (int axis = 0; axis < rank; ++axis) {
      const int position = axes[axis].length.take(element);
#pragma unroll
      for (int i = 0; i < N; ++i) found[i] += position * axes[axis].strides[i];
    }
    return found;
  }

 private:
  // Lists the axes that are longer than 1, by rising stride, and returns how many there are.
  static int sort_axes(const Array& array, int (&order)[kMaxRank]) {
    int count = 0;
    for (int axis = 0; axis < array.rank; ++axis) {
      if (array.shape[axis] == 1) continue;
      const Index stride = std::abs(array.strides[axis]);
      int i = count++;
      for (; i > 0 && stride <= std::abs(array.strides[order[i - 1]]); --i) order[i] = order[i - 1];
      order[i] = axis;
    }
    return count;
  }

  // Adds the next outer axis. It joins the last one if it continues that in every array.
  void append_axis(const std::array<Array, N>& arrays, int axis) {
    bool continues = rank > 0;
    for (int i = 0; continues && i < N; ++i) {
      const Axis& inner = axes[rank - 1];
      continues = arrays[i].strides[axis] == inner.strides[i] * inner.length.value;
    }
    if (!continues) {
      for (int i = 0; i < N; ++i) axes[rank].strides[i] = arrays[i].strides[axis];
      ++rank;
    }
    const Index length = arrays[0].shape[axis];
    axes[rank - 1].length = Divisor(axes[rank - 1].length.value * length);
    size *= static_cast<int>(length);
  }
};

// Calls `body` with parts of the arrays that are small enough for a Walk, and cover them.
template <std::size_t N, class Body>
void for_each_walkable(const std::array<Array, N>& arrays, const Body& body) {
  constexpr Index kLimit = Index{1} << 30;
  const Array& first = arrays[0];
  if (first.size() == 0) return;
  if (first.size() <= kLimit) return body(arrays);
  const int axis =
      static_cast<int>(std::max_element(first.shape, first.shape + first.rank) - first.shape);
  const Index half = round_up(first.shape[axis] / 2, kVectorLength);  // keeps both aligned
  for (const Index begin : {Index{0}, half}) {
    std::array<Array, N> parts = arrays;
    for (Array& part : parts) {
      if (part.data) part = part.slice(axis, begin, begin == 0 ? half : first.shape[axis] - half);
    }
    for_each_walkable(parts, body);
  }
}

// W neighbouring elements of one array.
template <int W>
struct Run {
  Floats array;
  Index offset, stride;

  CONVOPS_DEVICE explicit operator bool() const { return static_cast<bool>(array); }

  template <class T>
  CONVOPS_DEVICE Vector<T, W> load() const {
    return array.load<T, W>(offset, stride);
  }

  template <class T>
  CONVOPS_DEVICE void store(const Vector<T, W>& values, bool accumulate = false) const {
    array.store(offset, values, accumulate, stride);
  }
};

template <int N>
struct WalkedArrays {
  Walk<N> walk;
  Floats arrays[N];
  Index strides[N];  // within a Run

  explicit WalkedArrays(const std::array<Array, N>& views) : walk(views) {
    for (int i = 0; i < N; ++i) {
      arrays[i] = Floats(views[i]);
      strides[i] =
          walk.has_vectors(i, views[i], kVectorLength) ? kContiguous : walk.axes[0].strides[i];
    }
  }
};

template <int W, int N, class Body>
__global__ void for_each_run_kernel(const __grid_constant__ WalkedArrays<N> walked,
                                    const __grid_constant__ Body body) {
  const int element = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x) * W;
  if (element >= walked.walk.size) return;
  const auto offsets = walked.walk.offsets(element);
  Run<W> runs[N];
#pragma unroll
  for (int i = 0; i < N; ++i) runs[i] = {walked.arrays[i], offsets[i], walked.strides[i]};
  body(runs);
}

// An elementwise kernel over float arrays of any strides and size. The first array sets the shape
// and the order; any other may be absent. `body` has
//   template <int W> CONVOPS_DEVICE void operator()(const Run<W> (&runs)[N]) const;
template <int N, class Body>
void for_each_run(Stream& stream, const std::array<Array, N>& whole, const Body& body) {
  constexpr int kThreads = 256;
  assert(std::all_of(whole.begin(), whole.end(), [&](const Array& array) {
    return !array.data || (is_float(array.dtype) && have_same_shape(array, whole[0]));
  }));
  for_each_walkable(whole, [&](const std::array<Array, N>& arrays) {
    const WalkedArrays<N> walked(arrays);
    if (walked.strides[0] == kContiguous) {
      const Grid grid = grid_of_threads(walked.walk.size / kVectorLength, kThreads);
      launch<for_each_run_kernel<kVectorLength, N, Body>>(stream, grid, walked, body);
    } else {
      const Grid grid = grid_of_threads(walked.walk.size, kThreads);
      launch<for_each_run_kernel<1, N, Body>>(stream, grid, walked, body);
    }
  });
}

}  // namespace convops::cuda
