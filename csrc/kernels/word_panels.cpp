#include "kernels/word_panels.h"

#include <cassert>

#include "kernels/bytes.h"
#include "simd/export.h"

namespace convops::CONVOPS_ISA {
namespace {

constexpr int n = kLanes<WordSum>;

// Each of the room's vectors gets four adjacent bytes of each of `targets` channels. The first
// `done` bytes are left out.
template <class Word>
CONVOPS_INLINE void transpose_pieces(const WordPanel<Word>& p, const std::uint8_t* source,
                                     Index targets, Index done) {
  const Index stride = p.target_stride, length = p.piece_length;
  const auto can_read = [&](const std::uint8_t* first, Index bytes) {
    const auto address = reinterpret_cast<std::uintptr_t>(first);
    return address + lesser(0, (n - 1) * stride) >= p.readable.begin &&
           address + greater(0, (n - 1) * stride) + bytes <= p.readable.end;
  };
  std::uint8_t* room = p.room + kVectorBytes + done * n;
  for (Index piece = 0; piece < p.piece_count; ++piece, done = 0) {
    const std::uint8_t* first = source + p.pieces[piece];
    const Index whole = length == 1                                     ? 0
                        : can_read(first, round_up(length, kPieceUnit)) ? length
                        : targets == n ? length / kPieceUnit * kPieceUnit
                                       : 0;
    Index i = done;
    for (; i < whole; i += kPieceUnit, room += 4 * kVectorBytes) {
      Floats columns[4];
      load_columns_at<float>(first + i, stride, columns);
      CONVOPS_UNROLL
      for (int j = 0; j < 4; ++j) store_as(room + j * kVectorBytes, columns[j]);
    }
    if (i >= length) continue;
    for (Index target = 0; target < targets; ++target) {
      for (Index j = 0; j < length - i; ++j) {
        room[(j >> 2) * kVectorBytes + 4 * target + (j & 3)] = first[target * stride + i + j];
      }
    }
    room += piece_room(length) / 4 * kVectorBytes - i / 4 * kVectorBytes;
  }
}

// A vector whose lanes have, as their byte number `Byte`, that of their target channel at `place`.
template <int Byte>
CONVOPS_INLINE Words load_moved(const std::uint8_t* room, std::int32_t place) {
  return load_as<Words>(room + place - Byte);
}

// The even int16 of a, and the odd ones of b.
CONVOPS_INLINE Words join_halves(Words a, Words b) {
  constexpr auto pick = [](int i) { return i % 2 * kLanes<std::int16_t> + i; };
  return reinterpret_cast<Words>(
      shuffle<pick>(reinterpret_cast<Shorts>(a), reinterpret_cast<Shorts>(b)));
}

// From signed bytes in the high half of each int16.
CONVOPS_INLINE Words to_pairs(Words high_bytes, Shorts zero_points) {
  return reinterpret_cast<Words>((reinterpret_cast<Shorts>(high_bytes) >> 8) - zero_points);
}

// The address may lie beyond the weights, so it is not formed as a pointer.
CONVOPS_INLINE void prefetch(const void* base, Index offset) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(base) + offset;
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

// Bytes that lie in the order of the rows need no room. Meanwhile this fetches those of the next
// target channels.
template <class Word>
CONVOPS_INLINE void pack_in_order(const WordPanel<Word>& p, const std::uint8_t* source, Index count,
                                  Word* row, WordSum flip, Shorts zero_points) {
  const Index stride = p.target_stride;
  for (Index i = 0; i < count; i += kPieceUnit) {
    const Index next = (n + i / kPieceUnit % 4 * (n / 4)) * stride + i;
    CONVOPS_UNROLL
    for (int j = 0; j < n / 4; ++j) prefetch(source, next + j * stride);
    Floats columns[4];
    load_columns_at<float>(source + i, stride, columns);
    CONVOPS_UNROLL
    for (const Floats column : columns) {
      const Words quads = reinterpret_cast<Words>(column) ^ flip;
      if constexpr (std::is_same_v<Word, Quad>) {
        store_as(row, quads);
        row += p.pitch;
      } else {
        static_for<2>([&]<int Half>() __attribute__((always_inline)) {
          constexpr auto doubled = [](int b) { return b / 4 * 4 + 2 * Half + b % 4 / 2; };
          const auto bytes = reinterpret_cast<Bytes>(quads);
          store_as(row,
                   to_pairs(reinterpret_cast<Words>(shuffle<doubled>(bytes, bytes)), zero_points));
          row += p.pitch;
        });
      }
    }
  }
}

// The zero points of a vector of targets, as signed bytes would have them.
template <class Word>
CONVOPS_INLINE Words load_zero_points(const WordPanel<Word>& p, Index target) {
  if (p.zero_points == nullptr) return Words{};
  return load_as<Words>(p.zero_points + target) + flipped(0, p.dtype, DType::i8);
}

CONVOPS_INLINE Shorts in_both_halves(Words v) {
  return reinterpret_cast<Shorts>(join_halves(v, v << 16));
}

// Calls `body(target, column)` for each vector of targets, with its place in the panels' first row.
template <class Word, class Body>
CONVOPS_INLINE void each_vector(const WordPanel<Word>& p, const Body& body) {
  Word* panel = p.panel;
  for (Index first = 0; first < p.targets; first += p.pitch, panel += p.panel_stride) {
    for (Index i = 0; i < lesser(p.pitch, p.targets - first); i += n) body(first + i, panel + i);
  }
}

// A few rows at a time, so that the filter is read nearly in its own order.
template <class Word>
CONVOPS_INLINE void pack_adjacent_targets(const WordPanel<Word>& p, WordSum flip) {
  constexpr int kChannels = kChannelsIn<Word>, kFieldBits = 32 / kChannels, kRows = 8;
  for (Index first = 0; first < p.rows; first += kRows) {
    const Index rows = lesser(kRows, p.rows - first);
    const std::uint8_t* lines[kRows][kChannels];
    WordSum masks[kRows] = {};  // of the fields that have a channel
    for (Index i = 0; i < rows * kChannels; ++i) {
      const Index piece = p.places[first * kChannels + i] / kVectorBytes - 1;
      lines[i / kChannels][i % kChannels] = p.source + p.pieces[greater(piece, 0)];
      if (piece >= 0)
        masks[i / kChannels] |= ~0U >> (32 - kFieldBits) << i % kChannels * kFieldBits;
      if (const Index next = piece + kRows * kChannels; next < p.piece_count) {
        for (Index t = 0; t < p.targets; t += 64) __builtin_prefetch(p.source + p.pieces[next] + t);
      }
    }
    each_vector(p, [&](Index target, Word* column) __attribute__((always_inline)) {
      const Shorts zeros = in_both_halves(load_zero_points(p, target));
      const auto pack_rows = [&](const auto& load) __attribute__((always_inline)) {
        for (Index r = 0; r < rows; ++r) {
          Words stored{};
          CONVOPS_UNROLL
          for (int c = 0; c < kChannels; ++c)
            stored |= load(lines[r][c] + target) << ((c + 1) * kFieldBits - 8);
          const Words words =
              std::is_same_v<Word, Pair> ? to_pairs(stored ^ flip, zeros) : stored ^ flip;
          store_as(column + (first + r) * p.pitch, words & masks[r]);
        }
      };
      const Index left = p.targets - target;
      left >= n ? pack_rows([](const std::uint8_t* bytes) {
        return load_widened<WordSum, std::uint8_t>(bytes);
      })
                : pack_rows([&](const std::uint8_t* bytes) {
                    return load_bytes(bytes, left, 1, p.readable.end);
                  });
    });
  }
}

template <class Word>
void pack(const WordPanel<Word>& given) {
  constexpr int kChannels = kChannelsIn<Word>;
  const WordPanel<Word> p = given;  // a copy, which no store can alias
  assert(item_size(p.dtype) == 1 && p.pitch % n == 0);
  assert(p.target_stride != 1 || p.piece_length == 1);
  assert((std::is_same_v<Word, Pair> || p.zero_points == nullptr));
  const WordSum flip = flip_between(p.dtype, DType::i8) * 0x01010101U;
  if (p.target_stride == 1) return pack_adjacent_targets(p, flip);
  each_vector(p, [&](Index target, Word* column) __attribute__((always_inline)) {
    const Words zeros = load_zero_points(p, target);
    store_as(p.room, zeros ^ flip);

    const std::uint8_t* source = p.source + target * p.target_stride;
    const Index targets = lesser(n, p.targets - target);
    const Index done = targets == n ? p.bytes_in_order / kPieceUnit * kPieceUnit : 0;
    pack_in_order(p, source + p.pieces[0], done, column, flip, in_both_halves(zeros));
    transpose_pieces(p, source, targets, done);

    const std::int32_t* places = p.places + done;
    Word* row = column + done / kChannels * p.pitch;
    for (Index r = done / kChannels; r < p.rows; ++r, places += kChannels, row += p.pitch) {
      const Words odd = join_halves(load_moved<1>(p.room, places[kChannels / 2 - 1]),
                                    load_moved<3>(p.room, places[kChannels - 1]));
      if constexpr (std::is_same_v<Word, Pair>) {
        store_as(row, to_pairs(odd ^ flip, in_both_halves(zeros)));
      } else {
        const Words even =
            join_halves(load_moved<0>(p.room, places[0]), load_moved<2>(p.room, places[2]));
        store_as(row, ((even & 0x00FF00FF) | (odd & 0xFF00FF00)) ^ flip);
      }
    }
  });
}

}  // namespace

template <class Word>
static constexpr WordPanelKernels<Word> make_table(Tag<WordPanelKernels<Word>>) {
  return {pack<Word>};
}

template const WordPanelKernels<Pair>& table();
template const WordPanelKernels<Quad>& table();

}  // namespace convops::CONVOPS_ISA
