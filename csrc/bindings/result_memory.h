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

#include "bindings/fast_function.h"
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

// empty(shape, dtype, channels_last=False): like numpy.empty, but for a result.
inline pybind11::object empty(pybind11::handle /*self*/, Arguments arguments) {
  constexpr Py_ssize_t kMaxAxes = 64;
  constexpr Py_intptr_t kWorthAligning = 4096;
  const NumPy& numpy = NumPy::get();
  if (arguments.size() < 2 || arguments.size() > 3 || !PyTuple_Check(arguments[0]) ||
      PyTuple_GET_SIZE(arguments[0]) > kMaxAxes || !numpy.PyArrayDescr_Check_(arguments[1])) {
    throw pybind11::type_error("expected a shape of at most 64 axes, and a dtype");
  }
  PyObject *const lengths = arguments[0], *const dtype = arguments[1];
  const int rank = static_cast<int>(PyTuple_GET_SIZE(lengths));
  const bool channels_last = arguments.size() == 3 && arguments[2] == Py_True && rank > 2;
  Py_intptr_t shape[kMaxAxes], strides[kMaxAxes];
  Py_intptr_t bytes = pybind11::reinterpret_borrow<pybind11::dtype>(dtype).itemsize();
  for (int place = rank - 1; place >= 0; --place) {
    const int axis = !channels_last || place == 0 ? place : place == rank - 1 ? 1 : place + 1;
    shape[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(lengths, axis));
    strides[axis] = bytes;
    if (shape[axis] < 0 ||
        __builtin_mul_overflow(bytes, std::max<Py_intptr_t>(shape[axis], 1), &bytes)) {
      PyErr_Clear();
      PyErr_Format(PyExc_MemoryError, "cannot allocate an array of shape %R", lengths);
      throw pybind11::error_already_set();
    }
  }
  const auto new_array = [&] {
    PyObject* const array = numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, Py_NewRef(dtype), rank,
                                                        shape, strides, nullptr, 0, nullptr);
    if (array == nullptr) throw pybind11::error_already_set();
    return pybind11::reinterpret_steal<pybind11::object>(array);
  };
  if (bytes < kWorthAligning) return new_array();
  const UseResultBlocks scope;
  if (scope.failed()) throw pybind11::error_already_set();
  return new_array();
}

}  // namespace convops::bindings
