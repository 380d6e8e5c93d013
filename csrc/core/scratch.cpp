#include "core/scratch.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace convops {
namespace {

#if defined(__SANITIZE_ADDRESS__)
constexpr bool kKeepBlocks = false;  // so that every request has its own red zones
#else
constexpr bool kKeepBlocks = true;
#endif

// A thread's idle blocks, smallest first.
class Shelf {
 public:
  Shelf() = default;
  Shelf(const Shelf&) = delete;
  Shelf& operator=(const Shelf&) = delete;
  ~Shelf() {
    while (count_ > 0) std::free(remove(count_ - 1).data);
  }

  ScratchBlock take(std::size_t bytes) {
    const int fit = first_of_at_least(bytes);
    // A small request must not take the block that a large one is about to need.
    if (fit < count_ && blocks_[fit].bytes / 4 <= std::max(bytes, kSmall)) return remove(fit);
    // The new block supersedes one of nearly its size.
    if (fit > 0 && blocks_[fit - 1].bytes >= bytes / 4) std::free(remove(fit - 1).data);
    return allocate_block(bytes);
  }

  void put(ScratchBlock block) noexcept {
    if (!kKeepBlocks || block.bytes > kMaxBytes) return std::free(block.data);
    if (count_ == kMaxBlocks) std::free(remove(0).data);
    while (bytes_ + block.bytes > kMaxBytes) std::free(remove(count_ - 1).data);
    int place = count_;
    for (; place > 0 && blocks_[place - 1].bytes >= block.bytes; --place)
      blocks_[place] = blocks_[place - 1];
    blocks_[place] = block;
    ++count_;
    bytes_ += block.bytes;
  }

 private:
  static constexpr int kMaxBlocks = 48;
  static constexpr std::size_t kMaxBytes = std::size_t{64} << 20, kSmall = 4096;

  int first_of_at_least(std::size_t bytes) const {
    const auto too_small = [&](const ScratchBlock& block) { return block.bytes < bytes; };
    return static_cast<int>(std::partition_point(blocks_, blocks_ + count_, too_small) - blocks_);
  }

  ScratchBlock remove(int i) {
    const ScratchBlock block = blocks_[i];
    std::copy(blocks_ + i + 1, blocks_ + count_, blocks_ + i);
    --count_;
    bytes_ -= block.bytes;
    return block;
  }

  ScratchBlock blocks_[kMaxBlocks];
  int count_ = 0;
  std::size_t bytes_ = 0;
};

thread_local Shelf shelf;

}  // namespace

ScratchBlock allocate_block(std::size_t bytes) {
  if (bytes > PTRDIFF_MAX / 2) throw std::bad_alloc();
  // Huge pages spare the TLB when a large panel is streamed. The tail stays in small ones, since a
  // huge page would hold up to 2 MiB that nobody asked for.
  const bool huge = kKeepBlocks && bytes >= kHugePage;
  const std::size_t alignment = huge ? kHugePage : kCacheLine;
  if (kKeepBlocks) bytes = (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
  void* data = nullptr;
  if (posix_memalign(&data, alignment, bytes) != 0) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return {data, bytes};
}

ScratchBlock take_scratch(std::size_t bytes) { return shelf.take(bytes); }

void return_scratch(ScratchBlock block) noexcept { shelf.put(block); }

}  // namespace convops
