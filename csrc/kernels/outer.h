// The outer product of product.h, for any kind of element. For kernel files only.
//
// A multiplier M names the `Element` of A and B and the `Sum` of C, which have one size. It has
// `add(sum, a, b)` for vectors, and `tile_rows(vectors)`, which is 0 for a panel that is too wide.
// One of words can also `rescale` a tile.
#pragma once

#include <cassert>
#include <type_traits>

#include "kernels/product.h"
#include "kernels/store.h"

namespace convops::CONVOPS_ISA {

constexpr int kMaxTileRows = 8;

// Fetches ahead, and returns for how many of the next `steps` steps that will do.
template <int Sums>
CONVOPS_INLINE Index pace(Lookahead* ahead, Index steps) {
  if (ahead == nullptr || ahead->is_done()) return steps;
  steps = lesser(steps, kVectorBytes == 64 ? 8 : 32);
  ahead->fetch_during(steps * Sums * kVectorBytes);
  return steps;
}

// Where one product of a batch lies.
template <class T>
struct Operands {
  const T *a, *b;
  Index c, bias;
};

// One step of the sums: column `k` of A times a row of B.
template <class M, int Rows, int Vectors, class E, class T = typename M::Sum>
CONVOPS_INLINE void add_products(const E* const (&a)[Rows], Index k, const E* b,
                                 Vec<T> (&sums)[Rows * Vectors]) {
  if constexpr (Vectors <= Rows) {
    Vec<T> columns[Vectors];
    CONVOPS_UNROLL
    for (int j = 0; j < Vectors; ++j) columns[j] = load_as<Vec<T>>(b + j * kLanes<T>);
    CONVOPS_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Vec<T> row = broadcast(static_cast<T>(a[i][k]));
      CONVOPS_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        sums[i * Vectors + j] = M::add(sums[i * Vectors + j], row, columns[j]);
      }
    }
  } else {
    Vec<T> rows[Rows];
    CONVOPS_UNROLL
    for (int i = 0; i < Rows; ++i) rows[i] = broadcast(static_cast<T>(a[i][k]));
    CONVOPS_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      const Vec<T> column = pinned(load_as<Vec<T>>(b + j * kLanes<T>));
      CONVOPS_UNROLL
      for (int i = 0; i < Rows; ++i) {
        sums[i * Vectors + j] = M::add(sums[i * Vectors + j], rows[i], column);
      }
    }
  }
}

// With AVX2, a step has so few products that the loop's own instructions count, above all where
// two threads share a core. So the usual tiles take several steps at once, from dense operands.
constexpr int kStepsAtOnce = 4;
template <class T, int Rows, int Vectors>
constexpr bool kUnrolls =
    kVectorBytes == 32 && std::is_same_v<T, float> && Vectors <= 3 && Rows * Vectors >= 6;

// Moves `k` and `b` on by `steps`, a multiple of kStepsAtOnce.
template <class M, int Rows, int Vectors, class E, class T = typename M::Sum>
CONVOPS_INLINE void add_dense_products(const E* const (&a)[Rows], Index& k, const E*& b,
                                       Index steps, Vec<T> (&sums)[Rows * Vectors]) {
  constexpr Index kWidth = Vectors * kLanes<T>;
  for (const Index stop = k + steps; k != stop;) {
    CONVOPS_UNROLL
    for (int i = 0; i < kStepsAtOnce; ++i) {
      add_products<M, Rows, Vectors>(a, k + i, b + i * kWidth, sums);
    }
    k += kStepsAtOnce;
    b += kStepsAtOnce * kWidth;
    asm("" : "+r"(k), "+r"(b));
  }
}

template <class M, int Rows, int Vectors, class E, class T>
CONVOPS_INLINE void multiply(const OuterProduct<E, E, T>& p, const E* const (&a)[Rows],
                             const E* panel, Vec<T> (&sums)[Rows * Vectors]) {
  const Index a_step = p.a_step, b_step = p.b_step;
  const bool unrolls = kUnrolls<T, Rows, Vectors> && a_step == 1 && b_step == Vectors * kLanes<T>;
  for (const Segment *s = p.segments, *end = s + p.segment_count; s != end; ++s) {
    const E* b = panel + s->b;
    Index k = s->a, rest = s->depth;
    do {
      Index left = pace<Rows * Vectors>(p.ahead, rest);
      rest -= left;
      if (unrolls) {
        add_dense_products<M, Rows, Vectors>(a, k, b, left & -kStepsAtOnce, sums);
        left &= kStepsAtOnce - 1;
      }
      for (; left != 0; --left) {
        add_products<M, Rows, Vectors>(a, k, b, sums);
        k += a_step;
        asm("" : "+r"(k));  // one index for all the rows, which GCC would derive again at each step
        b += b_step;
      }
    } while (rest != 0);
  }
}

// Rows from `row` on, times the panels from `panel` on for as long as they have this many vectors.
// Returns the first panel that has not.
template <class M, int Rows, int Vectors, class E = typename M::Element, class T = typename M::Sum>
const Panel* outer_tiles(const OuterProduct<E, E, T>& p, const Operands<E>& at, Index row,
                         const Panel* panel) {
  constexpr int n = kLanes<T>, last = Vectors - 1;
  const E* a[Rows];
  CONVOPS_UNROLL
  for (int i = 0; i < Rows; ++i) a[i] = at.a + p.a_rows[row + i];
  const Index* c_rows = p.c_rows + row;
  for (const Panel* end = p.panels + p.panel_count; panel != end; ++panel) {
    const Index tail = panel->width - last * n, c = at.c + panel->c;
    if (tail <= 0 || tail > n) break;
    Vec<T> sums[Rows * Vectors];
    const auto each = [&](const auto& body) __attribute__((always_inline)) {
      CONVOPS_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const Index offset = c + c_rows[i];
        CONVOPS_UNROLL
        for (int j = 0; j < Vectors; ++j) body(sums[i * Vectors + j], i, j, offset + j * n);
      }
    };
    if (std::is_floating_point_v<T> || p.c != nullptr) {
      each([&](Vec<T>&, int, int j, Index offset) {
        if (j * kVectorBytes % 64 == 0) __builtin_prefetch(p.c + offset, 1);
      });
    }
    if (const T* bias = p.row_bias) {
      each([&](Vec<T>& sum, int i, int, Index) { sum = broadcast(bias[at.bias + row + i]); });
    } else if (const T* bias = p.column_bias) {
      each([&](Vec<T>& sum, int, int j, Index) { sum = load(bias + at.bias + panel->c + j * n); });
    } else {
      each([&](Vec<T>& sum, int, int, Index) { sum = Vec<T>{}; });
    }
    multiply<M, Rows, Vectors>(p, a, at.b + panel->b, sums);

    if (const T* addend = p.finish.addend) {
      each([&](Vec<T>& sum, int, int j, Index offset) {
        sum += j < last || tail == n ? load(addend + offset) : load_first(addend + offset, tail);
      });
    }
    if constexpr (std::is_floating_point_v<T>) {
      clamp_all(sums, Rows * Vectors, p.finish);
    } else if (p.finish.target != nullptr) {
      M::template rescale<Rows, Vectors>(sums, p.finish, c, c_rows);
      continue;
    }
    T* target = p.c;
    if (tail == n) {
      each([&](Vec<T>& sum, int, int, Index offset) { store(target + offset, sum); });
    } else {
      Vec<T> tails[Rows];
      each([&](Vec<T>& sum, int i, int j, Index offset) {
        j < last ? store(target + offset, sum) : void(tails[i] = sum);
      });
      for (int i = 0; i < Rows; ++i) store_first(target + c + c_rows[i] + last * n, tails[i], tail);
    }
  }
  return panel;
}

template <class M>
struct OuterTiles {
  decltype(&outer_tiles<M, 1, 1>) of[kMaxTileRows][kMaxPanelVectors] = {};

  constexpr OuterTiles() { fill(std::make_integer_sequence<int, sizeof of / sizeof of[0][0]>{}); }

  template <int... I>
  constexpr void fill(std::integer_sequence<int, I...>) {
    (add<I / kMaxPanelVectors + 1, I % kMaxPanelVectors + 1>(), ...);
  }
  template <int Rows, int Vectors>
  constexpr void add() {
    if constexpr (Rows <= M::tile_rows(Vectors)) {
      of[Rows - 1][Vectors - 1] = outer_tiles<M, Rows, Vectors>;
    }
  }
};

// `multiply` takes a step before it looks at the depth.
inline bool have_depth(const Segment* segments, Index count) {
  for (Index i = 0; i < count; ++i) {
    if (segments[i].depth <= 0) return false;
  }
  return true;
}

// Applies the curve to rows of C that have just been stored, in runs as long as the panels make.
template <class T>
void activate_panels(const OuterProduct<T>& p, T* c, const Index* c_rows, Index rows) {
  for (const Panel *panel = p.panels, *end = panel + p.panel_count; panel != end;) {
    const Index begin = panel->c;
    Index width = 0;
    for (; panel != end && panel->c == begin + width; ++panel) width += panel->width;
    activate_rows(c + begin, c_rows, rows, width, p.finish.curve);
  }
}

// A few rows of A stay in L1 while B streams past, and C is written in order.
template <class M, class E = typename M::Element, class T = typename M::Sum>
void outer(const OuterProduct<E, E, T>& p) {
  assert(p.rows > 0 && p.panel_count > 0);
  assert(p.panels->width > 0 && p.panels->width <= kMaxPanelVectors * kLanes<T>);
  assert(p.panels[p.panel_count - 1].width > 0 &&
         p.panels[p.panel_count - 1].width <= round_up(p.panels->width, kLanes<T>));
  assert(have_depth(p.segments, p.segment_count));
  assert(p.row_bias == nullptr || p.column_bias == nullptr);
  static constexpr OuterTiles<M> kTiles;
  const auto vectors = [](const Panel* panel) { return (panel->width - 1) / kLanes<T> + 1; };
  // The rows are shared out evenly, since a tile of one or two would wait on the adder.
  const Index blocks = ceil_div(p.rows, M::tile_rows(static_cast<int>(vectors(p.panels))));
  const Index share = p.rows / blocks, extra = p.rows % blocks;
  // The hardware takes a few lines to notice each new row of A.
  constexpr Index kLine = 64 / sizeof(T);
  const Index lines =
      p.a_step == 1 && p.segment_count == 1 ? lesser(ceil_div(p.segments->depth, kLine), 2) : 0;
  for (Index i = 0; i < p.batch.count; ++i) {
    const Operands<E> at{p.a + i * p.batch.a, p.b + i * p.batch.b, i * p.batch.c, i * p.batch.bias};
    for (Index block = 0, row = 0; block < blocks; ++block) {
      const Index rows = share + (block < extra);
      if (lines > 0) {
        const bool wraps = block + 1 == blocks;
        const E* next = at.a + (wraps ? p.batch.a : 0) + p.segments->a;
        const Index* next_rows = p.a_rows + (wraps ? 0 : row + rows);
        for (Index r = 0; r < share; ++r) {
          for (Index line = 0; line < lines; ++line)
            __builtin_prefetch(next + next_rows[r] + line * kLine);
        }
      }
      for (const Panel *panel = p.panels, *end = panel + p.panel_count; panel != end;) {
        panel = kTiles.of[rows - 1][vectors(panel) - 1](p, at, row, panel);
      }
      if constexpr (std::is_floating_point_v<T>) {
        if (p.finish.curve.kind != Activation::none) {
          activate_panels(p, p.c + at.c, p.c_rows + row, rows);
        }
      }
      row += rows;
    }
  }
}

}  // namespace convops::CONVOPS_ISA
