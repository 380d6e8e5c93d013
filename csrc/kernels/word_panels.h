// Packs weights of eight bits into rows of words, with a target channel in each lane.
//
// The bytes of a word may lie anywhere in the filter, but lie alike for every target channel. So
// the pieces that hold them are first transposed as they are, four bytes at a time, and the words
// are then picked from those. Where the target channels are adjacent, each piece is one byte, and
// nothing needs transposing.
#pragma once

#include "core/integers.h"
#include "kernels/word.h"

namespace convops {

// The transposed pieces follow each other, each filled up to whole loads.
constexpr Index kPieceUnit = 16;
static constexpr Index piece_room(Index length) {
  return length == 1 ? 4 : round_up(length, kPieceUnit);
}

// Where a byte of the pieces lies in the kernel's room. The room's first vector holds zeros.
static constexpr Index place_in_room(Index position, Index lanes) {
  return (position / 4 + 1) * 4 * lanes + position % 4;
}
constexpr Index kPlaceOfZero = 0;

template <class Word>
struct WordPanel {
  const std::uint8_t* source;  // of the first target channel
  DType dtype;
  const std::int32_t* zero_points;  // one for each target. Without them the weights are centered.
  Index targets, target_stride;
  const Index* pieces;  // where each starts
  Index piece_count, piece_length;
  const std::int32_t* places;  // of the bytes of each row's words
  Index rows;
  Index bytes_in_order;       // so many at the start of the first piece are those of the first rows
  Word* panel;                // its rows are filled up to whole vectors
  Index pitch, panel_stride;  // the targets beyond one panel's pitch go into the next
  AddressRange readable;      // what a load may reach, besides the pieces
  std::uint8_t* room;         // with a spare vector on either side
};

template <class Word>
struct WordPanelKernels {
  void (*pack)(const WordPanel<Word>&);
};

}  // namespace convops
