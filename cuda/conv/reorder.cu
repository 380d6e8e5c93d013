#include "cuda/conv/reorder.h"

#include "cuda/frame/divisor.h"
#include "cuda/frame/launch.h"
#include "cuda/frame/storage.h"

namespace convops::cuda {
namespace {

constexpr int kThreads = 256, kRun = 8, kRuns = 4, kPixels = kThreads;

struct Planes {
  Divisor channel_blocks, pixel_blocks;
  int channels, pixels;
  Index sample_stride, channel_stride;
};

// A thread reads 32 channels of one pixel. They change threads in shared memory, so that four lanes
// write each pixel's 64 bytes at once.
__global__ void __launch_bounds__(kThreads, 4)
    reorder_kernel(const __grid_constant__ Planes p, const std::uint16_t* source,
                   std::uint16_t* target) {
  using Run = Pack<std::uint32_t, kRun / 2>;
  Run* const tile = shared_memory<Run>();
  const auto place = [](unsigned pixel, unsigned run) {
    return pixel * kRuns + (run ^ pixel / 2 % kRuns);
  };
  int sample = static_cast<int>(blockIdx.x);
  const int first_channel = p.channel_blocks.take(sample) * kRuns * kRun;
  const int first_pixel = p.pixel_blocks.take(sample) * kPixels;
  const int pixels = p.pixels - first_pixel, runs = (p.channels - first_channel) / kRun;
  const int thread = static_cast<int>(threadIdx.x);
  await_previous_kernel();
  admit_next_kernel();

  Spaced<std::uint16_t> channels{
      source + sample * p.sample_stride + first_channel * p.channel_stride + first_pixel + thread,
      2 * p.channel_stride};
  std::uint32_t values[kRuns * kRun];
#pragma unroll
  for (int i = 0; i < kRuns * kRun; ++i)
    values[i] = channels.load<std::uint32_t>(thread < pixels && i / kRun < runs);
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    Run pairs;
#pragma unroll
    for (int i = 0; i < kRun / 2; ++i)
      pairs[i] = values[run * kRun + 2 * i] + (values[run * kRun + 2 * i + 1] << 16);
    store_aligned(tile + place(thread, run), pairs);
  }
  __syncthreads();
  target += (Index{sample} * p.pixels + first_pixel) * p.channels + first_channel;
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    const int pixel = (thread + i * kThreads) / kRuns, run = thread % kRuns;
    if (pixel >= pixels || run >= runs) continue;
    store_aligned(target + Index{pixel} * p.channels + run * kRun,
                  load_aligned<Run>(tile + place(pixel, run)));
  }
}

}  // namespace

bool can_reorder(const Array& data, Index groups) {
  Index pixels = 1;
  for (int axis = data.rank - 1; axis >= 2; --axis) {
    if (data.shape[axis] > 1 && data.strides[axis] != pixels) return false;
    pixels *= data.shape[axis];
  }
  return item_size(data.dtype) == 2 && pixels > 1 && data.shape[1] / groups % kRun == 0;
}

Array reordered(Stream& stream, Scratch& scratch, const Array& data) {
  const Array copy = scratch.array(data, data.dtype, true);
  const Index channels = data.shape[1], pixels = data.size() / (data.shape[0] * channels);
  const Planes p{Divisor(ceil_div(channels, kRuns * kRun)),
                 Divisor(ceil_div(pixels, kPixels)),
                 static_cast<int>(channels),
                 static_cast<int>(pixels),
                 data.strides[0],
                 data.strides[1]};
  const Index blocks = data.shape[0] * p.channel_blocks.value * p.pixel_blocks.value;
  launch<reorder_kernel>(stream, {blocks, kThreads, kPixels * kRuns * 16, true}, p,
                         static_cast<const std::uint16_t*>(data.data),
                         static_cast<std::uint16_t*>(copy.data));
  return copy;
}

}  // namespace convops::cuda
