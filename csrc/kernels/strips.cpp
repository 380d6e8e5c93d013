#include "kernels/strips.h"

#include <cassert>

#include "simd/export.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {
namespace {

template <class T>
T sum_window(const Strips<T>& filter, const T* window) {
  // Short chains of additions keep the rounding error down, and two hide the adder's latency.
  constexpr Index kBlock = 256;
  const auto add = [&](Index i, Vec<T> sum) __attribute__((always_inline)) {
    return fma(load(filter.weights + i * kLanes<T>), load(window + filter.starts[i]), sum);
  };
  Vec<T> total{};
  for (Index i = 0; i < filter.count;) {
    const Index end = lesser(i + kBlock, filter.count);
    Vec<T> even{}, odd{};
    for (; i + 1 < end; i += 2) even = add(i, even), odd = add(i + 1, odd);
    if (i < end) even = add(i++, even);
    total += even + odd;
  }
  return sum_lanes(total);
}

template <class T>
CONVOPS_INLINE Vec<T> reversed(Vec<T> v) {
  return shuffle<[](int i) { return kLanes<T> - 1 - i; }>(v, v);
}

template <class T>
void spread_value(const Strips<T>& strips, T value, Index pixel, T* sums) {
  assert(pixel >= 0);
  const Strips<T> filter = strips;  // a copy, which no store can alias
  for (Index i = 0; i < filter.count && filter.starts[i] <= pixel; ++i) {
    T* outputs = sums + (pixel - filter.starts[i] - (kLanes<T> - 1));
    const Vec<T> weights = reversed<T>(load(filter.weights + i * kLanes<T>));
    store(outputs, fma(weights, broadcast(value), load(outputs)));
  }
}

}  // namespace

template <class T>
static constexpr StripKernels<T> make_table(Tag<StripKernels<T>>) {
  return {kLanes<T>, sum_window<T>, spread_value<T>};
}

template const StripKernels<float>& table();
template const StripKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
