// The Reader of a layer in words, which are what its ranges of channels count.
#pragma once

#include <vector>

#include "conv/tiles/reader.h"

namespace convops::cpu {

// Whatever fills the spare bytes of a group's last word meets weights of zero.
template <class Word>
class WordReader : public PixelRuns {
 public:
  using PixelRuns::PixelRuns;

  Tile<Word> read_planes(Range words, Word* tile, Index pitch) const;
  Tile<Word> read_pixels(Range words, Word* tile, Index pitch);
  Tile<Word> read_rows(Range words, Word* tile) { return read_pixels(words, tile, words.count); }

 private:
  // The channels of the source that some words hold, as far as the end of their first group.
  Range channels_of(Range words) const;

  std::vector<Run> spans_;
};

}  // namespace convops::cpu
