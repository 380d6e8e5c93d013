#include "cuda/ops/packed.h"

#include <cassert>

#include "cuda/conv/primitives.h"
#include "cuda/frame/activation.h"
#include "cuda/frame/launch.h"
#include "cuda/frame/power_of_two.h"
#include "cuda/frame/tuning.h"

namespace convops::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
constexpr int kOutputs = 4;  // of one warp, which share each load of x
constexpr int kRows = 4;     // of one warp, which share each decoded weight, unless x has only one

struct StridedMatrix {
  Floats values;
  Index rows, columns, row_stride, column_stride;

  explicit StridedMatrix(const Array& array)
      : values(array),
        rows(array.shape[0]),
        columns(array.shape[1]),
        row_stride(array.strides[0]),
        column_stride(array.strides[1]) {}

  CONVOPS_DEVICE Index offset(Index row, Index column) const {
    return row * row_stride + column * column_stride;
  }

  // Zero past the end of a row.
  template <class T>
  CONVOPS_DEVICE T get(Index row, Index column) const {
    return column < columns ? values.get<T>(offset(row, column)) : T(0);
  }
};

CONVOPS_DEVICE Index thread_number() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }

// Each warp writes one result. Magnitudes order as their bits do, with NaN above infinity.
__global__ void largest_kernel(StridedMatrix w, double* results) {
  long long most = 0;
  for (Index i = thread_number(); i < w.rows * w.columns; i += Index{gridDim.x} * blockDim.x) {
    const double value = w.get<double>(i / w.columns, i % w.columns);
    most = greater(most, __double_as_longlong(value) & INT64_MAX);
  }
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    most = greater(most, __shfl_xor_sync(kAllLanes, most, distance));
  }
  if (threadIdx.x % kWarp == 0) results[thread_number() / kWarp] = __longlong_as_double(most);
}

__global__ void pack_kernel(StridedMatrix w, const __grid_constant__ LogWeights packed,
                            double least) {
  const Index byte = thread_number(), row_bytes = packed.codes.shape[1];
  if (byte >= w.rows * row_bytes) return;
  const int per_byte = 8 / packed.bits;
  unsigned codes = 0;
  for (int i = 0; i < per_byte; ++i) {
    const double value = w.get<double>(byte / row_bytes, byte % row_bytes * per_byte + i);
    const double power = nearest_power_of_two(value);
    if (std::abs(power) >= least) codes |= packed.encode(__double_as_longlong(power)) << 4 * i;
  }
  static_cast<std::uint8_t*>(packed.codes.data)[byte] = static_cast<std::uint8_t>(codes);
}

// Takes a word's highest code. The arithmetic shift leaves its sign where a float has it, and moves
// its level to the bottom of the exponent field.
CONVOPS_DEVICE float decode_highest(std::uint32_t word, int bits) {
  const int kept = INT32_MIN | ((1 << (bits - 1)) - 1) << 23;
  return __uint_as_float(static_cast<int>(word) >> (9 - bits) & kept);
}

__global__ void unpack_kernel(const __grid_constant__ LogWeights packed, double scale, float* w) {
  const Index i = thread_number();
  if (i >= packed.codes.shape[0] * packed.columns) return;
  const Index row = i / packed.columns, bit = i % packed.columns * packed.bits;
  const std::uint32_t byte =
      static_cast<const std::uint8_t*>(packed.codes.data)[row * packed.codes.shape[1] + bit / 8];
  w[i] =
      static_cast<float>(decode_highest(byte << (32 - packed.bits - bit % 8), packed.bits) * scale);
}

// q(x), scaled to make up for how the codes are read, in rows that zeros pad to `padded`.
__global__ void prepare_kernel(StridedMatrix x, Index padded, double scale, float* prepared) {
  const Index i = thread_number();
  if (i >= x.rows * padded) return;
  prepared[i] =
      static_cast<float>(nearest_power_of_two(x.get<float>(i / padded, i % padded)) * scale);
}

struct PackedProduct {
  const std::uint8_t* codes;
  Index row_bytes;
  bool has_whole_words;  // rows of codes start and end at multiples of four bytes
  StridedMatrix y;
  Floats bias;
  Index bias_stride;
  KernelActivation activation;
  bool accumulate;

  CONVOPS_DEVICE std::uint32_t word(Index output, Index index) const {
    const std::uint8_t* first = codes + output * row_bytes + 4 * index;
    if (has_whole_words) return load_aligned<std::uint32_t>(first);
    std::uint32_t bytes = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (4 * index + i < row_bytes) bytes |= std::uint32_t{first[i]} << 8 * i;
    }
    return bytes;
  }
};

// A warp makes Rows by kOutputs results. Its lanes take a row's words of codes in turn.
template <int Bits, int Rows>
__global__ void multiply_kernel(const __grid_constant__ PackedProduct product,
                                const float* __restrict__ x) {
  constexpr int kPerWord = 32 / Bits;
  const StridedMatrix& y = product.y;
  const Index warp = thread_number() / kWarp, row_tiles = ceil_div(y.rows, Rows);
  const Index first_row = warp % row_tiles * Rows, first_output = warp / row_tiles * kOutputs;
  if (first_output >= y.columns) return;
  const int lane = threadIdx.x % kWarp;
  const Index words = ceil_div(product.row_bytes, 4);
  float sums[Rows][kOutputs] = {};
#pragma unroll 2
  for (Index word = lane; word < words; word += kWarp) {
    std::uint32_t codes[kOutputs];
#pragma unroll
    for (int o = 0; o < kOutputs; ++o) {
      codes[o] = product.word(lesser(first_output + o, y.columns - 1), word);
    }
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      const Index row = lesser(first_row + r, y.rows - 1);
      const auto values = load_vector<kPerWord>(x + (row * words + word) * kPerWord);
#pragma unroll
      for (int o = 0; o < kOutputs; ++o) {
#pragma unroll
        for (int i = 0; i < kPerWord; ++i) {
          sums[r][o] += decode_highest(codes[o] << (32 - Bits * (i + 1)), Bits) * values[i];
        }
      }
    }
  }
  Vector<float, 1> mine{};
#pragma unroll
  for (int i = 0; i < Rows * kOutputs; ++i) {
    const float total = warp_sum(sums[i / kOutputs][i % kOutputs]);
    if (lane == i) mine[0] = total;
  }
  const Index row = first_row + lane / kOutputs, output = first_output + lane % kOutputs;
  if (lane >= Rows * kOutputs || row >= y.rows || output >= y.columns) return;
  if (product.bias) mine[0] += product.bias.get<float>(output * product.bias_stride);
  activate(mine, product.activation);
  y.values.store(y.offset(row, output), mine, product.accumulate);
}

Grid thread_each(Index count) { return grid_of_threads(count, kThreads); }

template <int Bits>
void multiply_in_registers(Stream& stream, const Array& x, const LogWeights& packed, const Array& y,
                           const Epilogue& epilogue) {
  const Index rows = x.shape[0], row_bytes = packed.codes.shape[1];
  const Index padded = round_up(row_bytes, 4) * 8 / Bits;
  Scratch scratch(stream);
  float* const prepared = scratch.take<float>(rows * padded);
  launch<prepare_kernel>(stream, thread_each(rows * padded), StridedMatrix(x), padded,
                         std::ldexp(1.0, packed.field_exponent()), prepared);
  const auto* codes = static_cast<const std::uint8_t*>(packed.codes.data);
  const bool whole_words = (reinterpret_cast<std::uintptr_t>(codes) | row_bytes) % 4 == 0;
  const PackedProduct product{.codes = codes,
                              .row_bytes = row_bytes,
                              .has_whole_words = whole_words,
                              .y = StridedMatrix(y),
                              .bias = Floats(epilogue.bias),
                              .bias_stride = epilogue.bias.strides[0],
                              .activation = KernelActivation(epilogue.activation),
                              .accumulate = epilogue.accumulate};
  const Index threads = ceil_div(y.shape[1], kOutputs) * kWarp;
  if (rows == 1) {
    launch<multiply_kernel<Bits, 1>>(stream, thread_each(threads), product, prepared);
  } else {
    const Grid grid = thread_each(ceil_div(rows, kRows) * threads);
    launch<multiply_kernel<Bits, kRows>>(stream, grid, product, prepared);
  }
}

void multiply_by_blocks(Stream& stream, DType arithmetic, const Array& x, const LogWeights& packed,
                        const Array& y, Epilogue epilogue) {
  const Index columns = packed.columns, outputs = y.shape[1];
  const Index block =
      even_part(outputs, greater(tuned::kPackedMaxDecoded / greater(columns, 1), 1));
  Scratch scratch(stream);
  float* const decoded = scratch.take<float>(block * columns);
  // This quantizes x. It quantizes the weights again too, which changes nothing.
  const ConvProblem problem{.arithmetic = arithmetic, .direct = true, .log_quantize = true};
  const Array bias = epilogue.bias;
  for (Index first = 0; first < outputs; first += block) {
    const Index count = lesser(block, outputs - first);
    const Array w{.data = decoded,
                  .dtype = DType::f32,
                  .rank = 2,
                  .shape = {count, columns},
                  .strides = {columns, 1}};
    LogWeights part = packed;
    part.codes = packed.codes.slice(0, first, count);
    unpack_weights(stream, part, w);
    if (bias.data != nullptr) epilogue.bias = bias.slice(0, first, count);
    conv_forward(stream, problem, x, w, y.slice(1, first, count), epilogue);
  }
}

}  // namespace

void largest_magnitude(Stream& stream, const Array& w, const Array& largest) {
  assert(w.rank == 2 && largest.dtype == DType::f64);
  const Index blocks =
      lesser(w.size() / (kThreads * tuned::kLargestValuesPerThread) + 1, tuned::kLargestMaxBlocks);
  Scratch scratch(stream);
  double* const parts = scratch.take<double>(blocks * kWarps);
  launch<largest_kernel>(stream, {.blocks = blocks, .threads = kThreads}, StridedMatrix(w), parts);
  const Array row{.data = parts,
                  .dtype = DType::f64,
                  .rank = 2,
                  .shape = {1, blocks * kWarps},
                  .strides = {0, 1}};
  launch<largest_kernel>(stream, {.blocks = 1, .threads = kWarp}, StridedMatrix(row),
                         static_cast<double*>(largest.data));
}

void pack_weights(Stream& stream, const Array& w, const LogWeights& packed) {
  assert((packed.bits == 4 || packed.bits == 8) && w.shape[0] == packed.codes.shape[0]);
  launch<pack_kernel>(stream, thread_each(packed.codes.size()), StridedMatrix(w), packed,
                      std::ldexp(1.0, packed.min_exponent()));
}

void unpack_weights(Stream& stream, const LogWeights& packed, const Array& w) {
  assert(w.dtype == DType::f32 && w.size() == packed.codes.shape[0] * packed.columns);
  launch<unpack_kernel>(stream, thread_each(w.size()), packed,
                        std::ldexp(1.0, packed.field_exponent()), static_cast<float*>(w.data));
}

void packed_linear(Stream& stream, DType arithmetic, const Array& x, const LogWeights& packed,
                   const Array& y, const Epilogue& epilogue) {
  assert((packed.bits == 4 || packed.bits == 8) && x.shape[1] == packed.columns);
  assert(!epilogue.residual.data);
  if (y.size() == 0) return;
  if (arithmetic == DType::f64 || x.shape[0] > tuned::kPackedFewRows) {
    multiply_by_blocks(stream, arithmetic, x, packed, y, epilogue);
  } else if (packed.bits == 4) {
    multiply_in_registers<4>(stream, x, packed, y, epilogue);
  } else {
    multiply_in_registers<8>(stream, x, packed, y, epilogue);
  }
}

}  // namespace convops::cuda
