// The end of a weight gradient whose parts are channels-last. sum_parts would scatter its writes to
// the C-order result; here they change order in shared memory.
#include "cuda/conv/kernels.h"
#include "cuda/conv/sink.h"
#include "cuda/frame/divisor.h"

namespace convops::cuda {
namespace {

constexpr int kChannels = 32, kMostTaps = 128;

struct Filters {
  Divisor channel_blocks;
  int channels, taps, parts;
  Index spacing;
};

// A block takes every tap of some input channels of one filter.
template <class T>
__global__ void sum_filters_kernel(const __grid_constant__ Filters f, const T* parts,
                                   const __grid_constant__ Sink sink) {
  T* const tile = shared_memory<T>();
  int filter = static_cast<int>(blockIdx.x);
  const int first = f.channel_blocks.take(filter) * kChannels, lane = threadIdx.x % kChannels;
  const int channels = static_cast<int>(lesser(kChannels, f.channels - first));
  const Index origin = Index{filter} * f.channels * f.taps;
  await_previous_kernel();
  for (int tap = threadIdx.x / kChannels; lane < channels && tap < f.taps;
       tap += blockDim.x / kChannels) {
    const T* const source = parts + origin + Index{tap} * f.channels + first + lane;
    T sum = 0;
#pragma unroll 8
    for (int part = 0; part < f.parts; ++part) sum += source[part * f.spacing];
    tile[lane * f.taps + tap] = sum;
  }
  __syncthreads();
  for (int i = static_cast<int>(threadIdx.x); i < channels * f.taps; i += blockDim.x) {
    sink.out.set(origin + Index{first} * f.taps + i, tile[i], sink.accumulate);
  }
}

}  // namespace

bool sum_filters_applies(const Array& gw) {
  // With fewer weights, there are many parts of each, and the writes hardly count.
  constexpr Index kManyWeights = 1 << 16;
  const Array dense = dense_like(gw, gw.dtype, false);
  for (int axis = 0; axis < gw.rank; ++axis) {
    if (gw.shape[axis] > 1 && gw.strides[axis] != dense.strides[axis]) return false;
  }
  return gw.size() >= kManyWeights && gw.shape[1] >= kChannels / 2 && dense.strides[1] > 1 &&
         dense.strides[1] <= kMostTaps;
}

void sum_filters(Stream& stream, const Array& first, Index count, Index spacing, const Array& gw,
                 const Epilogue& epilogue) {
  const Index channels = gw.shape[1], taps = gw.size() / (gw.shape[0] * channels);
  const Filters f{Divisor(ceil_div(channels, kChannels)), static_cast<int>(channels),
                  static_cast<int>(taps), static_cast<int>(count), spacing};
  const int threads = static_cast<int>(kChannels * even_part(taps, count > 4 ? 16 : 4));
  with_arithmetic(first.dtype, [&]<class T>(T) {
    const int bytes = static_cast<int>(kChannels * taps * sizeof(T));
    const Grid grid{gw.shape[0] * f.channel_blocks.value, threads, bytes, true};
    launch<sum_filters_kernel<T>>(stream, grid, f, static_cast<const T*>(first.data),
                                  Sink(gw, epilogue));
  });
}

}  // namespace convops::cuda
