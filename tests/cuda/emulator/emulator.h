// Runs a CUDA grid on the host, one block at a time, with a fiber for each thread.
//
// It makes the worst of every freedom that a GPU has. Each thread runs as far as it can before the
// next one starts, in an order that turns round from block to block. Shared memory starts as NaN.
// An asynchronous copy spoils its target at once, and arrives only when it is waited for. A
// misaligned access, a launch beyond the device's limits, a barrier that some threads miss or an
// early kernel that never waits for the previous one is an error.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <set>
#include <string>

#include "cuda/nvidia/launch_config.h"

namespace emulator {

struct dim3 {
  explicit dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

inline int lane() { return static_cast<int>(threadIdx.x % 32); }

// Throws std::runtime_error if the kernel breaks a rule.
void run_grid(const convops::cuda::LaunchConfig& launch, const std::function<void()>& kernel);

[[noreturn]] void fail(const char* reason);

inline void require(bool condition, const char* reason) {
  if (!condition) fail(reason);
}

inline void require_aligned(const void* address, std::size_t alignment) {
  require(reinterpret_cast<std::uintptr_t>(address) % alignment == 0, "misaligned address");
}

int architecture();
void await_previous_kernel();
void* shared_memory();
void block_barrier(const char* file, int line);
void warp_barrier(const char* file, int line);

// Gives each lane of a warp the `size` bytes of every lane, in order.
const void* exchange_bytes(const void* mine, std::size_t size);

template <class T>
const T* exchange(const T& mine) {
  return static_cast<const T*>(exchange_bytes(&mine, sizeof mine));
}

void start_copy(void* shared, const void* global_or_null, int bytes);
void commit_copies();
void finish_copies(int pending_groups);

float widen_half(std::uint16_t bits);
std::uint16_t narrow_half(float value);
void load_matrices(std::uint32_t (&matrices)[4], const void* row, bool transposed);
void multiply_matrices(float (&c)[4], const std::array<std::uint32_t, 6>& a_and_b,
                       float (*widen)(std::uint16_t));

// This thread's share of a warpgroup's product. It reads its operands when it is waited for.
struct Product {
  float* sums;
  int count;
  const void *a, *b;
  bool k_major_a, k_major_b;
  float (*widen)(std::uint16_t);
};
void start_product(const Product& product);
void finish_product();

// For tests.

// The barriers that have run, as "file:line". Clear it at will.
std::set<std::string>& barriers_met();

// Makes that barrier do nothing. "" puts it back.
void remove_barrier(const std::string& site);

}  // namespace emulator
