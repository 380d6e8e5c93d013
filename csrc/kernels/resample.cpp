#include "kernels/resample.h"

#include <cassert>

#include "simd/export.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {
namespace {

// result = the sum of `term(0)` to `term(count - 1)`, which are WeightedLines. A lone term is only
// multiplied, so a copy keeps the sign of zero.
template <class T, class Term>
CONVOPS_INLINE void sum_lines(Index count, const Term& term, Index length, T* result) {
  const auto sum = [&](const auto& read) __attribute__((always_inline)) {
    if (count == 0) return Vec<T>{};
    Vec<T> total = read(term(0).values) * term(0).weight;
    for (Index t = 1; t < count; ++t) {
      total = fma(read(term(t).values), broadcast(term(t).weight), total);
    }
    return total;
  };
  Index i = 0;
  for (; i + kLanes<T> <= length; i += kLanes<T>) {
    store(result + i, sum([&](const T* values) { return load(values + i); }));
  }
  if (const Index rest = length - i; rest > 0) {
    store_first(result + i, sum([&](const T* values) { return load_first(values + i, rest); }),
                rest);
  }
}

template <class T>
void blend(const WeightedLine<T>* lines, Index count, Index length, T* result) {
  sum_lines(count, [&](Index t) { return lines[t]; }, length, result);
}

template <class T>
void along_pixels(const LineMap<T>& given, Index channels, const T* line, T* result) {
  const LineMap<T> map = given;  // a copy, which no store can alias
  for (Index o = 0; o < map.outputs; ++o, result += channels) {
    const Index first = map.starts[o];
    const auto term = [&](Index t) {
      return WeightedLine<T>{line + map.sources[first + t] * channels, map.weights[first + t]};
    };
    sum_lines(map.starts[o + 1] - first, term, channels, result);
  }
}

template <class T>
CONVOPS_INLINE Vec<T> gather(const T* line, const Index* sources) {
  return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    return Vec<T>{line[sources[I]]...};
  }(std::make_integer_sequence<int, kLanes<T>>{});
}

template <class T>
void along_values(const VectorTerms* vectors, const Index* sources, const T* weights, Index outputs,
                  const T* line, T* result) {
  constexpr int n = kLanes<T>;
  for (Index o = 0; o < outputs; o += n) {
    const auto [first, depth, is_copy] = *vectors++;
    assert(!is_copy || o + n <= outputs);
    Vec<T> total = is_copy ? load(line + sources[first]) : Vec<T>{};
    for (Index t = 0; !is_copy && t < depth; ++t) {
      const Vec<T> weight = load(weights + first + t * n);
      const Vec<T> product = weight * gather(line, sources + first + t * n);
      // A lane without a term must not meet a NaN.
      total = weight == 0 ? total : t == 0 ? product : total + product;
    }
    o + n <= outputs ? store(result + o, total) : store_first(result + o, total, outputs - o);
  }
}

}  // namespace

template <class T>
static constexpr ResampleKernels<T> make_table(Tag<ResampleKernels<T>>) {
  return {kLanes<T>, blend<T>, along_pixels<T>, along_values<T>};
}

template const ResampleKernels<float>& table();
template const ResampleKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
