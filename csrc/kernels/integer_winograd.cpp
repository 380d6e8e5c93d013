// The transforms of winograd.h for eight-bit layers. Pairs go to the points, and sums come back.
#include <cassert>

#include "kernels/integer_points.h"
#include "kernels/winograd.h"
#include "kernels/word.h"
#include "simd/export.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {
namespace {

// A row or a column of a matrix.
struct Entries {
  int at[integer_points::kMaxPoints] = {};

  constexpr int magnitude(int i) const { return at[i] < 0 ? -at[i] : at[i]; }
  constexpr bool is_first_of_its_magnitude(int i) const {
    for (int j = 0; j < i; ++j) {
      if (magnitude(j) == magnitude(i)) return false;
    }
    return true;
  }
};

template <class Entry>
constexpr Entries entries_of(int count, const Entry& entry) {
  Entries entries;
  for (int i = 0; i < count; ++i) entries.at[i] = entry(i);
  return entries;
}

// The sum of the values times their weights, with one product for all those of each magnitude. The
// lanes are unsigned, so they wrap.
template <Entries Weights, class V, int Count>
CONVOPS_INLINE V combine(const V (&values)[Count]) {
  V total{};
  static_for<Count>([&]<int I>() __attribute__((always_inline)) {
    constexpr int kMagnitude = Weights.magnitude(I);
    if constexpr (kMagnitude != 0 && Weights.is_first_of_its_magnitude(I)) {
      V sum{};
      CONVOPS_UNROLL
      for (int j = I; j < Count; ++j) {
        if (Weights.at[j] == kMagnitude) sum += values[j];
        if (Weights.at[j] == -kMagnitude) sum -= values[j];
      }
      total += sum * static_cast<std::uint16_t>(kMagnitude);
    }
  });
  return total;
}

// Calls `body(inputs, target)` for each vector of each set of lines.
template <class V, int Inputs, class T, class Body>
CONVOPS_INLINE void each_vector(const Lines<T>& lines, const Body& body) {
  const Lines<T> l = lines;
  assert(l.width % kLanes<WordSum> == 0 && l.bias == nullptr);
  for (Index set = 0; set < l.count; ++set) {
    const T* source = l.source + l.source_sets[set];
    T* target = l.target + l.target_sets[set];
    for (Index i = 0; i < l.width; i += kLanes<WordSum>) {
      V inputs[Inputs];
      CONVOPS_UNROLL
      for (int j = 0; j < Inputs; ++j)
        inputs[j] = pinned(load_as<V>(source + j * l.source_step + i));
      body(inputs, target + i);
    }
  }
}

template <auto matrix, int N, int Columns>
void to_points(const Lines<Pair>& lines) {
  const Index step = lines.target_step;
  each_vector<Vec<std::uint16_t>, Columns>(lines, [&](auto& inputs,
                                                      Pair* target) __attribute__((always_inline)) {
    static_for<N>([&]<int P>() __attribute__((always_inline)) {
      constexpr Entries row = entries_of(Columns, [](int j) { return matrix(N, Columns, P, j); });
      store_as(target + P * step, combine<row>(inputs));
    });
  });
}

template <int N, int Columns>
void collect(const Lines<WordSum>& lines) {
  const Index step = lines.target_step;
  const bool add = lines.add;
  const auto [inverse, shift] = lines.divisor;
  each_vector<Words, N>(lines, [&, inverse = inverse, shift = shift](
                                   auto& inputs, WordSum* target) __attribute__((always_inline)) {
    static_for<Columns>([&]<int J>() __attribute__((always_inline)) {
      constexpr Entries column =
          entries_of(N, [](int p) { return integer_points::collect(N, Columns, p, J); });
      Words sum = combine<column>(inputs);
      if (shift > 0) {
        sum = reinterpret_cast<Words>(reinterpret_cast<Vec<std::int32_t>>(sum * inverse) >> shift);
      }
      store(target + J * step, add ? sum + load(target + J * step) : sum);
    });
  });
}

// Calls `body.operator()<N, Columns>()` for each size of tile. One tap has a tile of one output.
template <class Body>
constexpr void each_size(const Body& body) {
  constexpr int n = integer_points::kMaxPoints;
  [&]<int... I>(std::integer_sequence<int, I...>) {
    const auto visit = [&]<int N, int Columns>() {
      if constexpr (N == 1 ? Columns == 1 : Columns > 1 && Columns < N) {
        body.template operator()<N, Columns>();
      }
    };
    (visit.template operator()<I / n + 1, I % n + 1>(), ...);
  }(std::make_integer_sequence<int, n * n>{});
}

}  // namespace

static constexpr WinogradKernels<Pair> make_table(Tag<WinogradKernels<Pair>>) {
  WinogradKernels<Pair> table{};
  each_size([&]<int N, int Columns>() {
    table.spread[N] = to_points<integer_points::spread, N, N>;
    table.evaluate[N][Columns] = to_points<integer_points::evaluate, N, Columns>;
  });
  return table;
}

static constexpr WinogradKernels<WordSum> make_table(Tag<WinogradKernels<WordSum>>) {
  WinogradKernels<WordSum> table{};
  each_size([&]<int N, int Columns>() { table.collect[N][Columns] = collect<N, Columns>; });
  return table;
}

template const WinogradKernels<Pair>& table();
template const WinogradKernels<WordSum>& table();

}  // namespace convops::CONVOPS_ISA
