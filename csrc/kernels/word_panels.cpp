#include "kernels/word_panels.h"

#include <cassert>

#include "kernels/bytes.h"
#include "simd/export.h"

namespace convops::CONVOPS_ISA {
namespace {

constexpr int n = kLanes<WordSum>;

// Each of the room's vectors gets four adjacent bytes of each of `targets` channels.
template <class Word>
CONVOPS_INLINE void transpose_pieces(const WordPanel<Word>& p, const std::uint8_t* source,
                                     Index targets) {
  const Index stride = p.target_stride, length = p.piece_length;
  const auto can_read = [&](const std::uint8_t* first, Index bytes) {
    const auto address = reinterpret_cast<std::uintptr_t>(first);
    return address + lesser(0, (n - 1) * stride) >= p.readable.begin &&
           address + greater(0, (n - 1) * stride) + bytes <= p.readable.end;
  };
  std::uint8_t* room = p.room + kVectorBytes;
  for (Index piece = 0; piece < p.piece_count; ++piece) {
    const std::uint8_t* first = source + p.pieces[piece];
    if (length == 1 && stride == 1 && can_read(first, 1)) {
      store_as(room, load_widened<WordSum, std::uint8_t>(first));
      room += kVectorBytes;
      continue;
    }
    const Index whole = length == 1                                     ? 0
                        : can_read(first, round_up(length, kPieceUnit)) ? length
                        : targets == n ? length / kPieceUnit * kPieceUnit
                                       : 0;
    Index i = 0;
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

template <class Word>
void pack(const WordPanel<Word>& given) {
  const WordPanel<Word> p = given;  // a copy, which no store can alias
  assert(item_size(p.dtype) == 1 && p.pitch >= round_up(p.targets, n));
  assert((std::is_same_v<Word, Pair> || p.zero_points == nullptr));
  const WordSum flip = flip_between(p.dtype, DType::i8) * 0x01010101U;
  for (Index target = 0; target < p.targets; target += n) {
    transpose_pieces(p, p.source + target * p.target_stride, lesser(n, p.targets - target));
    // The zero points, as signed bytes would have them.
    Words zeros{};
    if (p.zero_points != nullptr) {
      zeros = load_as<Words>(p.zero_points + target) + flipped(0, p.dtype, DType::i8);
    }
    store_as(p.room, zeros ^ flip);
    const auto zero_pairs = reinterpret_cast<Shorts>(join_halves(zeros, zeros << 16));

    const std::int32_t* places = p.places;
    Word* row = p.panel + target;
    for (Index r = 0; r < p.rows; ++r, places += kChannelsIn<Word>, row += p.pitch) {
      const Words odd = join_halves(load_moved<1>(p.room, places[kChannelsIn<Word> / 2 - 1]),
                                    load_moved<3>(p.room, places[kChannelsIn<Word> - 1]));
      if constexpr (std::is_same_v<Word, Pair>) {
        store_as(row, (reinterpret_cast<Shorts>(odd ^ flip) >> 8) - zero_pairs);
      } else {
        const Words even =
            join_halves(load_moved<0>(p.room, places[0]), load_moved<2>(p.room, places[2]));
        store_as(row, ((even & 0x00FF00FF) | (odd & 0xFF00FF00)) ^ flip);
      }
    }
  }
}

}  // namespace

template <class Word>
static constexpr WordPanelKernels<Word> make_table(Tag<WordPanelKernels<Word>>) {
  return {pack<Word>};
}

template const WordPanelKernels<Pair>& table();
template const WordPanelKernels<Quad>& table();

}  // namespace convops::CONVOPS_ISA
