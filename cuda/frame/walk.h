// Numbers the elements of several arrays of one shape, so that threads can find them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>

#include "cuda/frame/divisor.h"
#include "cuda/frame/launch.h"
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

  // The arrays have from 1 to 2^31 - 1 elements.
  explicit Walk(const std::array<Array, N>& arrays) {
    const Array& first = arrays[0];
    int order[kMaxRank], count = 0;
    for (int axis = 0; axis < first.rank; ++axis) {
      if (first.shape[axis] == 1) continue;
      const Index pace = std::abs(first.strides[axis]);
      int place = count++;
      for (; place > 0 && pace <= std::abs(first.strides[order[place - 1]]); --place) {
        order[place] = order[place - 1];
      }
      order[place] = axis;
    }
    for (int position = 0; position < count; ++position) {
      const int axis = order[position];
      bool continues = rank > 0;
      for (int i = 0; continues && i < N; ++i) {
        const Axis& inner = axes[rank - 1];
        continues = arrays[i].strides[axis] == inner.strides[i] * inner.length.value;
      }
      for (int i = 0; !continues && i < N; ++i) axes[rank].strides[i] = arrays[i].strides[axis];
      rank += !continues;
      axes[rank - 1].length = Divisor(axes[rank - 1].length.value * first.shape[axis]);
      size *= static_cast<int>(first.shape[axis]);
    }
  }

  // Whether array `i` can be read in aligned Packs of `width` along the innermost axis.
  bool packs(int i, const Array& array, int width) const {
    bool aligned =
        reinterpret_cast<std::uintptr_t>(array.data) % (width * item_size(array.dtype)) == 0;
    for (int axis = 1; axis < rank; ++axis) aligned &= axes[axis].strides[i] % width == 0;
    return aligned && axes[0].strides[i] == 1 && axes[0].length.value % width == 0;
  }

  CONVOPS_DEVICE Pack<Index, N> offsets(int element) const {
    Pack<Index, N> found{};
#pragma unroll 1
    for (int axis = 0; axis < rank; ++axis) {
      const int position = axes[axis].length.take(element);
#pragma unroll
      for (int i = 0; i < N; ++i) found[i] += position * axes[axis].strides[i];
    }
    return found;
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
  const Index half = round_up(first.shape[axis] / 2, 4);  // keeps the second part aligned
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
  CONVOPS_DEVICE Pack<T, W> load() const {
    return array.load<T, W>(offset, stride);
  }

  template <class T>
  CONVOPS_DEVICE void store(const Pack<T, W>& values, bool accumulate = false) const {
    array.store(offset, values, accumulate, stride);
  }
};

constexpr int kRunWidth = 4;

template <int N>
struct WalkedArrays {
  Walk<N> walk;
  Floats arrays[N];
  Index strides[N];  // within a Run

  explicit WalkedArrays(const std::array<Array, N>& views) : walk(views) {
    for (int i = 0; i < N; ++i) {
      arrays[i] = Floats(views[i]);
      strides[i] = walk.packs(i, views[i], kRunWidth) ? kPacked : walk.axes[0].strides[i];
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
  for_each_walkable(whole, [&](const std::array<Array, N>& arrays) {
    const WalkedArrays<N> walked(arrays);
    if (walked.strides[0] == kPacked) {
      const Grid grid{ceil_div(walked.walk.size / kRunWidth, kThreads), kThreads};
      launch<for_each_run_kernel<kRunWidth, N, Body>>(stream, grid, walked, body);
    } else {
      const Grid grid{ceil_div(walked.walk.size, kThreads), kThreads};
      launch<for_each_run_kernel<1, N, Body>>(stream, grid, walked, body);
    }
  });
}

}  // namespace convops::cuda
