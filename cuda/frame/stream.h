// Where a driver queues its work, and where its scratch comes from. Plain C++: it needs no nvcc.
#pragma once

#include "core/array.h"
#include "cuda/frame/device.h"

namespace convops::cuda {

class Stream {
 public:
  Stream(const Device& device, void* handle) : device(device), handle(handle) {}
  virtual ~Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Device memory, aligned to 256 bytes. It is given back in stream order: work that was queued
  // before `release` may still use it.
  virtual void* allocate(Index bytes) = 0;
  virtual void release(void* memory) noexcept = 0;

  const Device& device;
  void* const handle;  // a cudaStream_t
};

// A dense array of the shape of `like`, in C order or channels-last, which has no memory yet.
Array dense_like(const Array& like, DType dtype, bool channels_last);

// Uninitialised device memory, for the work that is queued while this object lives.
class Scratch {
 public:
  explicit Scratch(Stream& stream) : stream_(stream) {}
  ~Scratch() {
    while (count_ > 0) stream_.release(blocks_[--count_]);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T>
  T* take(Index count) {
    return static_cast<T*>(take_bytes(count * Index{sizeof(T)}));
  }

  Array array(const Array& like, DType dtype, bool channels_last = false);

 private:
  void* take_bytes(Index bytes);

  static constexpr int kMaxBlocks = 8;
  Stream& stream_;
  void* blocks_[kMaxBlocks] = {};
  int count_ = 0;
};

}  // namespace convops::cuda
