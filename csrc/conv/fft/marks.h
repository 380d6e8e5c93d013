// A set of positions in a tile.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "conv/tiles/grid.h"
#include "core/scratch.h"
#include "kernels/magnitudes.h"

namespace convops::cpu {

// Calls `body(position)` for each mark in so many words.
template <class Body>
void for_each_mark(const MarkWord* words, Index count, const Body& body) {
  for (Index i = 0; i < count; ++i) {
    for (MarkWord word = words[i]; word != 0; word &= word - 1) {
      body(i * kMarksPerWord + std::countr_zero(word));
    }
  }
}

class Marks {
 public:
  // Empty words on both sides let a shift by up to the whole tile read past its ends.
  explicit Marks(Index positions)
      : words_(round_up(positions / kMarksPerWord, kCacheLine / sizeof(MarkWord))),
        room_(3 * words_ + 1) {}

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
  // The size of the set, or some number above `most` if it is larger than that.
  Index count_up_to(Index most) const {
    Index count = 0;
    for (Index i = 0; i < words_ && count <= most; ++i) {
      if (data()[i] != 0) count += std::popcount(data()[i]);
    }
    return count;
  }

  template <class Body>
  void for_each(const Body& body) const {
    for_each_mark(data(), words_, body);
  }

 private:
  Index words_;
  std::vector<MarkWord> room_;
};

}  // namespace convops::cpu
