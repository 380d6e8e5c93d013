// A strided view of memory that someone else owns, on the host or on a device.
#pragma once

#include <cstdint>

namespace convops {

using Index = std::int64_t;

constexpr int kMaxSpatial = 6;
constexpr int kMaxRank = kMaxSpatial + 2;

// Arithmetic is f32, f64, or in an eight-bit layer i32. The other types are only stored.
enum class DType : int { f32, f64, f16, bf16, i8, i16, i32, i64, u8, u16, u32, u64 };

static constexpr Index item_size(DType dtype) {
  constexpr Index kSizes[] = {4, 8, 2, 2, 1, 2, 4, 8, 1, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

static constexpr bool is_floating(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f64 || dtype == DType::f16 || dtype == DType::bf16;
}

template <class T>
constexpr DType kArithmeticType = sizeof(T) == 4 ? DType::f32 : DType::f64;

// Elements are aligned and in native byte order. Strides count elements, and may be zero or
// negative. The stride of an axis of length 1 means nothing.
struct Array {
  void* data = nullptr;  // null for an optional operand that is absent
  DType dtype = DType::f32;
  int rank = 0;
  Index shape[kMaxRank] = {};
  Index strides[kMaxRank] = {};

  Index size() const {
    Index count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }

  void* at(Index offset) const { return static_cast<char*>(data) + offset * item_size(dtype); }

  // `count` entries of `axis`, `step` apart, from `begin` on.
  Array slice(int axis, Index begin, Index count, Index step = 1) const {
    Array part = *this;
    part.data = at(begin * strides[axis]);
    part.shape[axis] = count;
    part.strides[axis] *= step;
    return part;
  }

  Array swap_axes(int a, int b) const {
    Array swapped = *this;
    swapped.shape[a] = shape[b];
    swapped.shape[b] = shape[a];
    swapped.strides[a] = strides[b];
    swapped.strides[b] = strides[a];
    return swapped;
  }
};

// For two arrays of one shape: whether they lie alike in memory.
static constexpr bool have_same_strides(const Array& a, const Array& b) {
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

// The least that any system protects at a time.
constexpr Index kSmallestPage = 4096;

// The addresses from an array's lowest byte to the one after its highest.
struct AddressRange {
  std::uintptr_t begin = 0, end = 0;

  // A stride counts units of `stride_bytes`.
  template <class Integer>
  static AddressRange of(const void* data, Index item_bytes, int rank, const Integer* shape,
                         const Integer* strides, Index stride_bytes) {
    const auto first = reinterpret_cast<std::uintptr_t>(data);
    AddressRange range{first, first + item_bytes};
    for (int axis = 0; axis < rank; ++axis) {
      if (shape[axis] == 0) return {};
      const auto reach =
          static_cast<std::uintptr_t>(shape[axis] - 1) * strides[axis] * stride_bytes;
      (strides[axis] < 0 ? range.begin : range.end) += reach;
    }
    return data == nullptr ? AddressRange{} : range;
  }

  bool meets(const AddressRange& other) const { return begin < other.end && other.begin < end; }
};

// An absent or empty array overlaps nothing.
static inline bool may_overlap(const Array& a, const Array& b) {
  const auto range_of = [](const Array& array) {
    const Index item = item_size(array.dtype);
    return AddressRange::of(array.data, item, array.rank, array.shape, array.strides, item);
  };
  return range_of(a).meets(range_of(b));
}

// Calls `body` with a value of the C++ type that does the arithmetic.
template <class Body>
decltype(auto) with_arithmetic(DType arithmetic, Body&& body) {
  return arithmetic == DType::f64 ? body(double{}) : body(float{});
}

}  // namespace convops
