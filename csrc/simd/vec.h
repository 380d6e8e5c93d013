// The vector type that every kernel is written over. It is a compiler vector, so arithmetic,
// comparisons, `mask ? a : b` and `v[lane]` just work. Each path's header adds what the compiler
// cannot find alone, and is the only place with intrinsics:
//
//   kVectorBytes, kRegisters
//   fma(a, b, c)                     a * b + c, fused where the path can
//   sqrt(v)
//   load_first(p, n), store_first    the first n lanes, 0 <= n <= kLanes, touching no others
//   load_quads(p, stride)            16 bytes from each of p, p + stride, ...
//   widen_half(bits), narrow_half    float16 to and from float
//
// For eight-bit layers, whose sums wrap:
//
//   add_pairs(sums, a, b)            adds to each word the products of its two pairs of int16
//   kSlotsPerPair                    how many times longer that takes than a multiply-add of floats
//   add_quads(sums, data, weights)   likewise for four bytes. It needs CONVOPS_DOT_PRODUCTS.
//   kQuadData                        the type of those bytes of data. The weights' are signed.
//   round_to_bytes(v, offset)        rounds four vectors that fit int32 to the nearest even, adds
//                                    `offset` and saturates. Each 16 bytes of the result come from
//                                    the same 16 bytes of each vector in turn.
#pragma once

#include <cstdint>
#include <utility>

#include "core/array.h"
#include "core/integers.h"

#define CONVOPS_INLINE [[gnu::always_inline]] inline

// Unrolls a loop fully, so that the arrays that it indexes can live in registers. Clang knows GCC's
// spelling too, but obeys it so late that they stay in memory, at half the speed.
#if defined(__clang__)
#define CONVOPS_UNROLL _Pragma("clang loop unroll(full)")
#else
#define CONVOPS_UNROLL _Pragma("GCC unroll 64")
#endif

#include CONVOPS_ISA_HEADER

namespace convops::CONVOPS_ISA {

template <class T>
using Vec = Vector<T, kVectorBytes>;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

// Beside this number the last place is 1. So adding it rounds a small value to a whole one, which
// then lies in the low bits of the sum.
template <class T>
constexpr T kRounder = sizeof(T) == 4 ? 0x1.8p23 : 0x1.8p52;

// What comparing two Vec<T> gives: signed integers of T's size, all ones where it holds.
template <class T>
using Mask = decltype(Vec<T>{} < Vec<T>{});

template <class T>
CONVOPS_INLINE Vec<T> load(const T* p) {
  return load_as<Vec<T>>(p);
}

// `fma` for a sum that stays in its register. A path may overload it.
template <class V>
CONVOPS_INLINE V add_product(V sum, V a, V b) {
  return fma(a, b, sum);
}

// Puts a value in a register here and now, and hides from the compiler where it came from.
template <class V>
CONVOPS_INLINE V pinned(V v) {
#if defined(__x86_64__) && !defined(CONVOPS_SIMDE)
  asm("" : "+v"(v));
#endif
  return v;
}

// For a vector that several instructions use. GCC would otherwise load it again in each of them.
template <class T>
CONVOPS_INLINE Vec<T> load_once(const T* p) {
  return pinned(load(p));
}

template <class T>
CONVOPS_INLINE void store(T* p, Vec<T> v) {
  store_as(p, v);
}

// Words move as floats do.
CONVOPS_INLINE Words load_first(const std::uint32_t* p, Index count) {
  return reinterpret_cast<Words>(load_first(reinterpret_cast<const float*>(p), count));
}

CONVOPS_INLINE void store_first(std::uint32_t* p, Words v, Index count) {
  store_first(reinterpret_cast<float*>(p), reinterpret_cast<Floats>(v), count);
}

template <class T>
CONVOPS_INLINE Vec<T> broadcast(T value) {
  return value - Vec<T>{};  // unlike adding zero, this keeps -0 and so compiles to nothing
}

// Calls `body.operator()<i>()` for i = 0 ... N - 1.
template <int N, class Body>
CONVOPS_INLINE void static_for(const Body& body) {
  [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    (body.template operator()<I>(), ...);
  }(std::make_integer_sequence<int, N>{});
}

// Lane i of the result is lane `pick(i)` of a followed by b. Inside a generic lambda, give `pick` a
// name first: there, clang 16 cannot evaluate a lambda that is written as a template argument.
template <auto pick, class V>
CONVOPS_INLINE V shuffle(V a, V b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, pick(I)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){pick(I)...});
#endif
  }(std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>{});
}

// Lanes 0, 2, 4, ... (or with `Parity` 1, the odd ones) of a followed by b.
template <int Parity, class V>
CONVOPS_INLINE V unzip(V a, V b) {
  return shuffle<[](int i) { return 2 * i + Parity; }>(a, b);
}

// The first (or with `Half` 1, the second) half of a0, b0, a1, b1, ...
template <int Half, class V>
CONVOPS_INLINE V zip(V a, V b) {
  constexpr int n = sizeof(V) / sizeof(a[0]);
  return shuffle<[](int i) { return (Half * n + i) / 2 + i % 2 * n; }>(a, b);
}

// Exchanges each lane with the one `Gap` away, which is a power of two.
template <int Gap, class V>
CONVOPS_INLINE V swap_lanes(V v) {
  return shuffle<[](int i) { return i ^ Gap; }>(v, v);
}

// Combines all lanes with `op`, as a tree.
template <class V, class Op>
CONVOPS_INLINE auto reduce(V v, const Op& op) {
  constexpr int n = sizeof(V) / sizeof(v[0]);
  static_for<__builtin_ctz(n)>([&]<int Level>() __attribute__((always_inline)) {
    v = op(v, swap_lanes<(n / 2 >> Level)>(v));
  });
  return v[0];
}

template <class V>
CONVOPS_INLINE auto sum_lanes(V v) {
  return reduce(v, [](V a, V b) { return a + b; });
}

// Adds lanes that are `Gap` apart. The result has `Gap` sums from a, then `Gap` from b, in turns.
template <class T, int Gap>
CONVOPS_INLINE Vec<T> add_across(Vec<T> a, Vec<T> b) {
  return shuffle<[](int i) { return i & Gap ? kLanes<T> + i : i; }>(a, b) +
         shuffle<[](int i) { return (i & Gap ? kLanes<T> + i : i) ^ Gap; }>(a, b);
}

// The sums of each of four vectors, at little more than the cost of one.
template <class T>
CONVOPS_INLINE void sum_four(const Vec<T>* v, T* totals) {
  constexpr int n = kLanes<T>;
  const Vec<T> low = add_across<T, 1>(v[0], v[1]), high = add_across<T, 1>(v[2], v[3]);
  if constexpr (n == 2) {
    store(totals, low);
    store(totals + 2, high);
  } else {
    Vec<T> all = add_across<T, 2>(low, high);
    static_for<__builtin_ctz(n / 4)>(
        [&]<int Level>() __attribute__((always_inline)) { all += swap_lanes<(4 << Level)>(all); });
    __builtin_memcpy(totals, &all, 4 * sizeof(T));
  }
}

// How many T fill 16 bytes: the width of the strips that `load_columns` reads.
template <class T>
constexpr int kQuad = 16 / sizeof(T);

// Reads kLanes rows, `bytes` apart, of kQuad values each, and gives their columns. The loads move
// the data between 16-byte blocks, which leaves only the cheap shuffles within them.
template <class T>
CONVOPS_INLINE void load_columns_at(const void* p, Index bytes, Vec<T> (&columns)[kQuad<T>]) {
  constexpr int q = kQuad<T>, n = kLanes<T>;
  Vec<T> rows[q];
  CONVOPS_UNROLL
  for (int i = 0; i < q; ++i) {
    rows[i] =
        reinterpret_cast<Vec<T>>(load_quads(static_cast<const char*>(p) + i * bytes, q * bytes));
  }
  constexpr auto low = [](int i) { return i / q * q + i % q / 2 + i % 2 * n; };
  constexpr auto high = [](int i) { return i / q * q + q / 2 + i % q / 2 + i % 2 * n; };
  if constexpr (q == 2) {
    columns[0] = shuffle<low>(rows[0], rows[1]);
    columns[1] = shuffle<high>(rows[0], rows[1]);
  } else {
    const Vec<T> a = shuffle<low>(rows[0], rows[2]), b = shuffle<low>(rows[1], rows[3]);
    const Vec<T> c = shuffle<high>(rows[0], rows[2]), d = shuffle<high>(rows[1], rows[3]);
    columns[0] = shuffle<low>(a, b);
    columns[1] = shuffle<high>(a, b);
    columns[2] = shuffle<low>(c, d);
    columns[3] = shuffle<high>(c, d);
  }
}

template <class T>
CONVOPS_INLINE void load_columns(const T* p, Index stride, Vec<T> (&columns)[kQuad<T>]) {
  load_columns_at<T>(p, stride * Index{sizeof(T)}, columns);
}

}  // namespace convops::CONVOPS_ISA
