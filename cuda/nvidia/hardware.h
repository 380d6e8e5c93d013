// All that kernels ask of the hardware beyond plain CUDA C++, and the only place with PTX. Whatever
// is here has a twin in tests/cuda/emulator/emulated_hardware.h.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include "core/array.h"
#include "cuda/nvidia/launch_config.h"

#define CONVOPS_DEVICE __device__ __forceinline__
#define CONVOPS_HOST_DEVICE __host__ __device__ __forceinline__
#ifdef __CUDA_ARCH__
#define CONVOPS_ARCHITECTURE (__CUDA_ARCH__ / 10)
#else
#define CONVOPS_ARCHITECTURE 80
#endif

namespace convops::cuda {

void check(cudaError_t status);

// Lets `kernel` take all the shared memory that a block can have.
void prepare_kernel(const void* kernel, int max_shared_bytes);

template <auto kernel, class... Arguments>
void launch_kernel(const LaunchConfig& launch, const Arguments&... arguments) {
  thread_local int prepared_on = -1;
  if (prepared_on != launch.device) {
    prepare_kernel(reinterpret_cast<const void*>(kernel), launch.max_shared_bytes);
    prepared_on = launch.device;
  }
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = dim3(launch.blocks),
                                  .blockDim = dim3(launch.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(launch.shared_bytes),
                                  .stream = static_cast<cudaStream_t>(launch.stream),
                                  .attrs = &overlap,
                                  .numAttrs = launch.starts_early ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// A kernel that was launched early calls this before it touches global memory.
CONVOPS_DEVICE void await_previous_kernel() {
#if CONVOPS_ARCHITECTURE >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once every block has called this, or ended, an early launch may begin.
CONVOPS_DEVICE void admit_next_kernel() {
#if CONVOPS_ARCHITECTURE >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The block's barrier, where its warps have different roles and so reach it at different places.
CONVOPS_DEVICE void meet_other_roles() { asm volatile("barrier.sync 1;" ::: "memory"); }

// The block's shared memory, of the size that the launch asked for.
template <class T>
CONVOPS_DEVICE T* shared_memory() {
  extern __shared__ __align__(1024) unsigned char block_memory[];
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

// The greater of the two, or NaN if `value` is.
CONVOPS_DEVICE float at_least(float value, float floor) {
#if CONVOPS_ARCHITECTURE >= 80
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(floor));
  return value;
#else
  return value < floor ? floor : value;
#endif
}

// The bytes of P as the widest words that its alignment allows. The compiler would otherwise move
// a struct member by member.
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

// Walks over evenly spaced values in global memory, and leaves out those whose `wanted` is 0. A
// step is one addition and one predicated access, half the instructions that plain C++ compiles to.
template <class P>
struct StridedCursor {
  const void* next;
  Index bytes_apart;

#define CONVOPS_STEP(access)                                                                \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %6, 0; @p " access "; add.s64 %4, %4, %5; }" \
               : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]), "+l"(next)                 \
               : "l"(bytes_apart), "r"(wanted))

  // A value that is left out reads as zeros. A Result wider than P has the value in its low bits.
  template <class Result = P>
  CONVOPS_DEVICE Result load(unsigned wanted) {
    std::uint32_t w[4] = {};
    if constexpr (sizeof(P) == 2) CONVOPS_STEP("ld.global.u16 %0, [%4]");
    if constexpr (sizeof(P) == 4) CONVOPS_STEP("ld.global.u32 %0, [%4]");
    if constexpr (sizeof(P) == 8) CONVOPS_STEP("ld.global.v2.u32 {%0, %1}, [%4]");
    if constexpr (sizeof(P) == 16) CONVOPS_STEP("ld.global.v4.u32 {%0, %1, %2, %3}, [%4]");
    Result value;
    memcpy(&value, w, sizeof value);
    return value;
  }

  CONVOPS_DEVICE void store(unsigned wanted, const P& value) {
    std::uint32_t w[4] = {};
    memcpy(w, &value, sizeof value);
    if constexpr (sizeof(P) == 2) CONVOPS_STEP("st.global.u16 [%4], %0");
    if constexpr (sizeof(P) == 4) CONVOPS_STEP("st.global.u32 [%4], %0");
    if constexpr (sizeof(P) == 8) CONVOPS_STEP("st.global.v2.u32 [%4], {%0, %1}");
    if constexpr (sizeof(P) == 16) CONVOPS_STEP("st.global.v4.u32 [%4], {%0, %1, %2, %3}");
  }

#undef CONVOPS_STEP
};

#define CONVOPS_COPY_ASYNC(cache)                                                        \
  asm volatile("{ .reg .pred ignore; setp.eq.u32 ignore, %3, 0; cp.async." cache         \
               ".shared.global [%0], [%1], %2, ignore; }" ::"r"(shared_address(shared)), \
               "l"(global), "n"(kBytes), "r"(unsigned{valid}))

// Starts a copy of 4, 8 or 16 bytes to shared memory: of zeros, with nothing read, unless `valid`.
// `kReused` keeps them in L1 as well.
template <int kBytes, bool kReused = true>
CONVOPS_DEVICE void copy_async(void* shared, const void* global, bool valid) {
#if CONVOPS_ARCHITECTURE >= 80
  if constexpr (kReused) {
    CONVOPS_COPY_ASYNC("ca");
  } else {
    CONVOPS_COPY_ASYNC("cg");
  }
#else
  using Word =
      std::conditional_t<kBytes == 16, uint4, std::conditional_t<kBytes == 8, uint2, unsigned> >;
  *static_cast<Word*>(shared) = valid ? __ldg(static_cast<const Word*>(global)) : Word{};
#endif
}

#undef CONVOPS_COPY_ASYNC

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

// Hopper multiplies straight from shared memory, over a warpgroup of four warps.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
CONVOPS_DEVICE constexpr bool has_warpgroups() { return true; }
#define CONVOPS_ON_HOPPER(...) __VA_ARGS__
#else
CONVOPS_DEVICE constexpr bool has_warpgroups() { return false; }
#define CONVOPS_ON_HOPPER(...)
#endif

// Shows this thread's stores to shared memory to the warpgroup products after the next barrier. It
// also waits for the thread's asynchronous copies, which need only await_copies.
CONVOPS_DEVICE void publish_to_warpgroups() {
  CONVOPS_ON_HOPPER(asm volatile("fence.proxy.async.shared::cta;" :: : "memory"));
}

// clang-format off
#define CONVOPS_SUMS_4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define CONVOPS_SUMS_16(i) \
  CONVOPS_SUMS_4(i), CONVOPS_SUMS_4(i + 4), CONVOPS_SUMS_4(i + 8), CONVOPS_SUMS_4(i + 12)
#define CONVOPS_FIRST_32                                                   \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define CONVOPS_NEXT_32                                                              \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define CONVOPS_WGMMA(type)                                                                 \
  if constexpr (kSums == 32) {                                                              \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                \
                 " {" CONVOPS_FIRST_32 "}, %32, %33, 1, 1, 1, %34, %35;"                    \
                 : CONVOPS_SUMS_16(0), CONVOPS_SUMS_16(16)                                  \
                 : "l"(a), "l"(b), "n"(int{!kKMajorA}), "n"(int{!kKMajorB}));                   \
  } else {                                                                                  \
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type               \
                 " {" CONVOPS_FIRST_32 ", " CONVOPS_NEXT_32 "}, %64, %65, 1, 1, 1, %66, %67;" \
                 : CONVOPS_SUMS_16(0), CONVOPS_SUMS_16(16), CONVOPS_SUMS_16(32),            \
                   CONVOPS_SUMS_16(48)                                                      \
                 : "l"(a), "l"(b), "n"(int{!kKMajorA}), "n"(int{!kKMajorB}));                   \
  }
// clang-format on

// Starts c (64 x 2 * kSums) += a (64 x 64) times b (64 x 2 * kSums). Each warp has 16 rows of c, as
// a row of the 16x8 results of multiply_matrices. The operands are panels of 64 lines of 128 bytes,
// aligned to 1,024 bytes, in which the 16 bytes number i of line l stand at place i ^ l % 8. A
// K-major operand's lines run along the sum, and any other's across it.
template <class S, bool kKMajorA, bool kKMajorB, int kSums>
CONVOPS_DEVICE void start_warpgroup_product(float (&c)[kSums], const void* panel_a,
                                            const void* panels_b) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // In units of 16 bytes: from panel to panel, and from 8 lines to the next 8. Then the swizzle.
  constexpr std::uint64_t kLayout = 512ULL << 16 | 64ULL << 32 | 1ULL << 62;
  const auto describe = [](const void* panel) { return shared_address(panel) % (1 << 18) / 16; };
  const unsigned first_a = describe(panel_a), first_b = describe(panels_b);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const std::uint64_t a = kLayout | (first_a + step * (kKMajorA ? 2 : 128));
    const std::uint64_t b = kLayout | (first_b + step * (kKMajorB ? 2 : 128));
    if constexpr (std::is_same_v<S, Half>) {
      CONVOPS_WGMMA("f16")
    } else {
      CONVOPS_WGMMA("bf16")
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#endif
}

template <int kSums>
CONVOPS_DEVICE void await_warpgroup_product(float (&c)[kSums]) {
  CONVOPS_ON_HOPPER(asm volatile("wgmma.wait_group.sync.aligned 0;" :: : "memory"));
#pragma unroll
  for (float& sum : c) asm volatile("" : "+f"(sum));  // no use of it may move above the wait
}

#undef CONVOPS_WGMMA
#undef CONVOPS_NEXT_32
#undef CONVOPS_FIRST_32
#undef CONVOPS_SUMS_16
#undef CONVOPS_SUMS_4
#undef CONVOPS_ON_HOPPER

}  // namespace convops::cuda
