#include "cuda/elementwise/elementwise.h"

#include <bit>
#include <cassert>

#include "cuda/frame/activation.h"
#include "cuda/frame/tuning.h"
#include "cuda/frame/walk.h"

namespace convops::cuda {
namespace {

// The bias, as an array of the shape of `out`.
Array broadcast_bias(const Array& bias, const Array& out) {
  assert(!bias.data || (out.rank >= 2 && bias.shape[0] == out.shape[1]));
  Array spread{.data = bias.data, .dtype = bias.dtype, .rank = out.rank};
  std::copy_n(out.shape, out.rank, spread.shape);
  spread.strides[1] = bias.strides[0];
  return spread;
}

template <class T>
struct ApplyEpilogue {
  KernelActivation activation;
  bool accumulate;

  template <int W>
  CONVOPS_DEVICE void operator()(const Run<W> (&runs)[4]) const {
    const auto& [out, x, bias, residual] = runs;
    finish(x ? x.template load<T>() : Vector<T, W>{}, out, bias, residual);
  }

  template <int W>
  CONVOPS_DEVICE void finish(Vector<T, W> values, const Run<W>& out, const Run<W>& bias,
                             const Run<W>& residual) const {
    if (bias) values += bias.template load<T>();
    if (residual) values += residual.template load<T>();
    activate(values, activation);
    out.store(values, accumulate);
  }
};

template <class T>
struct ScaleByDerivative {
  KernelActivation activation;

  template <int W>
  CONVOPS_DEVICE void operator()(const Run<W> (&runs)[3]) const {
    const auto& [out, gy, y] = runs;
    Vector<T, W> gradient = gy.template load<T>();
    const Vector<T, W> output = y.template load<T>();
#pragma unroll
    for (int i = 0; i < W; ++i) gradient[i] *= derivative(output[i], activation);
    out.store(gradient);
  }
};

constexpr int kSumThreads = 256;

// Seen as rows of `width` threads, the block adds up each column. The first row gets the sums.
template <class T>
CONVOPS_DEVICE T sum_columns(T value, int width) {
  if (width == kSumThreads) return value;
  T* const values = shared_memory<T>();
  const int thread = threadIdx.x, step = width < kWarp ? kWarp : width;
  values[thread] = value = warp_sum(value, width);
  __syncthreads();
  for (int other = thread + step; thread < width && other < kSumThreads; other += step) {
    value += values[other];
  }
  return value;
}

// A block takes `width` runs of W sums. The threads of one run take its parts in turn.
template <class T, int W>
__global__ void sum_parts_kernel(const __grid_constant__ WalkedArrays<4> walked, int count,
                                 Index spacing, int width,
                                 const __grid_constant__ ApplyEpilogue<T> epilogue) {
  const int thread = threadIdx.x, slices = kSumThreads / width;
  const int element = (static_cast<int>(blockIdx.x) * width + thread % width) * W;
  const bool inside = element < walked.walk.size;
  const auto offsets = walked.walk.offsets(inside ? element : 0);
  const T* const first = walked.arrays[0].as<T>() + offsets[0];
  Vector<T, W> total{};
  await_previous_kernel();
#pragma unroll 8
  for (int part = thread / width; part < count; part += slices) {
    total += load_vector<W>(first + part * spacing);
  }
  if constexpr (W == 1) total[0] = sum_columns(total[0], width);
  if (!inside || thread >= width) return;
  const auto run = [&](int i) { return Run<W>{walked.arrays[i], offsets[i], walked.strides[i]}; };
  epilogue.finish(total, run(1), run(2), run(3));
}

struct ChannelSums {
  Walk<1> pixels;
  Floats gy;
  Index channel_stride, channels;
  Index channel_blocks;
  int width;  // channels in a block
  int part_size;
};

// Sums one part of the pixels, for `width` channels. With W above 1 that is one channel.
template <class T, int W>
__global__ void sum_channels_kernel(const __grid_constant__ ChannelSums sums, T* totals) {
  const int thread = threadIdx.x, part = blockIdx.x / sums.channel_blocks;
  const Index channel = blockIdx.x % sums.channel_blocks * sums.width + thread % sums.width;
  const int begin = part * sums.part_size, step = kSumThreads / sums.width * W;
  const int end = channel < sums.channels ? lesser(sums.pixels.size, begin + sums.part_size) : 0;
  T total = 0;
  for (int pixel = begin + thread / sums.width * W; pixel < end; pixel += step) {
    const auto values =
        sums.gy.load<T, W>(channel * sums.channel_stride + sums.pixels.offsets(pixel)[0]);
#pragma unroll
    for (int i = 0; i < W; ++i) total += values[i];
  }
  total = sum_columns(total, sums.width);
  if (thread < sums.width && channel < sums.channels)
    totals[part * sums.channels + channel] = total;
}

// `plane` is the first channel of some of gy's pixels.
ChannelSums split_channel_sums(const Array& gy, const Array& plane) {
  const Index channels = gy.shape[1];
  const Walk<1> pixels({plane});
  const bool lanes_take_channels =
      pixels.size < kWarp || std::abs(gy.strides[1]) < std::abs(pixels.axes[0].strides[0]);
  const int width = lanes_take_channels
                        ? std::bit_ceil<unsigned>(lesser(channels, tuned::kBiasBlockChannels))
                        : 1;
  const Index parts = std::clamp(pixels.size / (kSumThreads / width * tuned::kBiasValuesPerThread),
                                 Index{1}, ceil_div(tuned::kBiasMaxPartialSums, channels));
  return {.pixels = pixels,
          .gy = Floats(plane),
          .channel_stride = gy.strides[1],
          .channels = channels,
          .channel_blocks = ceil_div(channels, width),
          .width = width,
          .part_size = to_int(round_up(ceil_div(pixels.size, parts), kVectorLength))};
}

template <class T>
void sum_channels(Stream& stream, const Array& gy, const Array& gb, bool accumulate) {
  const Index channels = gy.shape[1];
  const auto for_each_launch = [&](const auto& body) {
    for_each_walkable(std::array{gy.slice(1, 0, 1)}, [&](const auto& plane) {
      const ChannelSums sums = split_channel_sums(gy, plane[0]);
      body(sums, plane[0], ceil_div(sums.pixels.size, sums.part_size));
    });
  };

  Index all_parts = 0;
  for_each_launch([&](const ChannelSums&, const Array&, Index parts) { all_parts += parts; });
  Scratch scratch(stream);
  T* const totals = scratch.take<T>(all_parts * channels);
  T* next = totals;
  for_each_launch([&](const ChannelSums& sums, const Array& plane, Index parts) {
    const Grid grid{.blocks = sums.channel_blocks * parts,
                    .threads = kSumThreads,
                    .shared_bytes = kSumThreads * sizeof(T)};
    if (sums.width == 1 && sums.pixels.has_vectors(0, plane, kVectorLength) &&
        gy.strides[1] % kVectorLength == 0) {
      launch<sum_channels_kernel<T, kVectorLength>>(stream, grid, sums, next);
    } else {
      launch<sum_channels_kernel<T, 1>>(stream, grid, sums, next);
    }
    next += parts * channels;
  });
  const Array first{
      .data = totals, .dtype = kArithmeticType<T>, .rank = 1, .shape = {channels}, .strides = {1}};
  sum_parts(stream, first, all_parts, channels, gb, {.accumulate = accumulate});
}

}  // namespace

void apply_epilogue(Stream& stream, DType arithmetic, const Array& x, const Array& out,
                    const Epilogue& epilogue) {
  const std::array arrays{out, x, broadcast_bias(epilogue.bias, out), epilogue.residual};
  with_arithmetic(arithmetic, [&]<class T>(T) {
    for_each_run<4>(stream, arrays,
                    ApplyEpilogue<T>{KernelActivation(epilogue.activation), epilogue.accumulate});
  });
}

void activation_backward(Stream& stream, DType arithmetic, Activation activation, const Array& gy,
                         const Array& y, const Array& out) {
  with_arithmetic(arithmetic, [&]<class T>(T) {
    for_each_run<3>(stream, {out, gy, y}, ScaleByDerivative<T>{KernelActivation(activation)});
  });
}

void bias_backward(Stream& stream, DType arithmetic, const Array& gy, const Array& gb,
                   bool accumulate) {
  assert(gb.rank == 1 && gb.shape[0] == gy.shape[1]);
  if (gb.size() == 0) return;
  with_arithmetic(arithmetic, [&]<class T>(T) { sum_channels<T>(stream, gy, gb, accumulate); });
}

void sum_parts(Stream& stream, const Array& first, Index count, Index spacing, const Array& out,
               const Epilogue& epilogue) {
  assert(first.dtype == DType::f32 || first.dtype == DType::f64);
  assert(have_same_shape(first, out) && count >= 0 && spacing >= first.size());
  const std::array whole{first, out, broadcast_bias(epilogue.bias, out), epilogue.residual};
  for_each_walkable(whole, [&](const std::array<Array, 4>& arrays) {
    const WalkedArrays<4> walked(arrays);
    const Index size = walked.walk.size;
    const Index threads_per_sum =
        std::clamp<Index>(lesser(tuned::kSumPartsThreads / size, count / tuned::kSumPartsPerThread),
                          1, tuned::kSumPartsMaxThreadsPerSum);
    const int width = kSumThreads / std::bit_floor<unsigned>(threads_per_sum);
    const bool takes_vectors = size >= tuned::kSumPartsThreads &&
                               walked.strides[0] == kContiguous && spacing % kVectorLength == 0;
    assert(!takes_vectors || width == kSumThreads);  // Threads cannot share a vector of sums.
    with_arithmetic(first.dtype, [&]<class T>(T) {
      const ApplyEpilogue<T> finish{KernelActivation(epilogue.activation), epilogue.accumulate};
      const Grid grid{.blocks = ceil_div(takes_vectors ? size / kVectorLength : size, width),
                      .threads = kSumThreads,
                      .shared_bytes = takes_vectors ? 0 : to_int(kSumThreads * sizeof(T)),
                      .starts_early = true};
      const int parts = to_int(count);
      if (takes_vectors) {
        launch<sum_parts_kernel<T, kVectorLength>>(stream, grid, walked, parts, spacing, width,
                                                   finish);
      } else {
        launch<sum_parts_kernel<T, 1>>(stream, grid, walked, parts, spacing, width, finish);
      }
    });
  });
}

}  // namespace convops::cuda
