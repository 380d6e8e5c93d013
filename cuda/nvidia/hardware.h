// All that kernels ask of the hardware beyond plain CUDA C++, and the only place with PTX. The
// emulator has a header of the same name, with a twin of everything here.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstdint>
#include <type_traits>

#include "frame/stream.h"

#define CONVOPS_DEVICE __device__ __forceinline__
#define CONVOPS_HOST_DEVICE __host__ __device__ __forceinline__
#ifdef __CUDA_ARCH__
#define CONVOPS_ARCHITECTURE (__CUDA_ARCH__ / 10)
#else
#define CONVOPS_ARCHITECTURE 80
#endif

namespace convops::cuda {

void check(cudaError_t status);

template <auto kernel, class... Arguments>
void launch_kernel(Stream& stream, dim3 blocks, dim3 threads, int shared_bytes,
                   const Arguments&... arguments) {
  constexpr int kSharedWithoutAsking = 48 * 1024;
  if (shared_bytes > kSharedWithoutAsking) {
    static std::atomic<int> asked_on{-1};
    if (asked_on != stream.device.ordinal) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 stream.device.shared_bytes));
      asked_on = stream.device.ordinal;
    }
  }
  const cudaLaunchConfig_t config{blocks, threads, static_cast<size_t>(shared_bytes),
                                  static_cast<cudaStream_t>(stream.handle)};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// The block's shared memory, of the size that the launch asked for.
template <class T>
CONVOPS_DEVICE T* shared_memory() {
  extern __shared__ __align__(128) unsigned char block_memory[];
  return reinterpret_cast<T*>(block_memory);
}

struct Half {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

CONVOPS_DEVICE float widen(Half h) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(h.bits));
  return value;
}

CONVOPS_DEVICE float widen(BFloat16 b) { return __uint_as_float(std::uint32_t{b.bits} << 16); }

CONVOPS_DEVICE void narrow(float value, Half& h) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h.bits) : "f"(value));
}

CONVOPS_DEVICE void narrow(float value, BFloat16& b) {
#if CONVOPS_ARCHITECTURE >= 80
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(b.bits) : "f"(value));
#else
  const std::uint32_t bits = __float_as_uint(value);
  b.bits = value == value ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : 0x7FFF;
#endif
}

// The bytes of P as the widest words that its alignment allows. A struct would move by members.
template <class P>
struct Words {
  using Word = std::conditional_t<alignof(P) == 16, uint4, uint2>;
  Word words[sizeof(P) / sizeof(Word)];
};

template <class P>
constexpr bool kMovesAsWords = alignof(P) >= 8;

template <class P>
CONVOPS_DEVICE P load_aligned(const void* address) {
  if constexpr (kMovesAsWords<P>) {
    const Words<P> words = *static_cast<const Words<P>*>(address);
    P value;
    memcpy(&value, &words, sizeof value);
    return value;
  } else {
    return *static_cast<const P*>(address);
  }
}

template <class P>
CONVOPS_DEVICE void store_aligned(void* address, const P& value) {
  if constexpr (kMovesAsWords<P>) {
    Words<P> words;
    memcpy(&words, &value, sizeof value);
    *static_cast<Words<P>*>(address) = words;
  } else {
    *static_cast<P*>(address) = value;
  }
}

CONVOPS_DEVICE unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Starts a copy of 16 bytes to shared memory: of zeros, with nothing read, unless `valid`.
// `kReused` keeps them in L1 as well.
template <bool kReused>
CONVOPS_DEVICE void copy_async(void* shared, const void* global, bool valid) {
#if CONVOPS_ARCHITECTURE >= 80
  const unsigned target = shared_address(shared), bytes = valid ? 16 : 0;
  if constexpr (kReused) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(global),
                 "r"(bytes));
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(global),
                 "r"(bytes));
  }
#else
  *static_cast<uint4*>(shared) = valid ? *static_cast<const uint4*>(global) : uint4{};
#endif
}

// Closes a group of this thread's copies.
CONVOPS_DEVICE void commit_copies() {
#if CONVOPS_ARCHITECTURE >= 80
  asm volatile("cp.async.commit_group;");
#endif
}

// Waits for all but the latest `kPending` groups.
template <int kPending>
CONVOPS_DEVICE void await_copies() {
#if CONVOPS_ARCHITECTURE >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// Reads four 8x8 matrices of 16-bit values into a warp. Lane i gives row i % 8 of matrix i / 8.
template <bool kTransposed>
CONVOPS_DEVICE void load_matrices(std::uint32_t (&m)[4], const void* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row)));
  }
}

#define CONVOPS_MMA_K16(type)                                                \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// c (16x8) += a (16x16) times b (16x8), over a warp, on the tensor cores.
CONVOPS_DEVICE void multiply_matrices(Half, float (&c)[4], const std::uint32_t (&a)[4],
                                      std::uint32_t b0, std::uint32_t b1) {
#if CONVOPS_ARCHITECTURE >= 80
  CONVOPS_MMA_K16("f16");
#else
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
}

// From sm_80 on.
CONVOPS_DEVICE void multiply_matrices(BFloat16, float (&c)[4], const std::uint32_t (&a)[4],
                                      std::uint32_t b0, std::uint32_t b1) {
#if CONVOPS_ARCHITECTURE >= 80
  CONVOPS_MMA_K16("bf16");
#else
  __trap();
#endif
}

#undef CONVOPS_MMA_K16

}  // namespace convops::cuda
