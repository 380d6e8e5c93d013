// Packs weights of eight bits into words.
#pragma once

#include <vector>

#include "conv/weights/packer.h"
#include "kernels/word_panels.h"

namespace convops::cpu {

// Makes panels whose rows each have a word for every target channel.
template <IsWord Word>
class WordRows {
 public:
  explicit WordRows(const Layer& layer);

  // Begins a new list of rows, for so many source channels at a time.
  void start(Index channels);
  Index channels() const { return channels_; }
  // These list the bytes of each row's words, in order. A tap is counted in a C-order filter.
  void add(Index tap, Index channel) {
    const Index position = tap_positions_[tap] + channel * channel_step_;
    const bool is_next = position == bytes_in_order_ && position == count_of(places_);
    bytes_in_order_ += is_next && position < piece_length_;
    // The kernel reads those bytes only once, but weights that are broadcast repeat them.
    if (!is_next) bytes_in_order_ = lesser(bytes_in_order_, position);
    places_.push_back(static_cast<std::int32_t>(place_in_room(position, lanes_)));
  }
  void fill_word();

  // Targets beyond the `pitch` of one panel go into further panels, `stride` apart.
  void pack(Index group, Index first_channel, Range targets, Word* panel, Index pitch,
            Index stride) const;

 private:
  const Layer& layer_;
  const Index lanes_;
  const AddressRange readable_;
  std::vector<Index> tap_offsets_;  // in the filter
  Index channels_ = 0;
  std::vector<Index> pieces_, tap_positions_;
  Index piece_length_ = 0, channel_step_ = 0, bytes_in_order_ = 0;
  std::vector<std::int32_t> places_;
};

// The panels of a layer in words, which have the layout of any other's.
template <IsWord Word>
class PanelPacker<Word> {
 public:
  PanelPacker(const Layer& layer, const std::vector<Index>& order)
      : layer_(layer), order_(order), rows_(layer) {}

  void pack(Index group, Range words, Range targets, Word* panel, Index pitch, Index stride) {
    const Index first = words.begin * kChannelsIn<Word>;
    const Index channels = lesser(words.count * kChannelsIn<Word>, layer_.stored_channels - first);
    if (channels != rows_.channels()) {
      rows_.start(channels);
      for (const Index tap : order_) {
        for (Index c = 0; c < channels; ++c) rows_.add(tap, c);
        rows_.fill_word();
      }
    }
    rows_.pack(group, first, targets, panel, pitch, stride);
  }

 private:
  const Layer& layer_;
  const std::vector<Index>& order_;  // The taps that it leaves out are never read.
  WordRows<Word> rows_;
};

}  // namespace convops::cpu
