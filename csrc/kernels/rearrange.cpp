#include "kernels/rearrange.h"

#include <cassert>

#include "simd/export.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {
namespace {

// Calls `body(i)` for vectors that cover `count` >= n elements. The last one steps back.
template <int n, class Body>
CONVOPS_INLINE void for_each_vector(Index count, const Body& body) {
  for (Index i = 0;; i = lesser(i + n, count - n)) {
    body(i);
    if (i == count - n) return;
  }
}

// One round of a perfect shuffle of all the vectors' lanes, or of its inverse.
template <bool Interleave, class V, int Ways>
CONVOPS_INLINE void riffle(V (&v)[Ways]) {
  V next[Ways];
  CONVOPS_UNROLL
  for (int k = 0; k < Ways / 2; ++k) {
    if constexpr (Interleave) {
      next[2 * k] = zip<0>(v[k], v[k + Ways / 2]);
      next[2 * k + 1] = zip<1>(v[k], v[k + Ways / 2]);
    } else {
      next[k] = unzip<0>(v[2 * k], v[2 * k + 1]);
      next[k + Ways / 2] = unzip<1>(v[2 * k], v[2 * k + 1]);
    }
  }
  CONVOPS_UNROLL
  for (int k = 0; k < Ways; ++k) v[k] = next[k];
}

// Lines are often short, and shuffles across 16-byte blocks are slow.
template <class Word>
using Words = Vector<Word, 16>;

// Between `Ways` dense lines, at `lines` from one pointer, and their interleaving at the other.
template <bool Interleave, int Ways, class Word>
CONVOPS_INLINE void shuffle_lines(const Word* src, Word* dst, const Index (&lines)[4],
                                  Index count) {
  constexpr int n = kQuad<Word>;
  for_each_vector<n>(count, [&](Index i) __attribute__((always_inline)) {
    Words<Word> v[Ways];
    CONVOPS_UNROLL
    for (int k = 0; k < Ways; ++k) {
      v[k] = load_as<Words<Word>>(src + (Interleave ? lines[k] + i : i * Ways + k * n));
    }
    riffle<Interleave>(v);
    if constexpr (Ways == 4) riffle<Interleave>(v);
    CONVOPS_UNROLL
    for (int k = 0; k < Ways; ++k) {
      store_as(dst + (Interleave ? i * Ways + k * n : lines[k] + i), v[k]);
    }
  });
}

template <class Word, class Body>
CONVOPS_INLINE void for_each_line(CopyLoop outer, CopyLoop inner, const Word* src, Word* dst,
                                  const Body& body) {
  for (Index i = 0; i < outer.count; ++i) {
    for (Index j = 0; j < inner.count; ++j) {
      body(src + i * outer.src + j * inner.src, dst + i * outer.dst + j * inner.dst);
    }
  }
}

// Does the copy if the destination (or else the source) interleaves two or four dense lines.
template <bool Interleave, class Word>
bool try_shuffle(const CopyBlock& block, const Word* src, Word* dst) {
  const auto mixed = [](const CopyLoop& loop) { return Interleave ? loop.dst : loop.src; };
  const auto apart = [](const CopyLoop& loop) { return Interleave ? loop.src : loop.dst; };
  const auto [outer, rows, columns, line] = block;
  const Index ways = mixed(line), count = line.count;
  const bool with_rows = ways == 4 && columns.count == 2 && rows.count == 2 && mixed(rows) == 2;
  if (count < kQuad<Word> || apart(line) != 1 || mixed(columns) != 1) return false;
  if (!with_rows && (ways != columns.count || (ways != 2 && ways != 4))) return false;
  const Index step = apart(columns), half = with_rows ? apart(rows) : 2 * step;
  const Index lines[4] = {0, step, half, half + step};
  for_each_line(outer, with_rows ? CopyLoop{} : rows, src, dst, [&](const Word* from, Word* to) {
    ways == 2 ? shuffle_lines<Interleave, 2>(from, to, lines, count)
              : shuffle_lines<Interleave, 4>(from, to, lines, count);
  });
  return true;
}

template <class Word>
void copy_words(const CopyBlock& block, const void* source, void* target) {
  const auto* src = static_cast<const Word*>(source);
  auto* dst = static_cast<Word*>(target);
  if (try_shuffle<true>(block, src, dst) || try_shuffle<false>(block, src, dst)) return;
  const CopyLoop columns = block.columns, line = block.line;
  const bool dense = line.src == 1 && line.dst == 1 && line.count >= kLanes<Word>;
  for_each_line(block.outer, block.rows, src, dst, [&](const Word* row, Word* target_row) {
    for_each_line({}, columns, row, target_row, [&](const Word* from, Word* to) {
      if (dense) {
        for_each_vector<kLanes<Word>>(line.count, [&](Index i) { store(to + i, load(from + i)); });
      } else {
        _Pragma("GCC unroll 4") for (Index i = 0; i < line.count; ++i) {
          store_as(to + i * line.dst, load_as<Word>(from + i * line.src));
        }
      }
    });
  });
}

void copy(const CopyBlock& block, Index word_size, const void* src, void* dst) {
  assert(word_size == 1 || word_size == 2 || word_size == 4 || word_size == 8);
  if (word_size == 1) return copy_words<std::uint8_t>(block, src, dst);
  if (word_size == 2) return copy_words<std::uint16_t>(block, src, dst);
  if (word_size == 4) return copy_words<std::uint32_t>(block, src, dst);
  return copy_words<std::uint64_t>(block, src, dst);
}

}  // namespace

static constexpr RearrangeKernels make_table(Tag<RearrangeKernels>) { return {copy}; }

template const RearrangeKernels& table();

}  // namespace convops::CONVOPS_ISA
