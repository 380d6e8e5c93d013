#include "kernels/winograd.h"

#include <cassert>

#include "simd/export.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {
namespace {

// The points are +a and -a for each of these, then 0 if n is even, then infinity. Pairs halve the
// work. Among multiples of 1/16, a search found these to amplify rounding errors least.
constexpr double kPairs[kMaxPoints + 1][4] = {{},
                                              {},
                                              {},
                                              {1},
                                              {1},
                                              {0.4375, 1.25},
                                              {0.6875, 1.4375},
                                              {0.3125, 0.875, 1.625},
                                              {0.5625, 1, 1.8125},
                                              {0.3125, 0.6875, 1.0625, 2.3125}};

constexpr int pairs(int n) { return (n - 1) / 2; }

constexpr double point(int n, int p) {
  return p >= 2 * pairs(n) ? 0 : p % 2 == 0 ? kPairs[n][p / 2] : -kPairs[n][p / 2];
}

// Row p, column j of the matrices, which have n rows.

constexpr double power(int n, int columns, int p, int j) {
  if (p == n - 1) return j == columns - 1;
  double value = 1;
  for (int i = 0; i < j; ++i) value *= point(n, p);
  return value;
}

// The coefficients of the polynomial that is 1 at point p and 0 at the others.
constexpr double lagrange(int n, int /*columns*/, int p, int j) {
  double coefficients[kMaxPoints + 1] = {1}, scale = 1;
  for (int q = 0; q < n - 1; ++q) {
    if (q == p) continue;
    for (int i = n - 1; i >= 0; --i) {
      coefficients[i] = (i > 0 ? coefficients[i - 1] : 0) - point(n, q) * coefficients[i];
    }
    if (p < n - 1) scale *= point(n, p) - point(n, q);
  }
  return coefficients[j] / scale;
}

// The sum of `weight(i) * values[i]`, with no work for weights of 0 and no product for 1.
template <class T, auto weight, int Count>
CONVOPS_INLINE Vec<T> combine(const Vec<T> (&values)[Count]) {
  Vec<T> sum{};
  bool started = false;
  static_for<2 * Count>([&]<int I>() __attribute__((always_inline)) {
    constexpr double w = weight(I % Count);
    if constexpr (I < Count && w == 1) {
      sum = started ? sum + values[I] : values[I];
      started = true;
    } else if constexpr (I >= Count && w != 0 && w != 1) {
      const Vec<T> value = values[I - Count], factor = broadcast(static_cast<T>(w));
      sum = started ? fma(value, factor, sum) : value * factor;
      started = true;
    }
  });
  return sum;
}

// Calls `body(inputs, target, position)` for each vector of each set of lines.
template <int Inputs, class T, class Body>
CONVOPS_INLINE void each_vector(const Lines<T>& lines, const Body& body) {
  const Lines<T> l = lines;
  for (Index set = 0; set < l.count; ++set) {
    const T* source = l.source + l.source_sets[set];
    T* target = l.target + l.target_sets[set];
    for (Index i = 0; i < l.width; i += kLanes<T>) {
      Vec<T> inputs[Inputs];
      CONVOPS_UNROLL
      for (int j = 0; j < Inputs; ++j) inputs[j] = load_once(source + j * l.source_step + i);
      body(inputs, target + i, i);
    }
  }
}

// The rows for +a and -a differ only in the sign of their odd columns.
template <class T, auto matrix, int N, int Columns>
void to_points(const Lines<T>& lines) {
  assert(lines.width % kLanes<T> == 0 && !lines.add && lines.bias == nullptr);
  const Index step = lines.target_step;
  each_vector<Columns>(lines, [&](auto& inputs, T* target, Index) __attribute__((always_inline)) {
    static_for<N>([&]<int P>() __attribute__((always_inline)) {
      if constexpr (P >= 2 * pairs(N)) {
        constexpr auto row = [](int j) { return matrix(N, Columns, P, j); };
        store(target + P * step, combine<T, row>(inputs));
      } else if constexpr (P % 2 == 0) {
        constexpr auto evens = [](int j) { return j % 2 == 0 ? matrix(N, Columns, P, j) : 0; };
        constexpr auto odds = [](int j) { return j % 2 == 1 ? matrix(N, Columns, P, j) : 0; };
        const Vec<T> even = combine<T, evens>(inputs), odd = combine<T, odds>(inputs);
        store(target + P * step, even + odd);
        store(target + (P + 1) * step, even - odd);
      }
    });
  });
}

template <class T, int N, int Columns>
void collect(const Lines<T>& lines) {
  assert(lines.width % kLanes<T> == 0);
  const Index step = lines.target_step;
  const bool add = lines.add;
  const T* bias = lines.bias;
  Vec<T> probe{};
  each_vector<N>(lines, [&](auto& inputs, T* target, Index i) __attribute__((always_inline)) {
    CONVOPS_UNROLL
    for (int p = 0; p < N - 2; p += 2) {
      const Vec<T> plus = inputs[p], minus = inputs[p + 1];
      inputs[p] = plus + minus;
      inputs[p + 1] = plus - minus;
    }
    Vec<T> sums[Columns];
    static_for<Columns>([&]<int J>() __attribute__((always_inline)) {
      constexpr auto column = [](int p) {
        if (p >= 2 * pairs(N)) return power(N, Columns, p, J);
        return p % 2 == J % 2 ? power(N, Columns, p - p % 2, J) : 0;
      };
      sums[J] = combine<T, column>(inputs);
    });
    if (add || bias != nullptr) {
      const T* addend = add ? target : bias + i;
      CONVOPS_UNROLL
      for (int j = 0; j < Columns; ++j) sums[j] += load(addend + (add ? j * step : 0));
    }
    CONVOPS_UNROLL
    for (int j = 0; j < Columns; ++j) store(target + j * step, sums[j]);
    constexpr auto ones = [](int) { return 1.0; };
    probe = fma(combine<T, ones>(sums), Vec<T>{}, probe);
  });
  if (lines.probe != nullptr) store(lines.probe, load(lines.probe) + probe);
}

template <class T, int N, int Columns>
constexpr void add_size(WinogradKernels<T>& table) {
  // One tap leaves nothing to gain, so its tile is one output.
  if constexpr (N == 1 || (Columns > 1 && Columns < N)) {
    table.evaluate[N][Columns] = to_points<T, power, N, Columns>;
    table.collect[N][Columns] = collect<T, N, Columns>;
  }
  if constexpr (Columns == N && N != 2) table.spread[N] = to_points<T, lagrange, N, N>;
  if constexpr (Columns < N) {
    add_size<T, N, Columns + 1>(table);
  } else if constexpr (N < kMaxPoints) {
    add_size<T, N + 1, 1>(table);
  }
}

}  // namespace

template <class T>
static constexpr WinogradKernels<T> make_table(Tag<WinogradKernels<T>>) {
  WinogradKernels<T> table{};
  add_size<T, 1, 1>(table);
  return table;
}

template const WinogradKernels<float>& table();
template const WinogradKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
