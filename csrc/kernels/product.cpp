#include "kernels/product.h"

#include <cassert>

#include "kernels/store.h"
#include "simd/export.h"

namespace convops::CONVOPS_ISA {
namespace {

// A tile keeps its sums in registers, with the shorter of its two operands and one to spare. Each
// row also needs a pointer, and there are registers for eight of those.
constexpr int tile_rows(int vectors) {
  if (vectors == 0) return 0;
  if (vectors == 5 && kRegisters == 32) return 5;
  if (vectors > 4) return kRegisters / 16;
  if (kRegisters == 32) return vectors == 4 ? 6 : 8;
  return vectors == 1 ? 8 : 12 / vectors;
}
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

template <class T, int Rows, int Vectors>
CONVOPS_INLINE void multiply(const OuterProduct<T>& p, const T* const (&a)[Rows], const T* panel,
                             Vec<T> (&sums)[Rows * Vectors]) {
  const Index a_step = p.a_step, b_step = p.b_step;
  for (const Segment *s = p.segments, *end = s + p.segment_count; s != end; ++s) {
    const T* b = panel + s->b;
    Index k = s->a, rest = s->depth;
    do {
      const Index steps = pace<Rows * Vectors>(p.ahead, rest);
      Index left = steps;
      rest -= steps;
      do {
        if constexpr (Vectors <= Rows) {
          Vec<T> columns[Vectors];
          CONVOPS_UNROLL
          for (int j = 0; j < Vectors; ++j) columns[j] = load(b + j * kLanes<T>);
          CONVOPS_UNROLL
          for (int i = 0; i < Rows; ++i) {
            const Vec<T> row = broadcast(a[i][k]);
            CONVOPS_UNROLL
            for (int j = 0; j < Vectors; ++j) {
              sums[i * Vectors + j] = fma(row, columns[j], sums[i * Vectors + j]);
            }
          }
        } else {
          Vec<T> rows[Rows];
          CONVOPS_UNROLL
          for (int i = 0; i < Rows; ++i) rows[i] = broadcast(a[i][k]);
          CONVOPS_UNROLL
          for (int j = 0; j < Vectors; ++j) {
            const Vec<T> column = load_once(b + j * kLanes<T>);
            CONVOPS_UNROLL
            for (int i = 0; i < Rows; ++i) {
              sums[i * Vectors + j] = fma(rows[i], column, sums[i * Vectors + j]);
            }
          }
        }
        k += a_step;
        asm("" : "+r"(k));  // one index for all the rows, which GCC would derive again at each step
        b += b_step;
      } while (--left != 0);
    } while (rest != 0);
  }
}

// Rows from `row` on, times the panels from `panel` on for as long as they have this many vectors.
// Returns the first panel that has not.
template <class T, int Rows, int Vectors>
const Panel* outer_tiles(const OuterProduct<T>& p, const Operands<T>& at, Index row,
                         const Panel* panel) {
  constexpr int n = kLanes<T>, last = Vectors - 1;
  const T* a[Rows];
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
    each([&](Vec<T>&, int, int j, Index offset) {
      if (j * kVectorBytes % 64 == 0) __builtin_prefetch(p.c + offset, 1);
    });
    if (const T* bias = p.row_bias) {
      each([&](Vec<T>& sum, int i, int, Index) { sum = broadcast(bias[at.bias + row + i]); });
    } else if (const T* bias = p.column_bias) {
      each([&](Vec<T>& sum, int, int j, Index) { sum = load(bias + at.bias + panel->c + j * n); });
    } else {
      each([&](Vec<T>& sum, int, int, Index) { sum = Vec<T>{}; });
    }
    multiply<T, Rows, Vectors>(p, a, at.b + panel->b, sums);

    if (const T* addend = p.finish.addend) {
      each([&](Vec<T>& sum, int, int j, Index offset) {
        sum += j < last || tail == n ? load(addend + offset) : load_first(addend + offset, tail);
      });
    }
    clamp_all(sums, Rows * Vectors, p.finish);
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
    if (p.finish.curve.kind != Activation::none) {
      activate_rows(target + c, c_rows, Rows, panel->width, p.finish.curve);
    }
  }
  return panel;
}

template <class T>
struct OuterTiles {
  decltype(&outer_tiles<T, 1, 1>) of[kMaxTileRows][kMaxPanelVectors] = {};

  constexpr OuterTiles() { fill(std::make_integer_sequence<int, sizeof of / sizeof of[0][0]>{}); }

  template <int... I>
  constexpr void fill(std::integer_sequence<int, I...>) {
    (add<I / kMaxPanelVectors + 1, I % kMaxPanelVectors + 1>(), ...);
  }
  template <int Rows, int Vectors>
  constexpr void add() {
    if constexpr (Rows <= tile_rows(Vectors)) {
      of[Rows - 1][Vectors - 1] = outer_tiles<T, Rows, Vectors>;
    }
  }
};

// `multiply` takes a step before it looks at the depth.
[[maybe_unused]] bool have_depth(const Segment* segments, Index count) {
  for (Index i = 0; i < count; ++i) {
    if (segments[i].depth <= 0) return false;
  }
  return true;
}

// A few rows of A stay in L1 while B streams past, and C is written in order.
template <class T>
void outer(const OuterProduct<T>& p) {
  assert(p.rows > 0 && p.panel_count > 0);
  assert(p.panels->width > 0 && p.panels->width <= kMaxPanelVectors * kLanes<T>);
  assert(p.panels[p.panel_count - 1].width > 0 &&
         p.panels[p.panel_count - 1].width <= round_up(p.panels->width, kLanes<T>));
  assert(have_depth(p.segments, p.segment_count));
  assert(p.row_bias == nullptr || p.column_bias == nullptr);
  static constexpr OuterTiles<T> kTiles;
  const auto vectors = [](const Panel* panel) { return (panel->width - 1) / kLanes<T> + 1; };
  // The rows are shared out evenly, since a tile of one or two would wait on the adder.
  const Index blocks = ceil_div(p.rows, tile_rows(static_cast<int>(vectors(p.panels))));
  const Index share = p.rows / blocks, extra = p.rows % blocks;
  // The hardware takes a few lines to notice each new row of A.
  constexpr Index kLine = 64 / sizeof(T);
  const Index lines =
      p.a_step == 1 && p.segment_count == 1 ? lesser(ceil_div(p.segments->depth, kLine), 2) : 0;
  for (Index i = 0; i < p.batch.count; ++i) {
    const Operands<T> at{p.a + i * p.batch.a, p.b + i * p.batch.b, i * p.batch.c, i * p.batch.bias};
    for (Index block = 0, row = 0; block < blocks; ++block) {
      const Index rows = share + (block < extra);
      if (lines > 0) {
        const bool wraps = block + 1 == blocks;
        const T* next = at.a + (wraps ? p.batch.a : 0) + p.segments->a;
        const Index* next_rows = p.a_rows + (wraps ? 0 : row + rows);
        for (Index r = 0; r < share; ++r) {
          for (Index line = 0; line < lines; ++line)
            __builtin_prefetch(next + next_rows[r] + line * kLine);
        }
      }
      for (const Panel *panel = p.panels, *end = panel + p.panel_count; panel != end;) {
        panel = kTiles.of[rows - 1][vectors(panel) - 1](p, at, row, panel);
      }
      row += rows;
    }
  }
}

// With one step there is nothing to keep in registers, and the rows of C are simply streamed.
template <class T>
void rank_one(const OuterProduct<T>& product) {
  assert(product.panel_count == 1 && product.batch.count == 1);
  assert(product.segment_count == 1 && product.segments->depth == 1);
  assert(product.row_bias == nullptr && product.column_bias == nullptr && !product.finish.clamps);
  assert(product.finish.addend == nullptr || product.finish.addend == product.c);
  constexpr int n = kLanes<T>;
  const OuterProduct<T> p = product;  // a copy, which no store can alias
  const Index width = p.panels->width, whole = width / n * n;
  const T* b = p.b + p.segments->b;
  for (Index row = 0; row < p.rows; ++row) {
    const Vec<T> a = broadcast(p.a[p.a_rows[row] + p.segments->a]);
    T* c = p.c + p.c_rows[row];
    const auto sum = [&](Index j) { return fma(a, load(b + j), Vec<T>{}); };
    Index j = 0;
    for (; p.finish.addend == nullptr && j < whole; j += n) store(c + j, sum(j));
    for (; j < whole; j += n) store(c + j, sum(j) + load(c + j));
    if (j == width) continue;
    store_first(c + j, p.finish.addend == nullptr ? sum(j) : sum(j) + load_first(c + j, width - j),
                width - j);
  }
}

constexpr int kInnerRows = kRegisters == 32 ? 5 : 3;

// Adds lanes that are `Gap` apart. The result has `Gap` sums from a, then `Gap` from b, in turns.
template <class T, int Gap>
CONVOPS_INLINE Vec<T> fold(Vec<T> a, Vec<T> b) {
  return shuffle<[](int i) { return i & Gap ? kLanes<T> + i : i; }>(a, b) +
         shuffle<[](int i) { return (i & Gap ? kLanes<T> + i : i) ^ Gap; }>(a, b);
}

// The sums of each of four vectors, at little more than the cost of one.
template <class T>
CONVOPS_INLINE void sum_four(const Vec<T>* v, T* totals) {
  constexpr int n = kLanes<T>;
  const Vec<T> low = fold<T, 1>(v[0], v[1]), high = fold<T, 1>(v[2], v[3]);
  if constexpr (n == 2) {
    store(totals, low);
    store(totals + 2, high);
  } else {
    Vec<T> all = fold<T, 2>(low, high);
    static_for<__builtin_ctz(n / 4)>(
        [&]<int Level>() __attribute__((always_inline)) { all += swap_lanes<(4 << Level)>(all); });
    __builtin_memcpy(totals, &all, 4 * sizeof(T));
  }
}

template <class T, int Rows>
void inner_tile(const InnerProduct<T>& p, const Operands<T>& at, Index row, Index column) {
  constexpr int n = kLanes<T>;
  const Index columns = lesser(kInnerColumns, p.columns - column);
  const T *a[Rows], *b[kInnerColumns];
  CONVOPS_UNROLL
  for (int i = 0; i < Rows; ++i) a[i] = at.a + p.a_rows[row + i];
  CONVOPS_UNROLL
  for (int j = 0; j < kInnerColumns; ++j) b[j] = at.b + p.b_rows[column + lesser(j, columns - 1)];
  Vec<T> sums[Rows][kInnerColumns] = {};
  const auto step = [&](Index ka, Index kb, const auto& read) __attribute__((always_inline)) {
    Vec<T> rows[Rows];
    CONVOPS_UNROLL
    for (int i = 0; i < Rows; ++i) rows[i] = read(a[i] + ka);
    CONVOPS_UNROLL
    for (int j = 0; j < kInnerColumns; ++j) {
      const Vec<T> other = read(b[j] + kb);
      CONVOPS_UNROLL
      for (int i = 0; i < Rows; ++i) sums[i][j] = fma(rows[i], other, sums[i][j]);
    }
  };
  // The ragged ends have a loop of their own: their mask would cost the main one a register.
  const Segment* end = p.segments + p.segment_count;
  bool ragged = false;
  for (const Segment* s = p.segments; s != end; ++s) {
    ragged |= s->depth % n != 0;
    Index ka = s->a, kb = s->b;
    for (Index rest = s->depth / n; rest != 0;) {
      const Index steps = pace<Rows * kInnerColumns>(p.ahead, rest);
      rest -= steps;
      for (const Index stop = ka + steps * n; ka != stop; ka += n, kb += n) {
        step(ka, kb, [](const T* values) { return load_once(values); });
      }
    }
  }
  for (const Segment* s = p.segments; ragged && s != end; ++s) {
    const Index rest = s->depth & (n - 1), done = s->depth - rest;
    step(s->a + done, s->b + done, [&](const T* values) { return load_first(values, rest); });
  }
  T totals[Rows][kInnerColumns];
  CONVOPS_UNROLL
  for (int i = 0; i < Rows; ++i) sum_four(sums[i], totals[i]);
  for (int i = 0; i < Rows; ++i) {
    T* c = p.c + at.c + (row + i) * p.c_pitch + column;
    for (int j = 0; j < columns; ++j) c[j] = p.add ? c[j] + totals[i][j] : totals[i][j];
  }
}

// A few rows of B stay in L1 while A streams past.
template <class T>
void inner(const InnerProduct<T>& p) {
  assert(p.rows > 0 && p.columns > 0 && p.c_pitch >= p.columns);
  const Index blocks = ceil_div(p.rows, kInnerRows);
  const Index share = p.rows / blocks, extra = p.rows % blocks;
  for (Index i = 0; i < p.batch.count; ++i) {
    const Operands<T> at{p.a + i * p.batch.a, p.b + i * p.batch.b, i * p.batch.c, 0};
    for (Index column = 0; column < p.columns; column += kInnerColumns) {
      for (Index block = 0, row = 0; block < blocks; ++block) {
        const Index rows = share + (block < extra);
        static_for<kInnerRows>([&]<int I>() {
          if (rows == I + 1) inner_tile<T, I + 1>(p, at, row, column);
        });
        row += rows;
      }
    }
  }
}

}  // namespace

template <class T>
static constexpr ProductKernels<T> make_table(Tag<ProductKernels<T>>) {
  ProductKernels<T> table{.outer = outer<T>,
                          .rank_one = rank_one<T>,
                          .inner = inner<T>,
                          .lanes = kLanes<T>,
                          .tile_rows = {},
                          .panel_vectors = kRegisters / 8,
                          .inner_rows = kInnerRows};
  for (int vectors = 0; vectors <= kMaxPanelVectors; ++vectors) {
    table.tile_rows[vectors] = tile_rows(vectors);
  }
  return table;
}

template const ProductKernels<float>& table();
template const ProductKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
