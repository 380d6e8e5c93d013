#include "kernels/byte_gather.h"

#include <cassert>

#include "kernels/bytes.h"
#include "simd/export.h"

namespace convops::CONVOPS_ISA {
namespace {

constexpr int n = kLanes<WordSum>;

// Turns stored bytes, which each lie at the start of their field of a word, into elements of type
// T.
template <class T>
class Decoder {
 public:
  static constexpr int kChannels = kChannelsIn<T>, kFieldBits = 32 / kChannels;

  Decoder(DType dtype, int zero_point)
      : flip_(in_each_field(flip_between(dtype, std::is_same_v<T, Quad> ? kQuadData : DType::u8))),
        zero_(in_each_field(flipped(zero_point, dtype, DType::u8))),
        padding_((*this)(in_each_field(zero_point))) {}

  CONVOPS_INLINE Words operator()(Words stored) const {
    const Words bytes = stored ^ flip_;
    if constexpr (std::is_same_v<T, Quad>) {
      return bytes;
    } else if constexpr (std::is_same_v<T, Pair>) {
      return reinterpret_cast<Words>(reinterpret_cast<Shorts>(bytes) -
                                     reinterpret_cast<Shorts>(zero_));
    } else {
      return reinterpret_cast<Words>(
          __builtin_convertvector(reinterpret_cast<Ints>(bytes - zero_), Floats));
    }
  }

  CONVOPS_INLINE Words padding() const { return padding_; }

 private:
  static Words in_each_field(int byte) {
    WordSum word = 0;
    for (int c = 0; c < kChannels; ++c) word |= (byte & 0xFFU) << c * kFieldBits;
    return broadcast(word);
  }

  Words flip_, zero_, padding_;
};

// Stores `count` elements, of which `make(i)` gives a vector from number i on.
template <class T, class Make>
CONVOPS_INLINE void fill(T* target, Index count, const Make& make) {
  Index i = 0;
  for (; i + n <= count; i += n) store_as(target + i, make(i));
  if (i < count) store_first(reinterpret_cast<WordSum*>(target + i), make(i), count - i);
}

template <class T>
void gather(const Gather<T>& given, const ByteSource& bytes, Index channels, Index channel_stride) {
  const Gather<T> g = given;  // a copy, which no store can alias
  assert(item_size(g.dtype) == 1 && channels > 0 && channels <= kChannelsIn<T>);
  const Decoder<T> decode(g.dtype, bytes.zero_point);
  const std::uintptr_t end = bytes.end;
  for (Index plane = 0; plane < g.planes; ++plane) {
    const auto* source = static_cast<const std::uint8_t*>(g.source) + plane * g.source_plane;
    for (Index line = 0; line < g.line_count; ++line) {
      T* target = g.target + plane * g.target_plane + line * g.target_line;
      for (Index r = 0; r < g.run_count; target += g.runs[r++].count) {
        const Run run = g.runs[r];
        if (g.lines[line] == kZeros || run.offset == kZeros) {
          fill(target, run.count, [&](Index) { return decode.padding(); });
          continue;
        }
        const std::uint8_t* first = source + g.lines[line] + run.offset;
        fill(target, run.count, [&](Index i) __attribute__((always_inline)) {
          Words stored{};
          CONVOPS_UNROLL
          for (int c = 0; c < kChannelsIn<T>; ++c) {
            if (c >= channels) continue;
            const std::uint8_t* p = first + i * run.step + c * channel_stride;
            stored |= load_bytes(p, run.count - i, run.step, end) << c * Decoder<T>::kFieldBits;
          }
          return decode(stored);
        });
      }
    }
  }
}

// A vector of words from adjacent bytes.
template <class Word>
CONVOPS_INLINE Words load_channels(const std::uint8_t* p) {
  if constexpr (std::is_same_v<Word, Quad>) return load_as<Words>(p);
  return reinterpret_cast<Words>(load_widened<std::uint16_t, std::uint8_t>(p));
}

template <class Word>
void gather_pixels(const PixelGather<Word>& given, const ByteSource& bytes) {
  constexpr int kChannels = kChannelsIn<Word>, kAtOnce = n * kChannels;
  const PixelGather<Word> g = given;  // a copy, which no store can alias
  assert(item_size(g.dtype) == 1 && g.span_count > 0);
  const Decoder<Word> decode(g.dtype, bytes.zero_point);
  const std::uintptr_t end = bytes.end;
  const Run span = g.spans[0];
  // Of up to a vector of channels.
  const auto convert_few = [&](const std::uint8_t* source, Index count,
                               Word* target) __attribute__((always_inline)) {
    if (span.step == 1 && (count >= kAtOnce || can_load(source, kAtOnce, end))) {
      return store_as(target, decode(load_channels<Word>(source)));
    }
    std::uint8_t copy[kAtOnce] = {};
    for (Index c = 0; c < lesser(count, kAtOnce); ++c) copy[c] = source[c * span.step];
    store_as(target, decode(load_channels<Word>(copy)));
  };
  const auto convert = [&](const std::uint8_t* source, Index count,
                           Word* target) __attribute__((always_inline)) {
    Index i = 0;
    for (; span.step == 1 && i + kAtOnce <= count; i += kAtOnce, target += n) {
      store_as(target, decode(load_channels<Word>(source + i)));
    }
    for (; i < count; i += kAtOnce, target += n)
      convert_few(source + i * span.step, count - i, target);
  };
  const bool has_no_gaps = span.step == 1 && g.span_count == 1 && g.pitch * kChannels == span.count;
  Word* target = g.target;
  for (Index line = 0; line < g.line_count; ++line) {
    for (Index r = 0; r < g.run_count; target += g.runs[r++].count * g.pitch) {
      const Run run = g.runs[r];
      if (g.lines[line] == kZeros || run.offset == kZeros) {
        fill(target, run.count * g.pitch, [&](Index) { return decode.padding(); });
        continue;
      }
      const std::uint8_t* first = g.source + (g.lines[line] + run.offset + span.offset);
      if (has_no_gaps && run.step == span.count) {
        convert(first, run.count * span.count, target);
      } else if (g.span_count == 1 && span.count <= kAtOnce) {
        for (Index i = 0; i < run.count; ++i)
          convert_few(first + i * run.step, span.count, target + i * g.pitch);
      } else {
        for (Index i = 0; i < run.count; ++i) {
          Word* words = target + i * g.pitch;
          for (const Run* part = g.spans; part != g.spans + g.span_count; ++part) {
            convert(first + (i * run.step + part->offset - span.offset), part->count, words);
            words += ceil_div(part->count, kChannels);
          }
        }
      }
    }
  }
}

}  // namespace

template <class T>
static constexpr ByteGatherKernels<T> make_table(Tag<ByteGatherKernels<T>>) {
  ByteGatherKernels<T> table{.gather = gather<T>, .gather_pixels = nullptr};
  if constexpr (IsWord<T>) table.gather_pixels = gather_pixels<T>;
  return table;
}

template const ByteGatherKernels<float>& table();
template const ByteGatherKernels<Pair>& table();
template const ByteGatherKernels<Quad>& table();

}  // namespace convops::CONVOPS_ISA
