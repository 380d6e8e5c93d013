#include "cuda/conv/reorder.h"

#include <algorithm>
#include <cassert>

#include "cuda/conv/regions.h"
#include "cuda/conv/tensor_cores.h"
#include "cuda/frame/divisor.h"
#include "cuda/frame/launch.h"
#include "cuda/frame/storage.h"

namespace convops::cuda {
namespace {

constexpr int kThreads = 256, kRun = kTensorRun, kRuns = 4, kPixels = kThreads;

struct Planes {
  Divisor channel_blocks, pixel_blocks;
  int channels, pixels;
  Index sample_stride, channel_stride;
};

// A thread reads 32 channels of one pixel. They are transposed in shared memory, so that four lanes
// write each pixel's 64 bytes at once.
__global__ void __launch_bounds__(kThreads, 4)
    reorder_kernel(const __grid_constant__ Planes p, const std::uint16_t* source,
                   std::uint16_t* target) {
  using Run = Vector<std::uint32_t, kRun / 2>;
  Run* const tile = shared_memory<Run>();
  // Swizzled, so that neither the writes nor the reads have bank conflicts.
  const auto slot = [](unsigned pixel, unsigned run) {
    return pixel * kRuns + (run ^ pixel / 2 % kRuns);
  };
  int sample = static_cast<int>(blockIdx.x);
  const int first_channel = p.channel_blocks.take(sample) * kRuns * kRun;
  const int first_pixel = p.pixel_blocks.take(sample) * kPixels;
  const int pixels = p.pixels - first_pixel, runs = (p.channels - first_channel) / kRun;
  const int thread = static_cast<int>(threadIdx.x);
  await_previous_kernel();
  admit_next_kernel();

  StridedCursor<std::uint16_t> channels{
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
    store_aligned(tile + slot(thread, run), pairs);
  }
  __syncthreads();
  target += (Index{sample} * p.pixels + first_pixel) * p.channels + first_channel;
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    const int pixel = (thread + i * kThreads) / kRuns, run = thread % kRuns;
    if (pixel >= pixels || run >= runs) continue;
    store_aligned(target + Index{pixel} * p.channels + run * kRun,
                  load_aligned<Run>(tile + slot(pixel, run)));
  }
}

// Half of the scratch must hold a sample, because a weight gradient may reorder both x and gy.
bool has_room_for_a_sample(const Array& data) {
  return 2 * sample_bytes(data) <= tuning().scratch_bytes;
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

bool should_reorder(const Device& device, const ConvProblem& problem, const WindowedOperand& read) {
  const Array& data = read.data;
  if (problem.padding_mode != PaddingMode::zeros || !can_reorder(data, problem.groups) ||
      !uses_tensor_cores(device, problem.arithmetic, problem.log_quantize, data, read.other) ||
      !has_room_for_a_sample(data)) {
    return false;
  }
  if (tuning().reorders) return *tuning().reorders;
  if (read.outputs < tuned::kReorderMinOutputs) return false;
  const double pixels = count_elements(read.y.slice(1, 0, 1));
  const double taps = count_elements(read.w.slice(0, 0, 1).slice(1, 0, 1));
  const Index tiles = ceil_div(read.outputs, tuned::kTypicalTileOutputs);
  const double gathers = pixels * taps * static_cast<double>(data.shape[1] * tiles);
  return gathers >=
         std::max(tuned::kReorderMinReads * count_elements(data), tuned::kReorderMinGathers);
}

bool should_reorder_gy_too(const Array& gy, Index groups) {
  // With aligned planes, C-order gy is already copied in vectors, along its pixels.
  const bool has_aligned_planes = gy.strides[1] % kRun == 0;
  return !has_aligned_planes && can_reorder(gy, groups) && has_room_for_a_sample(gy);
}

Array reordered(Stream& stream, Scratch& scratch, const Array& data) {
  assert(can_reorder(data, /*groups=*/1));
  const Array copy = scratch.array(data, data.dtype, /*channels_last=*/true);
  const Index channels = data.shape[1], pixels = data.size() / (data.shape[0] * channels);
  const Planes p{.channel_blocks = Divisor(ceil_div(channels, kRuns * kRun)),
                 .pixel_blocks = Divisor(ceil_div(pixels, kPixels)),
                 .channels = to_int(channels),
                 .pixels = to_int(pixels),
                 .sample_stride = data.strides[0],
                 .channel_stride = data.strides[1]};
  const Grid grid{.blocks = data.shape[0] * p.channel_blocks.value * p.pixel_blocks.value,
                  .threads = kThreads,
                  .shared_bytes = kPixels * kRuns * kRun * sizeof(std::uint16_t),
                  .starts_early = true};
  launch<reorder_kernel>(stream, grid, p, static_cast<const std::uint16_t*>(data.data),
                         static_cast<std::uint16_t*>(copy.data));
  return copy;
}

}  // namespace convops::cuda
