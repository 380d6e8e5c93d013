// How kernels read rows that are ragged or have gaps. For kernel files only.
#pragma once

#include "simd/formats.h"

namespace convops::CONVOPS_ISA {

// Calls `body(i)` for vectors that cover `count` >= n elements. The last may overlap its neighbour.
template <int n, class Body>
CONVOPS_INLINE void cover(Index count, const Body& body) {
  for (Index i = 0; i < count - n; i += n) body(i);
  body(count - n);
}

// Elements 0, Step, 2 Step... The last load starts early, so that it ends on the last one wanted.
template <class T, int Step, class S>
CONVOPS_INLINE Vec<T> load_every(const S* source) {
  Vec<T> v = load_converted<T>(source);
  static_for<Step - 1>([&]<int I>() __attribute__((always_inline)) {
    constexpr int start = (I + 1) * kLanes<T> - (I + 2 == Step ? Step - 1 : 0);
    constexpr auto pick = [](int i) {
      const int at = i * Step - start;
      if (at >= 0 && at < kLanes<T>) return kLanes<T> + at;
      return I == 0 && at < 0 ? i * Step : i;
    };
    v = shuffle<pick>(v, load_converted<T>(source + start));
  });
  return v;
}

}  // namespace convops::CONVOPS_ISA
