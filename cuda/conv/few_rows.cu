// A linear layer with few rows is bound by reading its weights. Each warp streams a piece of them
// once, in wide loads along whichever axis is contiguous.
#include <algorithm>

#include "cuda/conv/kernels.h"
#include "cuda/conv/sink.h"
#include "cuda/frame/divisor.h"
#include "cuda/frame/power_of_two.h"

namespace convops::cuda {
namespace {

constexpr int kThreads = 128, kRows = 4, kWidth = 4;

struct Rows {
  const void *x, *w;
  Index x_stride, w_stride, y_row_stride, y_column_stride;
  int rows, inputs, outputs, part_inputs;
  Divisor row_blocks, column_blocks;  // a warp's digits. The part follows
  int warps;
  bool log_quantize;
};

// With kAlongInputs a warp has one output, and its lanes share the inputs. Otherwise each lane has
// kWidth outputs.
template <class S, bool kAlongInputs>
__global__ void __launch_bounds__(kThreads, sizeof(S) == 8 ? 3 : 5)
    few_rows_kernel(const __grid_constant__ Rows p, const __grid_constant__ Sink sink) {
  using T = Arithmetic<S>;
  constexpr int kInputs = kAlongInputs ? kWidth : 1;
  const int lane = threadIdx.x % kWarp;
  int part = static_cast<int>((blockIdx.x * Index{kThreads} + threadIdx.x) / kWarp);
  if (part >= p.warps) return;
  const int first_row = p.row_blocks.take(part) * kRows, block = p.column_blocks.take(part);
  const int column = kAlongInputs ? block : (block * kWarp + lane) * kWidth;
  if (column >= p.outputs) return;
  const int rows = p.rows - first_row, begin = part * p.part_inputs;
  const int end = static_cast<int>(lesser(begin + p.part_inputs, p.inputs));
  const S* const x = static_cast<const S*>(p.x) + first_row * p.x_stride;
  const S* const w = static_cast<const S*>(p.w) + (kAlongInputs ? column * p.w_stride : column);

  Pack<T, kWidth> sums[kRows] = {};
  with_constant(p.log_quantize, [&](auto quantizes) {
    const auto read = [&]<int W>(const Pack<S, W>& stored) {
      Pack<T, W> values = convert<T>(stored);
#pragma unroll
      for (int i = 0; quantizes && i < W; ++i) values[i] = nearest_power_of_two(values[i]);
      return values;
    };
    constexpr int kStep = kAlongInputs ? kWarp * kWidth : 1;
#pragma unroll 4
    for (int k = begin + (kAlongInputs ? lane * kWidth : 0); k < end; k += kStep) {
      const auto weights = read(load_pack<kWidth>(w + (kAlongInputs ? k : k * p.w_stride)));
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (quantizes && row >= rows) break;
        const auto data = read(load_pack<kInputs>(x + (row < rows ? row : 0) * p.x_stride + k));
#pragma unroll
        for (int i = 0; i < kWidth; ++i) sums[row][i] += data[i % kInputs] * weights[i];
      }
    }
  });
  admit_next_kernel();

  T totals[kRows * kWidth];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const auto& s = sums[row];
    if (kAlongInputs) totals[row] = warp_sum(s[0] + s[1] + s[2] + s[3]);
#pragma unroll
    for (int i = 0; !kAlongInputs && i < kWidth; ++i) totals[i * kRows + row] = s[i];
  }
#pragma unroll 1
  for (int i = kAlongInputs ? lane : 0; i < (kAlongInputs ? kRows : kRows * kWidth);
       i += kAlongInputs ? kWarp : 1) {
    const int row = i % kRows, output = column + i / kRows;
    if (row >= rows) continue;
    sink.store(
        part * sink.part_stride + (first_row + row) * p.y_row_stride + output * p.y_column_stride,
        Pack<T, 1>{{totals[i] + sink.bias_of<T>(output)}});
  }
}

bool has_packs(const Array& matrix, int axis) {
  return reinterpret_cast<std::uintptr_t>(matrix.data) % (kWidth * item_size(matrix.dtype)) == 0 &&
         matrix.strides[axis] == 1 && matrix.shape[axis] % kWidth == 0 &&
         matrix.strides[1 - axis] % kWidth == 0;
}

}  // namespace

bool few_rows_applies(const Correlation& c) {
  return c.rank() == 0 && c.w.groups == 1 && c.x.dtype == c.w.dtype &&
         (c.arithmetic == DType::f64) == (c.x.dtype == DType::f64) && c.w.inputs() < 1 << 30 &&
         c.y.size() < 1 << 28 && c.x.strides[1] == 1 &&
         (has_packs(c.w, 0) || (has_packs(c.w, 1) && has_packs(c.x, 1)));
}

void few_rows(Stream& stream, const Correlation& c, const Epilogue& epilogue) {
  constexpr Index kWarpsPerMultiprocessor = 32, kFewestSteps = 16;
  const bool along_inputs = !has_packs(c.w, 0);
  const auto narrow = [](Index value) { return static_cast<int>(value); };
  Rows p{c.x.data,
         c.w.data,
         c.x.strides[0],
         c.w.strides[along_inputs ? 0 : 1],
         0,
         0,
         narrow(c.x.shape[0]),
         narrow(c.w.inputs()),
         narrow(c.w.outputs())};
  p.log_quantize = c.log_quantize;
  p.row_blocks = Divisor(ceil_div(p.rows, kRows));
  p.column_blocks = Divisor(along_inputs ? p.outputs : ceil_div(p.outputs, kWarp * kWidth));
  const Index pieces = Index{p.row_blocks.value} * p.column_blocks.value;
  const Index step = along_inputs ? kWarp * kWidth : 1;
  Index wanted = lesser(kWarpsPerMultiprocessor * stream.device.multiprocessors / pieces,
                        p.inputs / (step * kFewestSteps));
  if (tuning().parts > 0) wanted = tuning().parts;
  p.part_inputs =
      narrow(round_up(ceil_div(p.inputs, std::clamp<Index>(wanted, 1, most_parts(c, c.y))), step));
  const Index parts = ceil_div(p.inputs, p.part_inputs);
  p.warps = narrow(pieces * parts);
  report_choice("few_rows", parts);
  write_in_parts(stream, c.arithmetic, {parts}, c.y, epilogue,
                 [&](const Array& y, const Sink& sink) {
                   p.y_row_stride = y.strides[0];
                   p.y_column_stride = y.strides[1];
                   const Grid grid{ceil_div(p.warps, kThreads / kWarp), kThreads};
                   with_storage(c.x.dtype, [&]<class S>(S) {
                     along_inputs ? launch<few_rows_kernel<S, true>>(stream, grid, p, sink)
                                  : launch<few_rows_kernel<S, false>>(stream, grid, p, sink);
                   });
                 });
}

}  // namespace convops::cuda
