#include "kernels/words/products.h"

#include <cassert>

#include "kernels/bytes.h"
#include "kernels/outer.h"
#include "kernels/words/multiply.h"
#include "simd/export.h"

namespace convops::CONVOPS_ISA {
namespace {

template <class Word>
struct Multiplier {
  using Element = Word;
  using Sum = WordSum;

  static constexpr int kPanelVectors = kRegisters / 8;

  // Without dot products, a product needs a register of its own on its way to its sum.
  static constexpr int tile_rows(int vectors) {
    if (vectors == 0 || vectors > kPanelVectors + (kRegisters == 16)) return 0;
    if (kRegisters == 32) return vectors == 4 ? 6 : 8;
    if (vectors == 3 && !kHasQuads) return 3;
    return vectors == 1 ? 8 : 12 / vectors;
  }
  CONVOPS_INLINE static Words add(Words sums, Words a, Words b) {
    return add_products<Word>(sums, a, b);
  }

  // Takes a tile to the target, where its rows start at `column + rows[i]`.
  template <int Rows, int Vectors>
  CONVOPS_INLINE static void rescale(const Words (&sums)[Rows * Vectors],
                                     const Finish<WordSum>& finish, Index column,
                                     const Index* rows) {
    constexpr int n = kLanes<WordSum>, kCount = Rows * Vectors;
    const Rescaling& how = *finish.rescaling;
    const float* scale = static_cast<const float*>(how.scale) + finish.channel + column;
    const float* shift = static_cast<const float*>(how.shift) + finish.channel + column;
    Floats v[round_up(kCount, 4)] = {};
    const auto each = [&](const auto& body) __attribute__((always_inline)) {
      CONVOPS_UNROLL
      for (int k = 0; k < kCount; ++k) body(k, column + rows[k / Vectors] + k % Vectors * n);
    };
    each([&](int k, Index) __attribute__((always_inline)) {
      v[k] = fma(__builtin_convertvector(reinterpret_cast<Ints>(sums[k]), Floats),
                 load(scale + k % Vectors * n), load(shift + k % Vectors * n));
    });
    if (const std::uint8_t* residual = finish.residual) {
      const Floats factor = broadcast(static_cast<float>(how.residual_scale));
      each([&](int k, Index at) __attribute__((always_inline)) {
        v[k] = fma(
            load_less_zero<float>(residual + at, finish.residual_dtype, how.residual_zero_point),
            factor, v[k]);
      });
    }
    if (finish.dtype == DType::f32) {
      float* const target = static_cast<float*>(finish.target);
      const Floats low = broadcast(static_cast<float>(how.low)),
                   high = broadcast(static_cast<float>(how.high));
      return each([&](int k, Index at) __attribute__((always_inline)) {
        store(target + at, clamp(v[k], low, high));
      });
    }
    const ByteRounder rounder(how.rounding);
    std::uint8_t* const target = static_cast<std::uint8_t*>(finish.target) + column;
    Bytes bytes[ceil_div(kCount, 4)];
    CONVOPS_UNROLL
    for (int k = 0; k < kCount; k += 4)
      bytes[k / 4] = rounder({v[k], v[k + 1], v[k + 2], v[k + 3]});
    CONVOPS_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const char* row = reinterpret_cast<const char*>(bytes) + i * Vectors * n;
      // No piece lies in two vectors, which would stall its load.
      constexpr int kPiece = (Vectors == 3 ? 1 : Vectors) * n;
      std::uint8_t* const start = target + rows[i];
      CONVOPS_UNROLL
      for (int j = 0; j < Vectors * n; j += kPiece) __builtin_memcpy(start + j, row + j, kPiece);
    }
  }
};

template <class Word>
constexpr ProductKernels<Word, Word, WordSum> product_table() {
  ProductKernels<Word, Word, WordSum> table{};
  if constexpr (std::is_same_v<Word, Pair> || kHasQuads) table.outer = outer<Multiplier<Word>>;
  table.lanes = kLanes<WordSum>;
  table.panel_vectors = Multiplier<Word>::kPanelVectors;
  for (int vectors = 0; vectors <= kMaxPanelVectors; ++vectors) {
    table.tile_rows[vectors] = Multiplier<Word>::tile_rows(vectors);
  }
  return table;
}

constexpr int kDotRows = kRegisters == 32 ? 4 : 2;

template <class Byte, bool HasZeroPoints, int Rows>
void dots_tile(const ByteDots& p, Index row, Index column) {
  constexpr int n = kLanes<std::int16_t>;
  const Index columns = lesser(kInnerColumns, p.columns - column);
  const auto* a = reinterpret_cast<const std::int16_t*>(p.a + row * p.a_pitch);
  const std::uint8_t* b[kInnerColumns];
  Shorts zeros[kInnerColumns];
  CONVOPS_UNROLL
  for (int j = 0; j < kInnerColumns; ++j) {
    const Index target = column + lesser(j, columns - 1);
    b[j] = p.b + target * p.b_pitch;
    zeros[j] = broadcast(static_cast<std::int16_t>(
        p.zero_points != nullptr ? p.zero_points[target] : flipped(0, DType::i8, p.dtype)));
  }
  Words sums[Rows][kInnerColumns] = {};
  const auto step = [&](Index k, const auto& read) __attribute__((always_inline)) {
    Words rows[Rows];
    CONVOPS_UNROLL
    for (int i = 0; i < Rows; ++i) rows[i] = pinned(load_as<Words>(a + 2 * i * p.a_pitch + k));
    CONVOPS_UNROLL
    for (int j = 0; j < kInnerColumns; ++j) {
      const auto weights = reinterpret_cast<Words>(HasZeroPoints ? read(j) - zeros[j] : read(j));
      CONVOPS_UNROLL
      for (int i = 0; i < Rows; ++i) sums[i][j] = add_products<Pair>(sums[i][j], rows[i], weights);
    }
  };
  const Index whole = p.depth / n * n;
  for (Index k = 0; k < whole; k += n) {
    step(k, [&](int j) { return load_widened<std::int16_t, Byte>(b[j] + k); });
  }
  if (whole < p.depth) {
    // Weights at their zero point fill the last vectors.
    std::uint8_t ends[kInnerColumns][n];
    for (int j = 0; j < kInnerColumns; ++j) {
      __builtin_memset(ends[j], zeros[j][0], n);
      __builtin_memcpy(ends[j], b[j] + whole, p.depth - whole);
    }
    step(whole, [&](int j) { return load_widened<std::int16_t, Byte>(ends[j]); });
  }
  WordSum totals[Rows][kInnerColumns];
  CONVOPS_UNROLL
  for (int i = 0; i < Rows; ++i) sum_four(sums[i], totals[i]);
  for (int i = 0; i < Rows; ++i) {
    WordSum* c = p.c + (row + i) * p.c_pitch + column;
    for (int j = 0; j < columns; ++j) c[j] = totals[i][j];
  }
}

// A few rows of B stay in L1 while A streams past.
void dots(const ByteDots& p) {
  assert(p.rows > 0 && p.columns > 0 && p.depth > 0 && item_size(p.dtype) == 1);
  for (Index column = 0; column < p.columns; column += kInnerColumns) {
    for (Index row = 0; row < p.rows; row += kDotRows) {
      static_for<kDotRows>([&]<int I>() {
        if (lesser(p.rows - row, kDotRows) != I + 1) return;
        if (p.dtype == DType::u8) return dots_tile<std::uint8_t, true, I + 1>(p, row, column);
        p.zero_points != nullptr ? dots_tile<std::int8_t, true, I + 1>(p, row, column)
                                 : dots_tile<std::int8_t, false, I + 1>(p, row, column);
      });
    }
  }
}

}  // namespace

static constexpr WordProductKernels make_table(Tag<WordProductKernels>) {
  return {.pairs = product_table<Pair>(),
          .quads = product_table<Quad>(),
          .dots = dots,
          .slots_per_pair = kSlotsPerPair,
          .quad_data = kQuadData};
}

template const WordProductKernels& table();

}  // namespace convops::CONVOPS_ISA
