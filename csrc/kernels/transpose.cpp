#include "kernels/transpose.h"

#include <cassert>

#include "kernels/strided.h"
#include "simd/export.h"

namespace convops::CONVOPS_ISA {
namespace {

// Cuts both vectors into blocks of `Size` lanes, and exchanges a's odd blocks with b's even ones.
template <class T, int Size>
CONVOPS_INLINE void exchange_blocks(Vec<T>& a, Vec<T>& b) {
  const Vec<T> evens = shuffle<[](int j) { return j & Size ? kLanes<T> + j - Size : j; }>(a, b);
  b = shuffle<[](int j) { return j & Size ? kLanes<T> + j : j + Size; }>(a, b);
  a = evens;
}

// Transposes a square of vectors. Each round exchanges the blocks off the diagonal, at one size.
template <class T>
CONVOPS_INLINE void transpose_square(Vec<T> (&rows)[kLanes<T>]) {
  constexpr int n = kLanes<T>;
  static_for<__builtin_ctz(n)>([&]<int Round>() __attribute__((always_inline)) {
    constexpr int gap = 1 << Round;
    CONVOPS_UNROLL
    for (int i = 0; i < n; ++i) {
      if ((i & gap) == 0) exchange_blocks<T, gap>(rows[i], rows[i + gap]);
    }
  });
}

// One matrix of a batch.
template <class T>
struct Matrix {
  const T* source;
  Index source_pitch, rows, columns;
  T* target;
  Index target_pitch;
  const Index* target_rows;

  CONVOPS_INLINE T* row(Index j) const {
    return target + (target_rows != nullptr ? target_rows[j] : j * target_pitch);
  }
};

// Takes whole cache lines at once, or rows that are a power of two apart would evict each other.
template <class T>
void by_squares(const Matrix<T> m) {
  constexpr int n = kLanes<T>;
  cover<n>(m.rows, [&](Index i) __attribute__((always_inline)) {
    cover<n>(m.columns, [&](Index j) __attribute__((always_inline)) {
      Vec<T> square[n];
      const T* source = m.source + i * m.source_pitch + j;
      CONVOPS_UNROLL
      for (int k = 0; k < n; ++k, source += m.source_pitch) square[k] = load(source);
      transpose_square<T>(square);
      CONVOPS_UNROLL
      for (int k = 0; k < n; ++k) store(m.row(j + k) + i, square[k]);
    });
  });
}

// For fewer rows than a vector has lanes.
template <class T>
void by_partial_squares(const Matrix<T> m) {
  constexpr int n = kLanes<T>;
  for (Index j = 0; j < m.columns; j += n) {
    const Index columns = lesser(n, m.columns - j);
    Vec<T> square[n];
    CONVOPS_UNROLL
    for (int k = 0; k < n; ++k) {
      square[k] = load_first(m.source + lesser(k, m.rows - 1) * m.source_pitch + j, columns);
    }
    transpose_square<T>(square);
    for (int k = 0; k < columns; ++k) store_first(m.row(j + k), square[k], m.rows);
  }
}

template <class T>
void by_strips(const Matrix<T> m) {
  constexpr int n = kLanes<T>, q = kQuad<T>;
  // Their cache lines stay in L1 from one strip to the next, and fill whole lines of the target.
  const Index block = m.source_pitch * sizeof(T) % 512 == 0 ? 64 / sizeof(T) : 64;
  for (Index first = 0; first < m.rows; first += block) {
    const Index begin = lesser(first, m.rows - n), end = lesser(first + block, m.rows);
    cover<q>(m.columns, [&](Index j) __attribute__((always_inline)) {
      T* rows[q];
      CONVOPS_UNROLL
      for (int k = 0; k < q; ++k) rows[k] = m.row(j + k) + begin;
      cover<n>(end - begin, [&](Index i) __attribute__((always_inline)) {
        Vec<T> columns[q];
        load_columns(m.source + (begin + i) * m.source_pitch + j, m.source_pitch, columns);
        CONVOPS_UNROLL
        for (int k = 0; k < q; ++k) store(rows[k] + i, columns[k]);
      });
    });
  }
}

// For a dense matrix of two or three columns.
template <class T, int Columns>
void by_shuffles(const Matrix<T> m) {
  for (int j = 0; j < Columns; ++j) {
    T* row = m.row(j);
    cover<kLanes<T>>(m.rows, [&](Index i) {
      store(row + i, load_every<T, Columns>(m.source + i * Columns + j));
    });
  }
}

template <class T>
void by_elements(const Matrix<T> m) {
  for (Index j = 0; j < m.columns; ++j) {
    T* row = m.row(j);
    for (Index i = 0; i < m.rows; ++i) row[i] = m.source[i * m.source_pitch + j];
  }
}

template <class T>
auto method_for(const Transpose<T>& t) {
  constexpr int n = kLanes<T>;
  if (t.rows < n)
    return t.rows * lesser(t.columns, n) > 4 * n ? by_partial_squares<T> : by_elements<T>;
  if constexpr (kVectorBytes == 64) {
    if (t.columns >= n && t.source_pitch * sizeof(T) % 512 == 0) return by_squares<T>;
  }
  if (t.columns >= kQuad<T>) return by_strips<T>;
  if constexpr (kQuad<T> == 4) {
    if (t.columns == 2 && t.source_pitch == 2) return by_shuffles<T, 2>;
    if (t.columns == 3 && t.source_pitch == 3) return by_shuffles<T, 3>;
  }
  return by_elements<T>;
}

template <class T>
void transpose(const Transpose<T>& t) {
  assert(t.rows > 0 && t.columns > 0 && t.source != t.target);
  const auto method = method_for(t);
  // Small dense matrices that lie far apart would each start with a wait for memory.
  const Index ahead =
      t.source_pitch == t.columns && t.rows * t.columns <= 2048 ? t.rows * t.columns : 0;
  for (Index i = 0; i < t.count; ++i) {
    for (Index j = 0; i + 2 < t.count && j < ahead; j += 64 / sizeof(T))
      __builtin_prefetch(t.source + (i + 2) * t.source_stride + j);
    method({t.source + i * t.source_stride, t.source_pitch, t.rows, t.columns,
            t.target + i * t.target_stride, t.target_pitch, t.target_rows});
  }
}

}  // namespace

template <class T>
static constexpr TransposeKernels<T> make_table(Tag<TransposeKernels<T>>) {
  return {transpose<T>};
}

template const TransposeKernels<float>& table();
template const TransposeKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
