#include "kernels/taps.h"

#include <cassert>
#include <type_traits>

#include "kernels/filter_tiles.h"
#include "simd/export.h"

namespace convops::CONVOPS_ISA {
namespace {

// Each vector of a register tile has a sum and an anchor.
constexpr int kTileVectors = kRegisters >= 32 ? 8 : 6;
// Products are added in chains of this length, and then the chains, which bounds the rounding.
constexpr Index kChain = 16;

// Zero in the lanes of `v` that are finite, and NaN in the others.
template <class V>
CONVOPS_INLINE V poison_of(V v) {
  return v - v;
}

template <class V>
CONVOPS_INLINE bool is_clean(V poison) {
  return sum_lanes(poison) == 0;
}

template <class T>
CONVOPS_INLINE Vec<T> first_lanes_of(Vec<T> v, Index count) {
  const auto lane = []<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    return Vec<T>{T{I}...};
  }(std::make_integer_sequence<int, kLanes<T>>{});
  return lane < static_cast<T>(count) ? v : Vec<T>{};
}

// As a tree.
template <int First, int Count, class V, int N>
CONVOPS_INLINE V sum_of(const V (&vectors)[N]) {
  if constexpr (Count == 1) {
    return vectors[First];
  } else {
    return sum_of<First, Count / 2>(vectors) +
           sum_of<First + Count / 2, Count - Count / 2>(vectors);
  }
}

template <class T>
CONVOPS_INLINE Index to_alignment(const T* p) {
  return -reinterpret_cast<std::uintptr_t>(p) % kVectorBytes / sizeof(T);
}

// Any number of taps, in memory.
template <class T>
struct ManyTaps {
  explicit ManyTaps(const TapList<T>& taps)
      : count(taps.count), offsets(taps.offsets), weights(taps.weights) {}

  const Index count, *const offsets;
  const T* const weights;
};

// The commonest number. The compiler unrolls their loop, and keeps them in registers.
template <class T>
struct ThreeTaps {
  explicit ThreeTaps(const TapList<T>& taps)
      : offsets{taps.offsets[0], taps.offsets[1], taps.offsets[2]},
        weights{taps.weights[0], taps.weights[1], taps.weights[2]} {}

  static constexpr Index count = 3;
  const Index offsets[count];
  const T weights[count];
};

// N vectors of sums.
template <class T, bool Anchored, class Taps, int N>
CONVOPS_INLINE void sum_tile(const Taps& taps, T total, const T* source, Vec<T> (&sums)[N]) {
  Vec<T> anchors[N];
  CONVOPS_UNROLL
  for (int v = 0; v < N; ++v) {
    if constexpr (Anchored) anchors[v] = load_once(source + taps.offsets[0] + v * kLanes<T>);
  }
  const auto sum_chain = [&](Index first, Vec<T>(&chain)[N]) __attribute__((always_inline)) {
    CONVOPS_UNROLL
    for (Vec<T>& sum : chain) sum = Vec<T>{};
    const Index end = lesser(first + kChain, taps.count);
    const auto add_tap = [&](Index t) __attribute__((always_inline)) {
      const T* values = source + taps.offsets[t];
      const Vec<T> weight = broadcast(taps.weights[t]);
      CONVOPS_UNROLL
      for (int v = 0; v < N; ++v) {
        const Vec<T> x = load(values + v * kLanes<T>);
        if constexpr (Anchored) {
          chain[v] = fma(-weight, anchors[v] - x, chain[v]);
        } else if constexpr (sizeof(T) == 2) {
          chain[v] += weight * x;
        } else {
          chain[v] = fma(weight, x, chain[v]);
        }
      }
    };
    if constexpr (std::is_same_v<Taps, ThreeTaps<T>>) {
      static_for<3 - Anchored>([&]<int I>()
                                   __attribute__((always_inline)) { add_tap(Anchored + I); });
    } else {
      for (Index t = first; t < end; ++t) add_tap(t);
    }
  };
  sum_chain(Anchored, sums);
  for (Index first = Anchored + kChain; first < taps.count; first += kChain) {
    Vec<T> chain[N];
    sum_chain(first, chain);
    CONVOPS_UNROLL
    for (int v = 0; v < N; ++v) sums[v] += chain[v];
  }
  CONVOPS_UNROLL
  for (int v = 0; v < N; ++v) {
    if constexpr (Anchored) sums[v] = fma(anchors[v], broadcast(total), sums[v]);
  }
}

// Returns the poison of all that it has stored.
template <class T, bool Anchored, class Taps>
Vec<T> sum_rows(const TapList<T>& list, const TapRows<T> rows) {
  constexpr int n = kLanes<T>;
  const Taps taps(list);
  const T total = list.total;
  const Quotient<T> quotient(list.division);
  Vec<T> poison{};
  for (Index row = 0; row < rows.rows; ++row) {
    const T* source = rows.source + row * rows.source_pitch;
    T* target = rows.target + row * rows.target_pitch;
    for_each_tile<kTileVectors, n>(
        rows.length, to_alignment(target),
        [&]<int N>(Index first, Index lanes) __attribute__((always_inline)) {
          Vec<T> sums[N];
          sum_tile<T, Anchored>(taps, total, source + first, sums);
          quotient.apply(sums);
          store_tile(target + first, sums, lanes);
          if constexpr (Anchored) {
            if (lanes < n) sums[0] = first_lanes_of<T>(sums[0], lanes);
            poison += poison_of(sum_of<0, N>(sums));  // overflow here only costs a second look
          }
        });
  }
  return poison;
}

template <class T, bool Anchored>
Vec<T> sum_rows(const TapList<T>& taps, const TapRows<T>& rows) {
  return taps.count == ThreeTaps<T>::count ? sum_rows<T, Anchored, ThreeTaps<T>>(taps, rows)
                                           : sum_rows<T, Anchored, ManyTaps<T>>(taps, rows);
}

template <class T>
void sum_products(const TapList<T>& taps, const TapRows<T>& rows) {
  sum_rows<T, false>(taps, rows);
}

// The plain sums, in double.
template <class T>
Vec<T> sum_exactly(const TapList<T>& taps, const T* source, Index count) {
  using Wide = Vector<double, kLanes<T> * sizeof(double)>;
  Wide sum{};
  for (Index t = 0; t < taps.count; ++t) {
    sum += __builtin_convertvector(load_first(source + taps.offsets[t], count), Wide) *
           taps.exact_weights[t];
  }
  return __builtin_convertvector(sum, Vec<T>);
}

// A difference can overflow where the result does not, and makes a NaN of an infinity.
template <class T>
void mend_non_finite(const TapList<T>& taps, const TapRows<T>& rows) {
  const Quotient<T> quotient(taps.division);
  for (Index row = 0; row < rows.rows; ++row) {
    for (Index i = 0; i < rows.length; i += kLanes<T>) {
      T* target = rows.target + row * rows.target_pitch + i;
      const Index count = lesser(kLanes<T>, rows.length - i);
      const Vec<T> stored = load_first(target, count);
      if (is_clean(poison_of(stored))) continue;
      Vec<T> sums[] = {sum_exactly(taps, rows.source + row * rows.source_pitch + i, count)};
      quotient.apply(sums);
      store_first(target, poison_of(stored) == 0 ? stored : sums[0], count);
    }
  }
}

template <class T>
void sum_differences(const TapList<T>& taps, const TapRows<T>& rows) {
  assert(taps.count > 0 && taps.exact_weights != nullptr);
  if (!is_clean(sum_rows<T, true>(taps, rows))) mend_non_finite(taps, rows);
}

template <class T>
void find_extremes(const T* values, Index count, Extremes<T>& extremes) {
  const auto lower = [](Vec<T> a, Vec<T> b) { return a < b ? a : b; };
  const auto higher = [](Vec<T> a, Vec<T> b) { return a > b ? a : b; };
  Vec<T> least = broadcast(extremes.least), most = broadcast(extremes.most), nans{};
  for (Index i = 0; i < count; i += kLanes<T>) {
    const Vec<T> v = i + kLanes<T> <= count ? load(values + i) : load_first(values + i, count - i);
    least = lower(v, least);
    most = higher(v, most);
    nans = v == v ? nans : v;
  }
  extremes = {reduce(least, lower), reduce(most, higher), extremes.has_nan || !is_clean(nans)};
}

}  // namespace

template <class T>
static constexpr TapKernels<T> make_table(Tag<TapKernels<T>>) {
  if constexpr (sizeof(T) == 2) {
    return {kLanes<T>, kTileVectors * kLanes<T>, sum_products<T>, nullptr, nullptr};
  } else {
    return {kLanes<T>, kTileVectors * kLanes<T>, sum_products<T>, sum_differences<T>,
            find_extremes<T>};
  }
}

template const TapKernels<std::uint16_t>& table();
template const TapKernels<float>& table();
template const TapKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
