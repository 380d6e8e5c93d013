#pragma once

#include <cassert>
#include <stdexcept>
#include <type_traits>

#include "core/integers.h"
#include "cuda/frame/hardware.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

// Grids are flat, because the other two axes of a CUDA grid end at 65,535.
struct Grid {
  Index blocks = 1;
  int threads = 256;
  int shared_bytes = 0;
  // From sm_90 on, the kernel may then start before the previous one ends (a programmatic dependent
  // launch). It must call await_previous_kernel before it touches global memory.
  bool starts_early = false;
};

// A grid with at least `count` threads.
inline Grid grid_of_threads(Index count, int block_threads) {
  return {.blocks = ceil_div(count, block_threads), .threads = block_threads};
}

// Queues `kernel`, unless the grid is empty.
template <auto kernel, class... Arguments>
void launch(Stream& stream, Grid grid, const Arguments&... arguments) {
  const Device& device = stream.device;
  assert(grid.blocks >= 0);
  assert(grid.threads > 0 && grid.threads % kWarp == 0);  // Shuffles name all lanes.
  assert(grid.shared_bytes >= 0 && grid.shared_bytes <= device.shared_bytes);
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) throw std::length_error("the problem is too large for one grid");
  const LaunchConfig config{.device = device.ordinal,
                            .stream = stream.handle,
                            .blocks = static_cast<unsigned>(grid.blocks),
                            .threads = static_cast<unsigned>(grid.threads),
                            .shared_bytes = grid.shared_bytes,
                            .max_shared_bytes = device.shared_bytes,
                            .starts_early = grid.starts_early && device.architecture >= 90};
  launch_kernel<kernel>(config, arguments...);
}

// For a count or a position that a kernel holds in 32 bits.
inline int to_int(Index value) {
  assert(value >= INT32_MIN && value <= INT32_MAX);
  return static_cast<int>(value);
}

// Calls `body` with `flag` as a type, so that it is compiled once for each value.
template <class Body>
CONVOPS_DEVICE void with_constant(bool flag, const Body& body) {
  flag ? body(std::true_type{}) : body(std::false_type{});
}

// Gives each lane the sum over the lanes that are a multiple of `spacing`, a power of two, from it.
template <class T>
CONVOPS_DEVICE T warp_sum(T value, int spacing = 1) {
  for (int distance = kWarp / 2; distance >= spacing; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

}  // namespace convops::cuda
