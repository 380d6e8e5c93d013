#include "kernels/product.h"

#include <cassert>

#include "kernels/outer.h"
#include "simd/export.h"

namespace convops::CONVOPS_ISA {
namespace {

template <class T>
struct Multiplier {
  using Element = T;
  using Sum = T;

  // A tile keeps its sums in registers, with the shorter of its two operands and one to spare. Each
  // row also needs a pointer, and there are registers for eight of those.
  static constexpr int tile_rows(int vectors) {
    if (vectors == 0) return 0;
    if (vectors == 5 && kRegisters == 32) return 5;
    if (vectors > 4) return kRegisters / 16;
    if (kRegisters == 32) return vectors == 4 ? 6 : 8;
    return vectors == 1 ? 8 : 12 / vectors;
  }
  CONVOPS_INLINE static Vec<T> add(Vec<T> sum, Vec<T> a, Vec<T> b) {
    return add_product(sum, a, b);
  }
};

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

template <class T, int Rows>
void inner_tile(const InnerProduct<T>& p, const Operands<T>& at, Index row, Index column) {
  constexpr int n = kLanes<T>;
  const Index columns = lesser(kInnerColumns, p.columns - column);
  const T *a[Rows], *b[kInnerColumns];
  CONVOPS_UNROLL
  for (int i = 0; i < Rows; ++i) a[i] = at.a + p.a_rows[row + i];
  CONVOPS_UNROLL
  for (int j = 0; j < kInnerColumns; ++j) b[j] = at.b + p.b_rows[column + lesser(j, columns - 1)];
  // One row of A gives the hardware no time to find each new row of B, so the next are fetched.
  const Index to_next = p.b_rows[lesser(column + kInnerColumns, p.columns - 1)] - p.b_rows[column];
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
        CONVOPS_UNROLL
        for (int j = 0; Rows == 1 && j < kInnerColumns; ++j)
          __builtin_prefetch(b[j] + kb + to_next);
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
  ProductKernels<T> table{.outer = outer<Multiplier<T>>,
                          .rank_one = rank_one<T>,
                          .inner = inner<T>,
                          .lanes = kLanes<T>,
                          .tile_rows = {},
                          .panel_vectors = kRegisters / 8,
                          .inner_rows = kInnerRows};
  for (int vectors = 0; vectors <= kMaxPanelVectors; ++vectors) {
    table.tile_rows[vectors] = Multiplier<T>::tile_rows(vectors);
  }
  return table;
}

template const ProductKernels<float>& table();
template const ProductKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
