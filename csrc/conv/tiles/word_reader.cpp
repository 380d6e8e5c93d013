#include "conv/tiles/word_reader.h"

#include "core/isa.h"
#include "core/scratch.h"

namespace convops::cpu {

template <class Word>
Range WordReader<Word>::channels_of(Range words) const {
  const Index group = words.begin / layer_.source_channels;
  const Index first = words.begin % layer_.source_channels * kChannelsIn<Word>;
  return {group * layer_.stored_channels + first,
          lesser(words.count * kChannelsIn<Word>, layer_.stored_channels - first)};
}

template <class Word>
Tile<Word> WordReader<Word>::read_planes(Range words, Word* tile, Index pitch) const {
  for (Index i = 0; i < words.count; ++i) {
    const Range channels = channels_of({words.begin + i, 1});
    kernels<ByteGatherKernels<Word>>().gather(
        {.source = tensor_.at(channels.begin * tensor_.channel_stride),
         .dtype = tensor_.dtype,
         .lines = lines_.data(),
         .line_count = count_of(lines_),
         .runs = runs_.data(),
         .run_count = count_of(runs_),
         .target = tile + i * pitch,
         .target_line = line_length_},
        bytes_, channels.count, tensor_.channel_stride);
  }
  return {tile, 1, pitch};
}

template <class Word>
Tile<Word> WordReader<Word>::read_pixels(Range words, Word* tile, Index pitch) {
  if (!tensor_.interleaved && tensor_.channel_stride != 1) {
    const Index block = lesser(words.count, kCacheLine / sizeof(Word));
    const Index plane = spread_pitch<Word>(pixel_count_, 1);
    const Scratch<Word> buffer(block * plane);
    for_each_part(words, block, [&](Range part) {
      read_planes(part, buffer.data(), plane);
      transpose<Word>({.source = buffer.data(),
                       .source_pitch = plane,
                       .rows = part.count,
                       .columns = pixel_count_,
                       .target = tile + part.begin - words.begin,
                       .target_pitch = pitch});
    });
    return {tile, pitch, 1};
  }
  // Groups that fill their last words are as good as one.
  const Index stride = tensor_.channel_stride;
  spans_.clear();
  for (Range rest = words; rest.count > 0;) {
    const Range channels = channels_of(rest);
    if (spans_.empty() || spans_.back().count % kChannelsIn<Word> != 0) {
      spans_.push_back({.offset = channels.begin * stride, .step = stride, .count = 0});
    }
    spans_.back().count += channels.count;
    const Index taken = ceil_div(channels.count, kChannelsIn<Word>);
    rest = {rest.begin + taken, rest.count - taken};
  }
  kernels<ByteGatherKernels<Word>>().gather_pixels(
      {.source = static_cast<const std::uint8_t*>(tensor_.data),
       .dtype = tensor_.dtype,
       .lines = lines_.data(),
       .line_count = count_of(lines_),
       .runs = runs_.data(),
       .run_count = count_of(runs_),
       .spans = spans_.data(),
       .span_count = count_of(spans_),
       .target = tile,
       .pitch = pitch},
      bytes_);
  return {tile, pitch, 1};
}

template class WordReader<Pair>;
template class WordReader<Quad>;

}  // namespace convops::cpu
