#include "cuda/conv/gemm/transposing_sum.h"

#include <cassert>

#include "cuda/conv/epilogue.h"
#include "cuda/frame/divisor.h"
#include "cuda/frame/launch.h"
#include "cuda/frame/tuning.h"

namespace convops::cuda {
namespace {

constexpr int kChannels = kWarp;  // of a block
constexpr int kMaxTaps = 128;     // so that a block's sums fit in the shared memory of any GPU

struct Filters {
  Divisor channel_blocks;
  int channels, taps, parts;
  Index spacing;
};

// A block takes every tap of some input channels of one filter.
template <class T>
__global__ void transposing_sum_kernel(const __grid_constant__ Filters f, const T* parts,
                                       const __grid_constant__ KernelEpilogue epilogue) {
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
    epilogue.result.set(origin + Index{first} * f.taps + i, tile[i], epilogue.accumulate);
  }
}

Index count_taps(const Array& gw) { return gw.size() / (gw.shape[0] * gw.shape[1]); }

bool is_in_c_order(const Array& gw) {
  return have_same_strides(gw, dense_like(gw, gw.dtype, /*channels_last=*/false));
}

}  // namespace

bool should_use_transposing_sum(const Array& gw) {
  const Index taps = count_taps(gw);
  const bool fills_half_a_warp = gw.shape[1] >= kChannels / 2;
  return is_in_c_order(gw) && taps > 1 && taps <= kMaxTaps && fills_half_a_warp &&
         gw.size() >= tuned::kTransposingSumMinWeights;
}

void transposing_sum(Stream& stream, const Array& first, Index count, Index spacing,
                     const Array& gw, const Epilogue& epilogue) {
  const Index channels = gw.shape[1], taps = count_taps(gw);
  assert(is_in_c_order(gw) && taps <= kMaxTaps);
  assert(have_same_strides(first, dense_like(gw, first.dtype, /*channels_last=*/true)));
  assert(only_accumulates(epilogue));
  const Filters f{.channel_blocks = Divisor(ceil_div(channels, kChannels)),
                  .channels = to_int(channels),
                  .taps = to_int(taps),
                  .parts = to_int(count),
                  .spacing = spacing};
  const Index max_warps = count > tuned::kTransposingSumFewParts ? tuned::kTransposingSumManyWarps
                                                                 : tuned::kTransposingSumFewWarps;
  with_arithmetic(first.dtype, [&]<class T>(T) {
    const Grid grid{.blocks = gw.shape[0] * f.channel_blocks.value,
                    .threads = to_int(kChannels * even_part(taps, max_warps)),
                    .shared_bytes = to_int(kChannels * taps * Index{sizeof(T)}),
                    .starts_early = true};
    launch<transposing_sum_kernel<T>>(stream, grid, f, static_cast<const T*>(first.data),
                                      KernelEpilogue(gw, epilogue));
  });
}

}  // namespace convops::cuda
