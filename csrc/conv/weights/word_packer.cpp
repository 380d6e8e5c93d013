#include "conv/weights/word_packer.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "conv/tiles/blocking.h"
#include "core/axis_order.h"
#include "core/scratch.h"

namespace convops::cpu {
namespace {

// All that the weights span, or nothing if a gap between them could hold an unreadable page.
AddressRange readable_range(const Array& bytes) {
  const AxisOrder order(bytes);
  Index span = 1;
  for (int place = 0; place < bytes.rank; ++place) {
    const Index length = bytes.shape[order[place]], stride = std::abs(bytes.strides[order[place]]);
    if (length > 1 && stride - span >= kSmallestPage) return {};
    span += (length - 1) * stride;
  }
  return AddressRange::of(bytes.data, 1, bytes.rank, bytes.shape, bytes.strides, 1);
}

// How a target channel's weights are cut into pieces. One has all the taps or a single one, and
// likewise of the source channels.
struct Cut {
  bool joins_taps, joins_channels;
  Index length;
};

// `tap_span` and `channel_span` are the distances from the first to the last of each.
Cut cheapest_cut(Index taps, Index tap_span, Index channels, Index channel_span,
                 bool may_span_gaps) {
  Cut best{};
  double least = std::numeric_limits<double>::infinity();
  for (const bool joins_taps : {true, false}) {
    for (const bool joins_channels : {true, false}) {
      const Index length = 1 + joins_taps * tap_span + joins_channels * channel_span;
      const double loads = 1.0 * (joins_taps ? 1 : taps) * (joins_channels ? 1 : channels) *
                           ceil_div(length, kPieceUnit);
      if (loads < least && (may_span_gaps || !joins_taps))
        least = loads, best = {joins_taps, joins_channels, length};
    }
  }
  return best;
}

}  // namespace

template <IsWord Word>
WordRows<Word>::WordRows(const Layer& layer)
    : layer_(layer),
      lanes_(Registers(layer.arithmetic).lanes),
      readable_(readable_range(filter_array(layer))) {
  fill_offsets(tap_offsets_, layer.lengths(&Axis::taps), layer.filter.strides, layer.rank);
}

template <IsWord Word>
void WordRows<Word>::start(Index channels) {
  const Index taps = count_of(tap_offsets_), stride = layer_.filter.source_stride;
  const auto [lowest_tap, highest_tap] = std::ranges::minmax(tap_offsets_);
  const Index lowest_channel = lesser(0, (channels - 1) * stride);
  const Cut cut = layer_.filter.target_stride == 1
                      ? Cut{.joins_taps = false, .joins_channels = false, .length = 1}
                      : cheapest_cut(taps, highest_tap - lowest_tap, channels,
                                     (channels - 1) * std::abs(stride), readable_.end != 0);
  channels_ = channels;
  piece_length_ = cut.length;

  pieces_ = cut.joins_taps ? std::vector{lowest_tap} : tap_offsets_;
  const Index pieces_per_tap = cut.joins_channels ? 1 : channels, room = piece_room(cut.length);
  add_axis(pieces_, pieces_per_tap, [&](Index tap, Index c) {
    return tap + (cut.joins_channels ? lowest_channel : c * stride);
  });
  channel_step_ = cut.joins_channels ? stride : room;
  tap_positions_.resize(taps);
  for (Index t = 0; t < taps; ++t) {
    tap_positions_[t] =
        (cut.joins_taps ? tap_offsets_[t] - lowest_tap : t * pieces_per_tap * room) -
        (cut.joins_channels ? lowest_channel : 0);
  }
  places_.clear();
  bytes_in_order_ = 0;
  places_.reserve(taps * round_up(channels, kChannelsIn<Word>));
}

template <IsWord Word>
void WordRows<Word>::fill_word() {
  places_.resize(round_up(count_of(places_), kChannelsIn<Word>), kPlaceOfZero);
}

template <IsWord Word>
void WordRows<Word>::pack(Index group, Index first_channel, Range targets, Word* panel, Index pitch,
                          Index stride) const {
  const Filter& filter = layer_.filter;
  const Index end = place_in_room(count_of(pieces_) * piece_room(piece_length_), lanes_);
  const Scratch<std::uint8_t> room(end + 2 * kCacheLine);
  const Index offset = group * filter.group_stride + first_channel * filter.source_stride +
                       targets.begin * filter.target_stride;
  const Index channel = group * layer_.target_channels + targets.begin;
  kernels<WordPanelKernels<Word>>().pack(
      {.source = static_cast<const std::uint8_t*>(filter.at(offset)),
       .dtype = filter.dtype,
       .zero_points = filter.zero_points != nullptr ? filter.zero_points + channel : nullptr,
       .targets = targets.count,
       .target_stride = filter.target_stride,
       .pieces = pieces_.data(),
       .piece_count = count_of(pieces_),
       .piece_length = piece_length_,
       .places = places_.data(),
       .rows = count_of(places_) / kChannelsIn<Word>,
       .bytes_in_order = bytes_in_order_,
       .panel = panel,
       .pitch = pitch,
       .panel_stride = stride,
       .readable = readable_,
       .room = room.data() + kCacheLine});
}

template class WordRows<Pair>;
template class WordRows<Quad>;

}  // namespace convops::cpu
