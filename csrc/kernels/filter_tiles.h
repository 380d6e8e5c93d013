// The register tiles of the kernels in taps.h and means.h: how they cover a row, and how they end.
#pragma once

#include "kernels/taps.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {

// Calls `body.operator()<N>(first, lanes)` for tiles of N vectors. They overlap, so that their
// stores are aligned from `aligned` on and none passes the end of the row. Only a row that is
// shorter than a vector has fewer than all its lanes.
template <int Most, int Lanes, class Body>
CONVOPS_INLINE void for_each_tile(Index length, Index aligned, const Body& body) {
  Index done = length >= 2 * Most * Lanes ? aligned : 0;
  if (length < Lanes || done > 0) body.template operator()<1>(0, lesser(length, Lanes));
  if (length < Lanes) return;
  const auto cover = [&]<int N>() __attribute__((always_inline)) {
    for (; length - done > (N - 1) * Lanes && length >= N * Lanes; done += N * Lanes) {
      body.template operator()<N>(lesser(done, length - N * Lanes), Lanes);
    }
  };
  cover.template operator()<Most>();
  cover.template operator()<4>();
  cover.template operator()<2>();
  cover.template operator()<1>();
}

template <class T, class V, int N>
CONVOPS_INLINE void store_tile(T* target, const V (&sums)[N], Index lanes) {
  constexpr int n = sizeof(V) / sizeof(sums[0][0]);
  using Stored = Vector<T, n * sizeof(T)>;
  CONVOPS_UNROLL
  for (int v = 0; v < N; ++v) {
    const Stored stored = __builtin_convertvector(sums[v], Stored);
    if (lanes == n) {
      store_as(target + v * n, stored);
    } else if constexpr (sizeof(T) > 2 && n == kLanes<T>) {
      store_first(target, stored, lanes);
    } else {
      __builtin_memcpy(target, &stored, lanes * sizeof(T));
    }
  }
}

template <class T>
class Quotient {
 public:
  // The reciprocal is raised a little, so that no whole quotient comes out just below itself.
  explicit Quotient(const Division& division)
      : divisor_(static_cast<T>(division.divisor)),
        reciprocal_(static_cast<T>((1 + 0x1p-22) / division.divisor)),
        divides_(division.divisor != 1),
        truncates_(division.truncates) {}

  template <int N>
  CONVOPS_INLINE void apply(Vec<T> (&sums)[N]) const {
    if (divides_) {
      CONVOPS_UNROLL
      for (Vec<T>& v : sums) v = sizeof(T) == 4 ? v * reciprocal_ : v / divisor_;
    }
    if (truncates_) {
      CONVOPS_UNROLL
      for (Vec<T>& v : sums)
        v = __builtin_convertvector(__builtin_convertvector(v, Mask<T>), Vec<T>);
    }
  }

 private:
  const T divisor_, reciprocal_;
  const bool divides_, truncates_;
};

// A product with the reciprocal, scaled to fill 16 bits and rounded up, and then a shift.
template <>
class Quotient<std::uint16_t> {
 public:
  explicit Quotient(const Division& division)
      : divides_(division.divisor > 1),
        shift_(divides_ ? 63 - __builtin_clzll(division.divisor - 1) : 0),
        reciprocal_(ceil_div(Index{1} << (16 + shift_), division.divisor)) {}

  template <int N>
  CONVOPS_INLINE void apply(Vec<std::uint16_t> (&sums)[N]) const {
    if (!divides_) return;
    CONVOPS_UNROLL
    for (Vec<std::uint16_t>& v : sums) v = high_halves(v) >> shift_;
  }

 private:
  // The compiler finds its one instruction for this loop.
  CONVOPS_INLINE Vec<std::uint16_t> high_halves(Vec<std::uint16_t> v) const {
    std::uint16_t lanes[kLanes<std::uint16_t>];
    store(lanes, v);
    for (std::uint16_t& lane : lanes) lane = std::uint32_t{lane} * reciprocal_ >> 16;
    return load(lanes);
  }

  const bool divides_;
  const int shift_;
  const std::uint16_t reciprocal_;
};

}  // namespace convops::CONVOPS_ISA
