#include "cuda/elementwise/elementwise.h"

#include <bit>

#include "cuda/frame/activation.h"
#include "cuda/frame/walk.h"

namespace convops::cuda {
namespace {

// The bias, as an array of the shape of `out`.
Array broadcast_bias(const Array& bias, const Array& out) {
  Array spread{bias.data, bias.dtype, out.rank};
  std::copy_n(out.shape, out.rank, spread.shape);
  spread.strides[1] = bias.strides[0];
  return spread;
}

template <class T>
struct Finish {
  Activation activation;
  bool accumulate;

  template <int W>
  CONVOPS_DEVICE void operator()(const Run<W> (&runs)[4]) const {
    const auto& [out, x, bias, residual] = runs;
    finish(x ? x.template load<T>() : Pack<T, W>{}, out, bias, residual);
  }

  template <int W>
  CONVOPS_DEVICE void finish(Pack<T, W> values, const Run<W>& out, const Run<W>& bias,
                             const Run<W>& residual) const {
    if (bias) values += bias.template load<T>();
    if (residual) values += residual.template load<T>();
    activate(values, activation);
    out.store(values, accumulate);
  }
};

template <class T>
struct ScaleByDerivative {
  Activation activation;

  template <int W>
  CONVOPS_DEVICE void operator()(const Run<W> (&runs)[3]) const {
    const auto& [out, gy, y] = runs;
    Pack<T, W> gradient = gy.template load<T>();
    const Pack<T, W> output = y.template load<T>();
#pragma unroll
    for (int i = 0; i < W; ++i) gradient[i] *= derivative(output[i], activation);
    out.store(gradient);
  }
};

constexpr int kSumThreads = 256;

// Adds the values of the threads that are a multiple of `width` apart, in the first `width`.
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

// A block takes `width` runs, and deals the parts out to the threads of each.
template <class T, int W>
__global__ void sum_parts_kernel(const __grid_constant__ WalkedArrays<4> walked, int count,
                                 Index spacing, int width,
                                 const __grid_constant__ Finish<T> epilogue) {
  const int thread = threadIdx.x, slices = kSumThreads / width;
  const int element = (static_cast<int>(blockIdx.x) * width + thread % width) * W;
  const bool inside = element < walked.walk.size;
  const auto offsets = walked.walk.offsets(inside ? element : 0);
  const T* const first = walked.arrays[0].as<T>() + offsets[0];
  Pack<T, W> total{};
  await_previous_kernel();
#pragma unroll 8
  for (int part = thread / width; part < count; part += slices) {
    total += load_pack<W>(first + part * spacing);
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

template <class T>
void sum_channels(Stream& stream, const Array& gy, const Array& gb, bool accumulate) {
  constexpr Index kValuesPerThread = 32, kMaxTotals = 1 << 20;
  const Index channels = gy.shape[1];
  const auto plan = [&](const Array& plane) {
    const Walk<1> pixels({plane});
    const bool across =
        pixels.size < kWarp || std::abs(gy.strides[1]) < std::abs(pixels.axes[0].strides[0]);
    const int width = across ? std::bit_ceil<unsigned>(lesser(channels, 2 * kWarp)) : 1;
    const Index parts = std::clamp(pixels.size / (kSumThreads / width * kValuesPerThread), Index{1},
                                   ceil_div(kMaxTotals, channels));
    const int part_size = round_up(ceil_div(pixels.size, parts), 4);
    return ChannelSums{pixels, Floats(plane), gy.strides[1], channels, ceil_div(channels, width),
                       width,  part_size};
  };
  const auto for_each_plan = [&](const auto& body) {
    for_each_walkable(std::array{gy.slice(1, 0, 1)}, [&](const auto& plane) {
      const ChannelSums sums = plan(plane[0]);
      body(sums, plane[0], ceil_div(sums.pixels.size, sums.part_size));
    });
  };

  Index all_parts = 0;
  for_each_plan([&](const ChannelSums&, const Array&, Index parts) { all_parts += parts; });
  Scratch scratch(stream);
  T* const totals = scratch.take<T>(all_parts * channels);
  T* next = totals;
  for_each_plan([&](const ChannelSums& sums, const Array& plane, Index parts) {
    const Grid grid{sums.channel_blocks * parts, kSumThreads, kSumThreads * sizeof(T)};
    if (sums.width == 1 && sums.pixels.packs(0, plane, 4) && gy.strides[1] % 4 == 0) {
      launch<sum_channels_kernel<T, 4>>(stream, grid, sums, next);
    } else {
      launch<sum_channels_kernel<T, 1>>(stream, grid, sums, next);
    }
    next += parts * channels;
  });
  const Array first{totals, kArithmeticType<T>, 1, {channels}, {1}};
  sum_parts(stream, first, all_parts, channels, gb, {{}, {}, {}, accumulate});
}

}  // namespace

void apply_epilogue(Stream& stream, DType arithmetic, const Array& x, const Array& out,
                    const Epilogue& epilogue) {
  const std::array arrays{out, x, broadcast_bias(epilogue.bias, out), epilogue.residual};
  with_arithmetic(arithmetic, [&]<class T>(T) {
    for_each_run<4>(stream, arrays, Finish<T>{epilogue.activation, epilogue.accumulate});
  });
}

void activation_backward(Stream& stream, DType arithmetic, Activation activation, const Array& gy,
                         const Array& y, const Array& out) {
  with_arithmetic(arithmetic, [&]<class T>(T) {
    for_each_run<3>(stream, {out, gy, y}, ScaleByDerivative<T>{activation});
  });
}

void bias_backward(Stream& stream, DType arithmetic, const Array& gy, const Array& gb,
                   bool accumulate) {
  if (gb.size() == 0) return;
  with_arithmetic(arithmetic, [&]<class T>(T) { sum_channels<T>(stream, gy, gb, accumulate); });
}

void sum_parts(Stream& stream, const Array& first, Index count, Index spacing, const Array& out,
               const Epilogue& epilogue) {
  const std::array whole{first, out, broadcast_bias(epilogue.bias, out), epilogue.residual};
  for_each_walkable(whole, [&](const std::array<Array, 4>& arrays) {
    const WalkedArrays<4> walked(arrays);
    // Few sums of many parts need more threads than one each.
    constexpr Index kEnoughThreads = 1 << 17, kPartsPerThread = 8;
    const Index size = walked.walk.size;
    const Index slices = lesser(kEnoughThreads / size, count / kPartsPerThread);
    const int width = kSumThreads / std::bit_floor<unsigned>(std::clamp<Index>(slices, 1, 128));
    with_arithmetic(first.dtype, [&]<class T>(T) {
      const Finish<T> finish{epilogue.activation, epilogue.accumulate};
      const int parts = static_cast<int>(count);
      if (size >= kEnoughThreads && walked.strides[0] == kPacked && spacing % kRunWidth == 0) {
        const Grid grid{ceil_div(size / kRunWidth, width), kSumThreads, 0, true};
        launch<sum_parts_kernel<T, kRunWidth>>(stream, grid, walked, parts, spacing, width, finish);
      } else {
        const Grid grid{ceil_div(size, width), kSumThreads, kSumThreads * sizeof(T), true};
        launch<sum_parts_kernel<T, 1>>(stream, grid, walked, parts, spacing, width, finish);
      }
    });
  });
}

}  // namespace convops::cuda
