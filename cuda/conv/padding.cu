#include "cuda/conv/padding.h"

#include <cassert>

#include "core/padding.h"
#include "cuda/frame/walk.h"

namespace convops::cuda {
namespace {

constexpr int kThreads = 256;

struct Padding {
  struct Axis {
    Divisor positions;
    Index first, length, before, after, stride;
  };
  Axis axes[kMaxRank];  // innermost first
  int rank, size;
  PaddingMode mode;
};

// Word is as wide as an element.
template <class Word>
__global__ void pad_kernel(const __grid_constant__ Padding p, const Word* x, Word* padded,
                           const PerChannel<std::int32_t> zero_point) {
  const int element = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  if (element >= p.size) return;
  bool is_zero = false;
#pragma unroll 1
  for (int i = 0, rest = element; i < p.rank; ++i) {
    const Padding::Axis& axis = p.axes[i];
    const Index source = padded_source(axis.first + axis.positions.take(rest), axis.length, p.mode,
                                       axis.before, axis.after);
    is_zero |= source == kZeroPadding;
    x += source * axis.stride;
  }
  const Word zero = sizeof(Word) == 1 ? static_cast<Word>(zero_point[0]) : 0;
  padded[element] = is_zero ? zero : *x;
}

// A thread walks one whole line along the axis, so no two threads add to one element.
template <class T>
struct Fold {
  PaddingMode mode;
  Index first, count, length, before, after, stride;

  template <int W>
  CONVOPS_DEVICE void operator()(const Run<W> (&runs)[1]) const {
    T* const line = runs[0].array.template as<T>() + runs[0].offset;
#pragma unroll 1
    for (Index i = 0; i < before + after; ++i) {
      const Index position = i < before ? i - before : length + i - before;
      const Index target = padded_source(position, length, mode, before, after) - first;
      if (target < 0 || target >= count) continue;
      Vector<T, W> sum = load_vector<W>(line + (before + target) * stride);
      sum += load_vector<W>(line + (i < before ? i : count + i) * stride);
      store_vector(line + (before + target) * stride, sum);
    }
  }
};

}  // namespace

void pad(Stream& stream, const ConvProblem& problem, const ConvProblem& shifted, const Array& x,
         const Array& padded, const PerChannel<std::int32_t>& zero_point) {
  assert(padded.dtype == x.dtype && padded.rank == x.rank);
  if (padded.size() > 1 << 30) throw std::length_error("on a GPU, a padded window must be smaller");
  Padding p{.rank = 0, .size = static_cast<int>(padded.size()), .mode = problem.padding_mode};
  const auto add = [&](int axis) {
    Padding::Axis& added = p.axes[p.rank++];
    added = {.positions = Divisor(padded.shape[axis]),
             .length = x.shape[axis],
             .stride = x.strides[axis]};
    if (axis < 2) return;
    added.first = -shifted.before[axis - 2];
    added.before = problem.before[axis - 2];
    added.after = problem.after[axis - 2];
  };
  const bool channels_last = is_channels_last(padded);
  if (channels_last) add(1);
  for (int axis = x.rank - 1; axis >= 0; --axis) {
    if (!channels_last || axis != 1) add(axis);
  }
  with_word(x.dtype, [&]<class Word>(Word) {
    launch<pad_kernel<Word>>(stream, grid_of_threads(p.size, kThreads), p,
                             static_cast<const Word*>(x.data), static_cast<Word*>(padded.data),
                             zero_point);
  });
}

void fold(Stream& stream, const ConvProblem& problem, int axis, Index first, Index length,
          const Array& padded) {
  const Index before = problem.before[axis], after = problem.after[axis];
  assert(padded.dtype == problem.arithmetic && padded.shape[2 + axis] > before + after);
  if (before + after == 0) return;
  with_arithmetic(padded.dtype, [&]<class T>(T) {
    const Fold<T> body{.mode = problem.padding_mode,
                       .first = first,
                       .count = padded.shape[2 + axis] - before - after,
                       .length = length,
                       .before = before,
                       .after = after,
                       .stride = padded.strides[2 + axis]};
    for_each_run<1>(stream, {padded.slice(2 + axis, 0, 1)}, body);
  });
}

}  // namespace convops::cuda
