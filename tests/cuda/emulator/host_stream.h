#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include "core/integers.h"
#include "cuda/frame/stream.h"
#include "runtime.h"

namespace convops::test {

// A stream on an emulated device, which it makes current. Its scratch starts as NaN, and a write
// past the end of a block aborts the test.
class HostStream final : public cuda::Stream {
 public:
  explicit HostStream(int ordinal = emulator::kHopper)
      : Stream(cuda::describe_device(ordinal), nullptr), current_(ordinal) {}

  void* allocate(Index bytes) override {
    const Index fenced = round_up(bytes + kFence, kFence);
    void* const block = std::memset(std::aligned_alloc(kFence, fenced), 0xFF, fenced);
    sizes_[block] = bytes;
    peak_bytes = std::max(peak_bytes, bytes_ += bytes);
    return block;
  }

  void release(void* memory) noexcept override {
    const Index bytes = sizes_.extract(memory).mapped();
    const auto* const fence = static_cast<unsigned char*>(memory) + bytes;
    if (std::count(fence, fence + kFence, 0xFF) != kFence) std::abort();
    bytes_ -= bytes;
    std::free(memory);
  }

  Index peak_bytes = 0;

 private:
  static constexpr Index kFence = 256;
  cuda::CurrentDevice current_;
  std::map<void*, Index> sizes_;
  Index bytes_ = 0;
};

}  // namespace convops::test
