#include "cuda/conv/repack.h"

#include <cassert>
#include <utility>

#include "cuda/conv/matrix.h"
#include "cuda/frame/storage.h"

namespace convops::cuda {
namespace {

constexpr int kThreads = 256, kRowsPerThread = 4;

struct Packing {
  Side columns;
  Divisor column_blocks;
  Index rows, row_stride;
  Floats source;
};

template <class S>
__global__ void repack_kernel(const __grid_constant__ Packing p, S* packed) {
  using T = Arithmetic<S>;
  admit_next_kernel();
  int block = static_cast<int>(blockIdx.x);
  const int column = p.column_blocks.take(block) * kThreads + static_cast<int>(threadIdx.x);
  if (column >= p.columns.size) return;
  const Entry entry = locate(p.columns, nullptr, column, /*counted=*/true);
  const Index first = Index{block} * kRowsPerThread;
  const Index offset = entry.offset + first * p.row_stride;
  packed += first * p.columns.size + column;
  if (first + kRowsPerThread <= p.rows && entry.count() > 0) {
    const auto values = p.source.load<T, kRowsPerThread>(offset, p.row_stride);
    return store_vector(packed, convert<S>(values), p.columns.size);
  }
#pragma unroll 1
  for (Index row = 0; row < lesser(kRowsPerThread, p.rows - first); ++row) {
    const T value = entry.count() > 0 ? p.source.get<T>(offset + row * p.row_stride) : T(0);
    packed[row * p.columns.size] = convert<S>(value);
  }
}

}  // namespace

Weights repack(Stream& stream, Scratch& scratch, const Weights& w, DType dtype, Innermost innermost,
               int multiple) {
  assert(w.size() > 0 && multiple >= 1);
  struct Axis {
    Index length, *stride;
  };
  Weights packed = w;
  Axis inner{w.inputs(), &packed.strides[1]}, middle{w.groups, &packed.group_stride},
      outer{w.outputs(), &packed.strides[0]};
  if (innermost == Innermost::outputs) std::swap(inner, outer);
  if (innermost == Innermost::groups) std::swap(inner, middle);

  // The copy is a matrix with a row for each index of the outer axis. As each other axis joins its
  // columns, the source's stride goes to the kernel, and the copy's stride takes its place.
  Packing p{.rows = outer.length, .row_stride = *outer.stride, .source = Floats(w)};
  p.columns.start(inner.length, std::exchange(*inner.stride, 1), multiple);
  const auto append = [&](const Axis& axis) {
    p.columns.append(axis.length, std::exchange(*axis.stride, p.columns.size));
  };
  for (int axis = w.rank - 1; axis >= 2; --axis) append({w.shape[axis], &packed.strides[axis]});
  append(middle);
  *outer.stride = p.columns.size;
  p.column_blocks = Divisor(ceil_div(p.columns.size, kThreads));

  packed.dtype = dtype;
  packed.has_whole_runs = innermost == Innermost::inputs;
  packed.data = scratch.take<char>(p.rows * p.columns.size * item_size(dtype));
  with_storage(dtype, [&]<class S>(S) {
    const Grid grid{.blocks = p.column_blocks.value * ceil_div(p.rows, kRowsPerThread),
                    .threads = kThreads};
    launch<repack_kernel<S>>(stream, grid, p, static_cast<S*>(packed.data));
  });
  return packed;
}

}  // namespace convops::cuda
