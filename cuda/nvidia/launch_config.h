#pragma once

namespace convops::cuda {

// All that the hardware, or its emulator, is told about one launch.
struct LaunchConfig {
  int device;    // its ordinal. It is the current one
  void* stream;  // a cudaStream_t
  unsigned blocks, threads;
  int shared_bytes, max_shared_bytes;  // that a block gets, and the device's limit on that
  bool starts_early;                   // see Grid::starts_early
};

}  // namespace convops::cuda
