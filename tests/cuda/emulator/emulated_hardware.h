// The twin of cuda/nvidia/hardware.h, with as much of CUDA C++ as the kernels use, for a host
// compiler. It is stricter than a GPU: see emulator.h.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/array.h"
#include "emulator.h"
#include "runtime.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#define __global__
#define __device__
#define __host__
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define CONVOPS_DEVICE inline
#define CONVOPS_HOST_DEVICE inline
#define CONVOPS_ARCHITECTURE 80

using emulator::blockDim;
using emulator::blockIdx;
using emulator::dim3;
using emulator::gridDim;
using emulator::threadIdx;

#define __syncthreads() emulator::block_barrier(__FILE__, __LINE__)
#define meet_other_roles() emulator::block_barrier(__FILE__, __LINE__)
#define __syncwarp() emulator::warp_barrier(__FILE__, __LINE__)

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  emulator::require(mask == 0xFFFFFFFF, "only whole warps are emulated");
  return emulator::exchange(value)[lane & 31];
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, emulator::lane() ^ distance);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance) {
  const int lane = emulator::lane();
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance) {
  const int lane = emulator::lane();
  return __shfl_sync(mask, value, lane + distance < 32 ? lane + distance : lane);
}

inline float __uint_as_float(std::uint32_t bits) { return std::bit_cast<float>(bits); }
inline std::uint32_t __float_as_uint(float value) { return std::bit_cast<std::uint32_t>(value); }
inline double __longlong_as_double(long long bits) { return std::bit_cast<double>(bits); }
inline long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }
inline int __clz(int bits) { return std::countl_zero(static_cast<std::uint32_t>(bits)); }
inline int __clzll(long long bits) { return std::countl_zero(static_cast<std::uint64_t>(bits)); }
// NOLINTEND(bugprone-reserved-identifier)

namespace convops::cuda {

void check(cudaError_t status);

template <auto kernel, class... Arguments>
void launch_kernel(const LaunchConfig& launch, const Arguments&... arguments) {
  static_assert((sizeof(Arguments) + ... + 0) <= 4096, "a kernel's arguments are too large");
  emulator::run_grid(launch, [&] { kernel(arguments...); });
}

inline void await_previous_kernel() { emulator::await_previous_kernel(); }
inline void admit_next_kernel() {}

template <class T>
T* shared_memory() {
  return static_cast<T*>(emulator::shared_memory());
}

struct Half {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

inline float widen(Half h) { return emulator::widen_half(h.bits); }
inline float widen(BFloat16 b) { return __uint_as_float(std::uint32_t{b.bits} << 16); }
inline void narrow(float value, Half& h) { h.bits = emulator::narrow_half(value); }

inline void narrow(float value, BFloat16& b) {
  const std::uint32_t bits = __float_as_uint(value);
  b.bits = value == value ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : 0x7FFF;
}

inline float at_least(float value, float floor) { return value < floor ? floor : value; }

template <class P>
P load_aligned(const void* address) {
  emulator::require_aligned(address, alignof(P));
  P value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class P>
void store_aligned(void* address, const P& value) {
  emulator::require_aligned(address, alignof(P));
  std::memcpy(address, &value, sizeof value);
}

template <class P>
struct StridedCursor {
  static_assert(sizeof(P) <= 16);
  const void* next;
  Index bytes_apart;

  template <class Result = P>
  Result load(unsigned wanted) {
    const void* const address = step();
    return wanted != 0 ? load_aligned<P>(address) : P{};
  }

  void store(unsigned wanted, const P& value) {
    void* const address = const_cast<void*>(step());
    if (wanted != 0) store_aligned(address, value);
  }

  const void* step() { return std::exchange(next, static_cast<const char*>(next) + bytes_apart); }
};

template <int kBytes, bool kReused = true>
void copy_async(void* shared, const void* global, bool valid) {
  static_assert(kBytes == 16 || kReused, "only 16 bytes can pass L1 by");
  emulator::require_aligned(global, kBytes);
  emulator::start_copy(shared, valid ? global : nullptr, kBytes);
}

inline void commit_copies() { emulator::commit_copies(); }

template <int kPending>
void await_copies() {
  emulator::finish_copies(kPending);
}

template <bool kTransposed>
void load_matrices(std::uint32_t (&m)[4], const void* row) {
  emulator::load_matrices(m, row, kTransposed);
}

template <class S>
void multiply_matrices(S, float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                       std::uint32_t b1) {
  emulator::require(std::is_same_v<S, Half> || emulator::architecture() >= 80,
                    "code for sm_75 cannot multiply bfloat16");
  emulator::multiply_matrices(c, {a[0], a[1], a[2], a[3], b0, b1},
                              [](std::uint16_t bits) { return widen(S{bits}); });
}

inline bool has_warpgroups() { return emulator::architecture() == 90; }
inline void publish_to_warpgroups() {}

template <class S, bool kKMajorA, bool kKMajorB, int kSums>
void start_warpgroup_product(float (&c)[kSums], const void* panel_a, const void* panels_b) {
  emulator::start_product({c, kSums, panel_a, panels_b, kKMajorA, kKMajorB,
                           [](std::uint16_t bits) { return widen(S{bits}); }});
}

template <int kSums>
void await_warpgroup_product(float (& /*c*/)[kSums]) {
  emulator::finish_product();
}

}  // namespace convops::cuda
