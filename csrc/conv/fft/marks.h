// A set of positions in a tile.
#pragma once

#include <algorithm>
#include <bit>
#include <climits>
#include <vector>

#include "conv/tiles/grid.h"
#include "core/scratch.h"
#include "kernels/magnitudes.h"

namespace convops::cpu {

// The marks in so many words, or some number above `most` if there are more than that.
inline Index count_marks(const MarkWord* marks, Index words, Index most) {
  Index count = 0;
  for (Index i = 0; i < words && count <= most; ++i) {
    if (marks[i] != 0) count += std::popcount(marks[i]);
  }
  return count;
}

class Marks {
 public:
  // Empty words on both sides let a shift by up to the whole tile read past its ends.
  explicit Marks(Index positions)
      : words_(round_up(positions / kMarksPerWord, kCacheLine / sizeof(MarkWord))),
        room_(3 * words_ + 1) {}

  static Index bytes_for(Index positions) { return 3 * positions / CHAR_BIT; }

  MarkWord* data() { return &room_[words_]; }
  const MarkWord* data() const { return &room_[words_]; }

  void clear() { std::fill_n(data(), words_, 0); }

  void add(Range positions) {
    for (Index i = positions.begin; i < positions.end();) {
      const Index first = i % kMarksPerWord;
      const Index count = lesser(kMarksPerWord - first, positions.end() - i);
      data()[i / kMarksPerWord] |= ~MarkWord{0} >> (kMarksPerWord - count) << first;
      i += count;
    }
  }

  // Adds position i wherever `other`, which may be this set, has i + shift.
  void include(const Marks& other, Index shift = 0) {
    kernels<MarkKernels>().include(data(), words_, other.data(), shift);
  }
  void intersect(const Marks& other) {
    for (Index i = 0; i < words_; ++i) data()[i] &= other.data()[i];
  }
  void remove(const Marks& other) {
    for (Index i = 0; i < words_; ++i) data()[i] &= ~other.data()[i];
  }

  bool is_empty() const { return count_up_to(0) == 0; }
  Index count_up_to(Index most) const { return count_marks(data(), words_, most); }

  // Calls `body(position)` in rising order.
  template <class Body>
  void for_each(const Body& body) const {
    for (Index i = 0; i < words_; ++i) {
      for (MarkWord word = data()[i]; word != 0; word &= word - 1) {
        body(i * kMarksPerWord + std::countr_zero(word));
      }
    }
  }

 private:
  Index words_;
  std::vector<MarkWord> room_;
};

}  // namespace convops::cpu
