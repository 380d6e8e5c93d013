#pragma once

#include <stdexcept>
#include <type_traits>

#include "core/integers.h"
#include "hardware.h"

namespace convops::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

// Grids are flat: the other two axes of a CUDA grid end at 65,535.
struct Grid {
  Index blocks = 1;
  int threads = 256;
  int shared_bytes = 0;
  bool early = false;  // it may start before the previous kernel ends: see await_previous_kernel
};

// Queues `kernel`. An empty grid is nothing to do.
template <auto kernel, class... Arguments>
void launch(Stream& stream, Grid grid, const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) throw std::length_error("the problem is too large for one grid");
  launch_kernel<kernel>(stream, dim3(static_cast<unsigned>(grid.blocks)), dim3(grid.threads),
                        grid.shared_bytes, grid.early, arguments...);
}

// Calls `body` with `flag` as a type.
template <class Body>
CONVOPS_DEVICE void with_constant(bool flag, const Body& body) {
  flag ? body(std::true_type{}) : body(std::false_type{});
}

// The sum over the lanes that are a multiple of `spacing` apart, a power of two, in each of them.
template <class T>
CONVOPS_DEVICE T warp_sum(T value, int spacing = 1) {
  for (int distance = kWarp / 2; distance >= spacing; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

}  // namespace convops::cuda
