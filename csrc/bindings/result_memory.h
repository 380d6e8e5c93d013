// The memory of results: aligned to a cache line, and reused. The system clears each fresh page on
// its first touch, which takes longer than a light kernel needs to fill it, and malloc gives large
// blocks back to the system as soon as they are freed.
//
// NumPy's allocator hook (NEP 49) does the book-keeping, so a result owns its data like any array,
// and tracemalloc sees it. Everything here runs under the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/scratch.h"

namespace convops::bindings {

using NumPy = pybind11::detail::npy_api;

// Keeps the blocks of freed results. It makes room before it asks for more, so the blocks in use
// and those kept never take much more than those in use once did.
class ResultBlocks {
 public:
  void* take(std::size_t bytes) {
    if (bytes < kWorthKeeping) return allocate(bytes);
    for (int i = count_ - 1; i >= 0; --i) {  // the newest may still be in the cache
      if (const auto held = capacity(kept_[i]); held >= bytes && held - bytes <= bytes / 8) {
        return remove(i);
      }
    }
    release_oldest(bytes);
    return allocate(bytes);
  }

  void put(void* data) {
    const std::size_t bytes = capacity(data);
    if (bytes < kWorthKeeping || bytes > kMaxBytes) return std::free(header(data).start);
    while (count_ == kMaxBlocks || bytes_ + bytes > kMaxBytes) release_oldest(1);
    kept_[count_++] = data;
    bytes_ += bytes;
  }

  static std::size_t capacity(void* data) { return header(data).capacity; }

 private:
  static constexpr int kMaxBlocks = 64;
  static constexpr std::size_t kWorthKeeping = 128 << 10, kMaxBytes = 128 << 20;

  struct Header {
    void* start;
    std::size_t capacity;
  };
  static Header& header(void* data) { return static_cast<Header*>(data)[-1]; }

  static void* allocate(std::size_t bytes) {
    const auto align = [](char* p, std::size_t to) {
      return p + -reinterpret_cast<std::uintptr_t>(p) % to;
    };
    auto* start = static_cast<char*>(std::malloc(bytes + sizeof(Header) + kCacheLine));
    if (start == nullptr) return nullptr;
    char* data = align(start + sizeof(Header), kCacheLine);
#if defined(MADV_HUGEPAGE)
    constexpr std::size_t kPage = 64 << 10, kWorthHugePages = 4 << 20;
    if (bytes >= kWorthHugePages) madvise(align(data, kPage), bytes - kPage, MADV_HUGEPAGE);
#endif
    header(data) = {start, bytes};
    return data;
  }

  void* remove(int i) {
    void* data = kept_[i];
    std::copy(kept_ + i + 1, kept_ + count_--, kept_ + i);
    bytes_ -= capacity(data);
    return data;
  }

  void release_oldest(std::size_t bytes) {
    const std::size_t goal = bytes_ - std::min(bytes, bytes_);
    while (bytes_ > goal) std::free(header(remove(0)).start);
  }

  void* kept_[kMaxBlocks] = {};
  int count_ = 0;
  std::size_t bytes_ = 0;
};

// PyDataMem_Handler of numpy/ndarraytypes.h. Like pybind11, we build without NumPy's headers.
struct NumPyAllocator {
  static inline ResultBlocks blocks;

  char name[127] = "pyconvops";
  std::uint8_t version = 1;
  void* context = nullptr;
  void* (*malloc)(void*, std::size_t) = [](void*, std::size_t bytes) { return blocks.take(bytes); };
  void* (*calloc)(void*, std::size_t, std::size_t) = [](void*, std::size_t n, std::size_t size) {
    void* data = blocks.take(n * size);
    return data == nullptr ? nullptr : std::memset(data, 0, n * size);
  };
  void* (*realloc)(void*, void*, std::size_t) = [](void*, void* old, std::size_t bytes) {
    void* data = blocks.take(bytes);
    if (data != nullptr && old != nullptr) {
      std::memcpy(data, old, std::min(bytes, ResultBlocks::capacity(old)));
      blocks.put(old);
    }
    return data;
  };
  void (*free)(void*, void*, std::size_t) = [](void*, void* data, std::size_t) {
    if (data != nullptr) blocks.put(data);
  };
};

// While it lives, the arrays that this thread makes get their memory from ResultBlocks.
class UseResultBlocks {
 public:
  // Call this once, before any other use.
  static void initialise() {
    constexpr int kSetHandler = 304;  // PyDataMem_SetHandler's place in NumPy's C API
    static NumPyAllocator allocator;
    const auto multiarray = pybind11::detail::import_numpy_core_submodule("multiarray");
    void** api = pybind11::capsule(multiarray.attr("_ARRAY_API")).get_pointer<void*>();
    set_handler = reinterpret_cast<decltype(set_handler)>(api[kSetHandler]);
    handler = pybind11::capsule(&allocator, "mem_handler").release().ptr();
  }

  UseResultBlocks() : previous_(set_handler(handler)) {}
  ~UseResultBlocks() {
    if (previous_ == nullptr) return;
    const pybind11::error_scope keep_error;
    Py_XDECREF(set_handler(previous_));
    Py_DECREF(previous_);
  }
  UseResultBlocks(const UseResultBlocks&) = delete;
  UseResultBlocks& operator=(const UseResultBlocks&) = delete;

  bool failed() const { return previous_ == nullptr; }

 private:
  static inline PyObject* (*set_handler)(PyObject*) = nullptr;
  static inline PyObject* handler = nullptr;
  PyObject* previous_;
};

// An uninitialised dense array of `bytes` bytes, or null with Python's error set.
inline PyObject* new_result(PyObject* dtype, int rank, const Py_intptr_t* shape,
                            const Py_intptr_t* strides, Py_intptr_t bytes) {
  constexpr Py_intptr_t kWorthAligning = 4096;
  const auto new_array = [&] {
    const NumPy& numpy = NumPy::get();
    return numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, Py_NewRef(dtype), rank, shape, strides,
                                       nullptr, 0, nullptr);
  };
  if (bytes < kWorthAligning) return new_array();
  const UseResultBlocks scope;
  return scope.failed() ? nullptr : new_array();
}

}  // namespace convops::bindings
