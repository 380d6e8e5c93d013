// What the drivers know of a GPU. Plain C++: it needs no nvcc.
#pragma once

#include <algorithm>

namespace convops::cuda {

struct Device {
  int ordinal = 0;
  // Of the code that runs there, which may be older than the GPU: 90 is sm_90.
  int architecture = 0;
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that one block may ask for
  int multiprocessor_threads = 0, multiprocessor_shared_bytes = 0;
  int reserved_shared_bytes = 0;  // that the system takes for each block

  // How many blocks of this size one multiprocessor has room for, registers apart.
  int resident_blocks(int threads, int bytes) const {
    return std::min(multiprocessor_threads / threads,
                    multiprocessor_shared_bytes / std::max(1, bytes + reserved_shared_bytes));
  }
};

// This and CurrentDevice throw std::runtime_error on a CUDA error, as a launch does.
const Device& describe_device(int ordinal);

// Makes a device this thread's current one, for as long as it lives.
class CurrentDevice {
 public:
  explicit CurrentDevice(int ordinal);
  ~CurrentDevice();
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  int ordinal_, previous_ = 0;
};

}  // namespace convops::cuda
