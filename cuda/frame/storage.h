// Values of the arithmetic type T, read from and written to any of the four float types.
#pragma once

#include <cassert>
#include <numeric>
#include <type_traits>

#include "core/array.h"
#include "cuda/frame/hardware.h"

namespace convops::cuda {

// The type in which values that are stored, or summed, as S are computed with.
template <class S>
using Arithmetic = std::conditional_t<std::is_same_v<S, double>, double, float>;

template <class S>
constexpr DType dtype_of_storage() {
  if constexpr (std::is_same_v<S, float>) {
    return DType::f32;
  } else if constexpr (std::is_same_v<S, double>) {
    return DType::f64;
  } else if constexpr (std::is_same_v<S, Half>) {
    return DType::f16;
  } else {
    static_assert(std::is_same_v<S, BFloat16>);
    return DType::bf16;
  }
}

template <class S>
constexpr DType kDTypeOf = dtype_of_storage<S>();

inline bool is_float(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f64 || dtype == DType::f16 || dtype == DType::bf16;
}

// Calls `body` with a value of the type that stores `dtype`, which is a float type. On the host.
template <class Body>
void with_storage(DType dtype, const Body& body) {
  assert(is_float(dtype));
  if (dtype == DType::f32) return body(float{});
  if (dtype == DType::f64) return body(double{});
  if (dtype == DType::f16) return body(Half{});
  return body(BFloat16{});
}

// The same with the unsigned integer of that size, for kernels that only move or compare bits.
template <class Body>
void with_word(DType dtype, const Body& body) {
  const Index bytes = item_size(dtype);
  if (bytes == 1) return body(std::uint8_t{});
  if (bytes == 2) return body(std::uint16_t{});
  if (bytes == 4) return body(std::uint32_t{});
  return body(std::uint64_t{});
}

template <class To, class From>
CONVOPS_DEVICE To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(widen(value));
  } else if constexpr (std::is_class_v<To>) {
    To narrowed;
    narrow(static_cast<float>(value), narrowed);
    return narrowed;
  } else {
    return static_cast<To>(value);
  }
}

// The W of most Vectors, which makes 16 bytes of float32.
constexpr int kVectorLength = 4;

// W neighbours, which move in one access of up to 16 bytes.
template <class T, int W>
struct alignas(std::gcd(sizeof(T) * W, 16)) Vector {
  T values[W];
  CONVOPS_HOST_DEVICE T& operator[](int i) { return values[i]; }
  CONVOPS_HOST_DEVICE const T& operator[](int i) const { return values[i]; }

  CONVOPS_DEVICE void operator+=(const Vector& other) {
#pragma unroll
    for (int i = 0; i < W; ++i) values[i] += other[i];
  }
};

template <class To, class From, int W>
CONVOPS_DEVICE Vector<To, W> convert(const Vector<From, W>& vector) {
  Vector<To, W> converted;
#pragma unroll
  for (int i = 0; i < W; ++i) converted[i] = convert<To>(vector[i]);
  return converted;
}

// A `stride` below may be this, to say that the W elements are adjacent and aligned as a Vector.
constexpr Index kContiguous = INT64_MIN;

template <int W, class S>
CONVOPS_DEVICE Vector<S, W> load_vector(const S* first, Index stride = kContiguous) {
  if (stride == kContiguous || W == 1) return load_aligned<Vector<S, W>>(first);
  Vector<S, W> vector;
#pragma unroll
  for (int i = 0; i < W; ++i) vector[i] = first[i * stride];
  return vector;
}

template <int W, class S>
CONVOPS_DEVICE void store_vector(S* first, const Vector<S, W>& vector, Index stride = kContiguous) {
  if (stride == kContiguous || W == 1) return store_aligned(first, vector);
#pragma unroll
  for (int i = 0; i < W; ++i) first[i * stride] = vector[i];
}

// Floats whose type is known only at run time. Every thread takes the same branch, so a kernel that
// is bound by memory loses little, and is compiled once in place of four or sixteen times.
struct Floats {
  void* data = nullptr;
  DType dtype = DType::f32;

  Floats() = default;
  explicit Floats(const Array& array) : data(array.data), dtype(array.dtype) {}

  CONVOPS_HOST_DEVICE explicit operator bool() const { return data != nullptr; }

  template <class T, int W>
  CONVOPS_DEVICE Vector<T, W> load(Index offset, Index stride = kContiguous) const {
    if (dtype == DType::f32) return convert<T>(load_vector<W>(as<float>() + offset, stride));
    if (dtype == DType::f16) return convert<T>(load_vector<W>(as<Half>() + offset, stride));
    if (dtype == DType::bf16) return convert<T>(load_vector<W>(as<BFloat16>() + offset, stride));
    return convert<T>(load_vector<W>(as<double>() + offset, stride));
  }

  template <class T, int W>
  CONVOPS_DEVICE void store(Index offset, Vector<T, W> values, bool accumulate = false,
                            Index stride = kContiguous) const {
    if (dtype == DType::f32) return put(as<float>() + offset, values, accumulate, stride);
    if (dtype == DType::f16) return put(as<Half>() + offset, values, accumulate, stride);
    if (dtype == DType::bf16) return put(as<BFloat16>() + offset, values, accumulate, stride);
    // Accumulating into float64 must not round what is there to T.
    put(as<double>() + offset, convert<double>(values), accumulate, stride);
  }

  template <class T>
  CONVOPS_DEVICE T get(Index offset) const {
    return load<T, 1>(offset)[0];
  }

  template <class T>
  CONVOPS_DEVICE void set(Index offset, T value, bool accumulate = false) const {
    store(offset, Vector<T, 1>{{value}}, accumulate);
  }

  template <class S>
  CONVOPS_HOST_DEVICE S* as() const {
    return static_cast<S*>(data);
  }

 private:
  template <class S, class T, int W>
  static CONVOPS_DEVICE void put(S* first, Vector<T, W> values, bool accumulate, Index stride) {
    if (accumulate) values += convert<T>(load_vector<W>(first, stride));
    store_vector(first, convert<S>(values), stride);
  }
};

}  // namespace convops::cuda
