#include "kernels/taps.h"

#include <cassert>

#include "simd/export.h"
#include "simd/vec.h"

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

// What follows a sum.
template <class T>
class Quotient {
 public:
  // The reciprocal is raised a little, so that no whole quotient comes out just below itself.
  explicit Quotient(const TapList<T>& taps)
      : divisor_(taps.divisor),
        reciprocal_(static_cast<T>((1 + 0x1p-22) / taps.divisor)),
        divides_(taps.divisor != 1),
        truncates_(taps.truncates) {}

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

// N vectors of sums.
template <class T, bool Anchored, int N>
CONVOPS_INLINE void sum_tile(const TapList<T>& taps, const T* source, Vec<T> (&sums)[N]) {
  Vec<T> anchors[N];
  CONVOPS_UNROLL
  for (int v = 0; v < N; ++v) {
    if constexpr (Anchored) anchors[v] = load_once(source + taps.offsets[0] + v * kLanes<T>);
  }
  const auto sum_chain = [&](Index first, Vec<T>(&chain)[N]) __attribute__((always_inline)) {
    CONVOPS_UNROLL
    for (Vec<T>& sum : chain) sum = Vec<T>{};
    const Index end = lesser(first + kChain, taps.count);
    for (Index t = first; t < end; ++t) {
      const T* values = source + taps.offsets[t];
      const Vec<T> weight = broadcast(taps.weights[t]);
      CONVOPS_UNROLL
      for (int v = 0; v < N; ++v) {
        const Vec<T> x = load(values + v * kLanes<T>);
        if constexpr (Anchored) {
          chain[v] = fma(-weight, anchors[v] - x, chain[v]);
        } else {
          chain[v] = fma(weight, x, chain[v]);
        }
      }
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
    if constexpr (Anchored) sums[v] = fma(anchors[v], broadcast(taps.total), sums[v]);
  }
}

// Returns the poison of all that it has stored.
template <class T, bool Anchored>
CONVOPS_INLINE Vec<T> sum_rows(const TapList<T> taps, const TapRows<T> rows) {
  constexpr int n = kLanes<T>;
  const Quotient<T> quotient(taps);
  Vec<T> poison{};
  for (Index row = 0; row < rows.rows; ++row) {
    const T* source = rows.source + row * rows.source_pitch;
    T* target = rows.target + row * rows.target_pitch;
    Index left = rows.length;
    // Only the last of the N vectors may be ragged.
    const auto run_tile = [&]<int N>() __attribute__((always_inline)) {
      Vec<T> sums[N];
      sum_tile<T, Anchored>(taps, source, sums);
      quotient.apply(sums);
      Vec<T> probe{};  // overflow here only costs a second look
      CONVOPS_UNROLL
      for (int v = 0; v < N; ++v) {
        if (v < N - 1 || left >= N * n) {
          store(target + v * n, sums[v]);
        } else {
          store_first(target + v * n, sums[v], left - v * n);
          sums[v] = first_lanes_of<T>(sums[v], left - v * n);
        }
        probe = v == 0 ? sums[v] : probe + sums[v];
      }
      if constexpr (Anchored) poison += poison_of(probe);
      source += N * n, target += N * n, left -= N * n;
    };
    while (left > (kTileVectors - 1) * n) run_tile.template operator()<kTileVectors>();
    if (left > 3 * n) run_tile.template operator()<4>();
    if (left > n) run_tile.template operator()<2>();
    if (left > 0) run_tile.template operator()<1>();
  }
  return poison;
}

template <class T>
void sum_products(const TapList<T>& taps, const TapRows<T>& rows) {
  sum_rows<T, false>(taps, rows);
}

// The plain sums, in double.
template <class T>
Vec<T> sum_exactly(const TapList<T>& taps, const T* source) {
  using Wide = Vector<double, kLanes<T> * sizeof(double)>;
  Wide sum{};
  for (Index t = 0; t < taps.count; ++t) {
    sum += __builtin_convertvector(load(source + taps.offsets[t]), Wide) * taps.exact_weights[t];
  }
  return __builtin_convertvector(sum, Vec<T>);
}

// A difference can overflow where the result does not, and makes a NaN of an infinity.
template <class T>
void mend_non_finite(const TapList<T>& taps, const TapRows<T>& rows) {
  const Quotient<T> quotient(taps);
  for (Index row = 0; row < rows.rows; ++row) {
    for (Index i = 0; i < rows.length; i += kLanes<T>) {
      T* target = rows.target + row * rows.target_pitch + i;
      const Index count = lesser(kLanes<T>, rows.length - i);
      const Vec<T> stored = load_first(target, count);
      if (is_clean(poison_of(stored))) continue;
      Vec<T> sums[] = {sum_exactly(taps, rows.source + row * rows.source_pitch + i)};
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
  return {kLanes<T>, kTileVectors * kLanes<T>, sum_products<T>, sum_differences<T>,
          find_extremes<T>};
}

template const TapKernels<float>& table();
template const TapKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
