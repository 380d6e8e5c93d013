// A linear layer with few rows is bound by reading its weights. Each warp streams a piece of them
// once, in wide loads along whichever axis is contiguous.
#include <cassert>

#include "cuda/conv/algorithms.h"
#include "cuda/conv/split_k.h"
#include "cuda/frame/divisor.h"
#include "cuda/frame/launch.h"
#include "cuda/frame/power_of_two.h"

namespace convops::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRows = 4;               // of x, that share each load of the weights
constexpr int kWidth = kVectorLength;  // of that load

// Blocks on a multiprocessor, which sets how many registers a thread may have.
template <class S>
constexpr int kResident = std::is_same_v<S, double> ? 3 : 5;

struct Rows {
  const void *x, *w;
  Index x_stride, w_stride;  // along the axis that is not contiguous
  Index y_row_stride, y_column_stride;
  int rows, inputs, outputs;
  int part_inputs;                    // in one part of a split sum
  Divisor row_blocks, column_blocks;  // the digits of a warp's index. The slowest is the part.
  int warps;
  bool log_quantize;
};

// Adds the products of the inputs from `begin` to `end`. Rows from `rows` on repeat the first.
template <bool kAlongInputs, bool kQuantizes, class S, class T>
CONVOPS_DEVICE void add_products(Vector<T, kWidth> (&sums)[kRows], const Rows& p, const S* x,
                                 const S* w, int rows, int begin, int end) {
  constexpr int kInputs = kAlongInputs ? kWidth : 1, kStep = kAlongInputs ? kWarp * kWidth : 1;
  const auto read = [&]<int W>(const Vector<S, W>& stored) {
    Vector<T, W> values = convert<T>(stored);
#pragma unroll
    for (int i = 0; kQuantizes && i < W; ++i) values[i] = nearest_power_of_two(values[i]);
    return values;
  };
#pragma unroll 4
  for (int k = begin; k < end; k += kStep) {
    const auto weights = read(load_vector<kWidth>(w + (kAlongInputs ? k : k * p.w_stride)));
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (kQuantizes && row >= rows) break;
      const auto data = read(load_vector<kInputs>(x + (row < rows ? row : 0) * p.x_stride + k));
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sums[row][i] += data[i % kInputs] * weights[i];
    }
  }
}

// With kAlongInputs a warp has one output, and its lanes share the inputs. Otherwise each lane has
// kWidth outputs.
template <class S, bool kAlongInputs>
__global__ void __launch_bounds__(kThreads, kResident<S>)
    few_rows_kernel(const __grid_constant__ Rows p,
                    const __grid_constant__ KernelEpilogue epilogue) {
  using T = Arithmetic<S>;
  const int lane = threadIdx.x % kWarp;
  int index = static_cast<int>((blockIdx.x * Index{kThreads} + threadIdx.x) / kWarp);
  if (index >= p.warps) return;
  const int first_row = p.row_blocks.take(index) * kRows, block = p.column_blocks.take(index);
  const int part = index;
  const int column = kAlongInputs ? block : (block * kWarp + lane) * kWidth;
  if (column >= p.outputs) return;
  const int rows = p.rows - first_row, begin = part * p.part_inputs;
  const int end = static_cast<int>(lesser(begin + p.part_inputs, p.inputs));
  const S* const x = static_cast<const S*>(p.x) + first_row * p.x_stride;
  const S* const w = static_cast<const S*>(p.w) + (kAlongInputs ? column * p.w_stride : column);

  Vector<T, kWidth> sums[kRows] = {};
  with_constant(p.log_quantize, [&]<bool kQuantizes>(std::bool_constant<kQuantizes>) {
    const int first = begin + (kAlongInputs ? lane * kWidth : 0);
    add_products<kAlongInputs, kQuantizes>(sums, p, x, w, rows, first, end);
  });
  admit_next_kernel();

  // Total i belongs to row i % kRows. Where the warp shares its totals, each lane stores one.
  constexpr int kTotals = kAlongInputs ? kRows : kRows * kWidth;
  T totals[kRows * kWidth];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const auto& s = sums[row];
    if (kAlongInputs) totals[row] = warp_sum(s[0] + s[1] + s[2] + s[3]);
#pragma unroll
    for (int i = 0; !kAlongInputs && i < kWidth; ++i) totals[i * kRows + row] = s[i];
  }
#pragma unroll 1
  for (int i = kAlongInputs ? lane : 0; i < kTotals; i += kAlongInputs ? kWarp : 1) {
    const int row = i % kRows, output = column + i / kRows;
    if (row >= rows) continue;
    epilogue.store(part * epilogue.part_stride + (first_row + row) * p.y_row_stride +
                       output * p.y_column_stride,
                   Vector<T, 1>{{totals[i] + epilogue.bias_of<T>(output)}});
  }
}

bool has_vectors(const Array& matrix, int axis) {
  return starts_aligned(matrix, kWidth) && matrix.strides[axis] == 1 &&
         matrix.shape[axis] % kWidth == 0 && matrix.strides[1 - axis] % kWidth == 0;
}

bool can_run(const Correlation& c) {
  // These keep the kernel's inputs, and its warps with their lanes' outputs, within 32 bits.
  constexpr Index kMaxInputs = 1 << 30, kMaxResults = 1 << 28;
  const bool is_linear = c.rank() == 0 && c.w.groups == 1;
  const bool has_one_type =
      c.x.dtype == c.w.dtype && (c.arithmetic == DType::f64) == (c.x.dtype == DType::f64);
  return is_linear && has_one_type && c.w.inputs() < kMaxInputs && c.y.size() < kMaxResults &&
         c.x.strides[1] == 1 &&
         (has_vectors(c.w, 0) || (has_vectors(c.w, 1) && has_vectors(c.x, 1)));
}

void correlate(Stream& stream, const Correlation& c, const Epilogue& epilogue) {
  assert(can_run(c));
  const bool along_inputs = !has_vectors(c.w, 0);
  const Index rows = c.x.shape[0], inputs = c.w.inputs(), outputs = c.w.outputs();
  const Index row_blocks = ceil_div(rows, kRows);
  const Index column_blocks = along_inputs ? outputs : ceil_div(outputs, kWarp * kWidth);
  const Index part_warps = row_blocks * column_blocks;

  const Index load_inputs = along_inputs ? kWarp * kWidth : 1;  // in one load of a warp
  const Index preferred_parts =
      lesser(tuned::kFewRowsWarpsPerMultiprocessor * stream.device.multiprocessors / part_warps,
             inputs / (load_inputs * tuned::kFewRowsMinLoads));
  const Index part_inputs =
      round_up(ceil_div(inputs, wanted_parts(preferred_parts, c, c.y)), load_inputs);
  const Index parts = ceil_div(inputs, part_inputs);
  report_choice(kFewRows.name, parts);

  const auto launch_warps = [&](const Array& y, const KernelEpilogue& kernel_epilogue) {
    const Rows p{.x = c.x.data,
                 .w = c.w.data,
                 .x_stride = c.x.strides[0],
                 .w_stride = c.w.strides[along_inputs ? 0 : 1],
                 .y_row_stride = y.strides[0],
                 .y_column_stride = y.strides[1],
                 .rows = to_int(rows),
                 .inputs = to_int(inputs),
                 .outputs = to_int(outputs),
                 .part_inputs = to_int(part_inputs),
                 .row_blocks = Divisor(row_blocks),
                 .column_blocks = Divisor(column_blocks),
                 .warps = to_int(part_warps * parts),
                 .log_quantize = c.log_quantize};
    const Grid grid = grid_of_threads(Index{p.warps} * kWarp, kThreads);
    with_storage(c.x.dtype, [&]<class S>(S) {
      along_inputs ? launch<few_rows_kernel<S, true>>(stream, grid, p, kernel_epilogue)
                   : launch<few_rows_kernel<S, false>>(stream, grid, p, kernel_epilogue);
    });
  };
  launch_split_k(stream, c.arithmetic, {.parts = parts}, c.y, epilogue, launch_warps);
}

bool applies(const Device& /*device*/, const Subproblem& sub) {
  if (sub.is_int8()) return false;
  const bool has_spatial_axes = sub.x.rank > 2;
  return sub.pass != Pass::backward_weight && !has_spatial_axes && all_correlations(sub, can_run);
}

Estimate estimate(const Device& /*device*/, const Subproblem& sub) {
  const Index rows = sub.x.shape[0];
  return rows <= tuned::kFewRows ? Estimate::faster_than_gemm : Estimate::slower_than_gemm;
}

void run(Stream& stream, const Subproblem& sub, const Epilogue& epilogue) {
  for_each_correlation(sub, Phases::any,
                       [&](const Correlation& c) { correlate(stream, c, epilogue); });
}

}  // namespace

const Algorithm kFewRows{.name = "few_rows", .applies = applies, .estimate = estimate, .run = run};

}  // namespace convops::cuda
