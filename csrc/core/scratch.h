// Working memory. Touching a fresh page costs ten times a warm one, so each thread keeps its
// blocks between calls, up to a fixed total.
#pragma once

#include <cstddef>
#include <new>

#include "core/array.h"

namespace convops {

constexpr std::size_t kCacheLine = 64, kHugePage = std::size_t{2} << 20;

struct ScratchBlock {
  void* data = nullptr;
  std::size_t bytes = 0;
};

// Both throw std::bad_alloc. A block from the first ends in std::free.
ScratchBlock allocate_block(std::size_t bytes);
ScratchBlock take_scratch(std::size_t bytes);
void return_scratch(ScratchBlock block) noexcept;

// Uninitialised memory for `count` elements, aligned to a cache line.
template <class T>
class Scratch {
 public:
  explicit Scratch(Index count) {
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(count, sizeof(T), &bytes)) throw std::bad_alloc();
    if (bytes > 0) block_ = take_scratch(bytes);
  }
  ~Scratch() {
    if (block_.data != nullptr) return_scratch(block_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return static_cast<T*>(block_.data); }
  T& operator[](Index i) const { return data()[i]; }

 private:
  ScratchBlock block_;
};

}  // namespace convops
