// Values of the arithmetic type T, read from and written to any of the four float types.
#pragma once

#include <numeric>
#include <type_traits>

#include "core/array.h"
#include "hardware.h"

namespace convops::cuda {

template <class S>
using Arithmetic = std::conditional_t<sizeof(S) == 8, double, float>;

// Calls `body` with a value of the type that stores `dtype`, which is a float type. On the host.
template <class Body>
void with_storage(DType dtype, const Body& body) {
  if (dtype == DType::f32) return body(float{});
  if (dtype == DType::f64) return body(double{});
  if (dtype == DType::f16) return body(Half{});
  return body(BFloat16{});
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

// W neighbours, which move in one access of up to 16 bytes.
template <class T, int W>
struct alignas(std::gcd(sizeof(T) * W, 16)) Pack {
  T values[W];
  CONVOPS_HOST_DEVICE T& operator[](int i) { return values[i]; }
  CONVOPS_HOST_DEVICE const T& operator[](int i) const { return values[i]; }

  CONVOPS_DEVICE void operator+=(const Pack& other) {
#pragma unroll
    for (int i = 0; i < W; ++i) values[i] += other[i];
  }
};

template <class To, class From, int W>
CONVOPS_DEVICE Pack<To, W> convert(const Pack<From, W>& pack) {
  Pack<To, W> converted;
#pragma unroll
  for (int i = 0; i < W; ++i) converted[i] = convert<To>(pack[i]);
  return converted;
}

// As the `stride` of what follows: the W elements are adjacent, and aligned as a Pack.
constexpr Index kPacked = INT64_MIN;

template <int W, class S>
CONVOPS_DEVICE Pack<S, W> load_pack(const S* first, Index stride = kPacked) {
  if (stride == kPacked || W == 1) return load_aligned<Pack<S, W>>(first);
  Pack<S, W> pack;
#pragma unroll
  for (int i = 0; i < W; ++i) pack[i] = first[i * stride];
  return pack;
}

template <int W, class S>
CONVOPS_DEVICE void store_pack(S* first, const Pack<S, W>& pack, Index stride = kPacked) {
  if (stride == kPacked || W == 1) return store_aligned(first, pack);
#pragma unroll
  for (int i = 0; i < W; ++i) first[i * stride] = pack[i];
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
  CONVOPS_DEVICE Pack<T, W> load(Index offset, Index stride = kPacked) const {
    if (dtype == DType::f32) return convert<T>(load_pack<W>(as<float>() + offset, stride));
    if (dtype == DType::f16) return convert<T>(load_pack<W>(as<Half>() + offset, stride));
    if (dtype == DType::bf16) return convert<T>(load_pack<W>(as<BFloat16>() + offset, stride));
    return convert<T>(load_pack<W>(as<double>() + offset, stride));
  }

  template <class T, int W>
  CONVOPS_DEVICE void store(Index offset, Pack<T, W> values, bool accumulate = false,
                            Index stride = kPacked) const {
    if (dtype == DType::f32) return put(as<float>() + offset, values, accumulate, stride);
    if (dtype == DType::f16) return put(as<Half>() + offset, values, accumulate, stride);
    if (dtype == DType::bf16) return put(as<BFloat16>() + offset, values, accumulate, stride);
    // A wider total keeps its own precision.
    put(as<double>() + offset, convert<double>(values), accumulate, stride);
  }

  template <class T>
  CONVOPS_DEVICE T get(Index offset) const {
    return load<T, 1>(offset)[0];
  }

  template <class T>
  CONVOPS_DEVICE void set(Index offset, T value, bool accumulate = false) const {
    store(offset, Pack<T, 1>{{value}}, accumulate);
  }

  template <class S>
  CONVOPS_HOST_DEVICE S* as() const {
    return static_cast<S*>(data);
  }

 private:
  template <class S, class T, int W>
  static CONVOPS_DEVICE void put(S* first, Pack<T, W> values, bool accumulate, Index stride) {
    if (accumulate) values += convert<T>(load_pack<W>(first, stride));
    store_pack(first, convert<S>(values), stride);
  }
};

}  // namespace convops::cuda
