#include "kernels/words/depthwise.h"

#include <cassert>

#include "kernels/bytes.h"
#include "kernels/words/multiply.h"
#include "simd/export.h"

namespace convops::CONVOPS_ISA {
namespace {

// A block's channels lie in four vectors of words, in the order of `round_to_bytes`: shuffles are
// cheap only within 16 bytes, and rounding then undoes what interleaving did.
using Block = Words[4];

// The rows of a block's room. Its words of weights follow them.
enum Row { kStart, kScale, kShift, kWeights };
static_assert(kWeights == kDepthwiseRows);

// Interleaves the first or second half of each 16 bytes of a and b, as values of type T.
template <class T, int Half>
CONVOPS_INLINE Words zip_within(Words a, Words b) {
  constexpr int q = kQuad<T>;
  constexpr auto pick = [](int i) {
    return i / q * q + Half * q / 2 + i % q / 2 + i % 2 * kLanes<T>;
  };
  return reinterpret_cast<Words>(
      shuffle<pick>(reinterpret_cast<Vec<T>>(a), reinterpret_cast<Vec<T>>(b)));
}

// Adds the products of one word of taps. `read(j)` gives the bytes of its tap j.
template <class Word, class Read>
CONVOPS_INLINE void add_word(Block& sums, const Words* weights, const Read& read) {
  using Byte = std::uint8_t;
  constexpr bool kIsQuad = std::is_same_v<Word, Quad>;
  const Words a = read(0), b = read(1), c = kIsQuad ? read(2) : Words{},
              d = kIsQuad ? read(3) : Words{};
  static_for<4>([&]<int I>() __attribute__((always_inline)) {
    const Words two = zip_within<Byte, I / 2>(a, b);
    const Words words = kIsQuad
                            ? zip_within<std::uint16_t, I % 2>(two, zip_within<Byte, I / 2>(c, d))
                            : zip_within<Byte, I % 2>(two, Words{});
    sums[I] = add_products<Word>(sums[I], words, weights[I]);
  });
}

// With a fixed number of taps, their pointers stay in registers. `Taps` is 0 for any other.
template <class Word, bool Flips, int Taps>
class Filter {
  static constexpr int kTapsPerWord = kChannelsIn<Word>;

 public:
  CONVOPS_INLINE explicit Filter(const Depthwise<Word>& job)
      : job_(job),
        words_(ceil_div(Taps > 0 ? Taps : job.tap_count, kTapsPerWord)),
        last_block_(greater(job.channels - kVectorBytes, 0)) {}

  CONVOPS_INLINE void run() const {
    lay_out_blocks();
    if (job_.sums != nullptr)
      return each_output([&](const Block& sums, const Block*, Index at) {
        CONVOPS_UNROLL
        for (int i = 0; i < kLanes<WordSum>; ++i) {
          __builtin_memcpy(job_.sums + at + 4 * i,
                           reinterpret_cast<const char*>(&sums[i % 4]) + i / 4 * 16, 16);
        }
      });
    const ByteRounder rounder(job_.rescaling.rounding);
    const Index count = lesser(job_.channels, kVectorBytes);
    each_output([&](const Block& sums, const Block* rows, Index at) __attribute__((always_inline)) {
      Floats steps[4];
      CONVOPS_UNROLL
      for (int i = 0; i < 4; ++i) {
        steps[i] = fma(__builtin_convertvector(reinterpret_cast<Ints>(sums[i]), Floats),
                       reinterpret_cast<Floats>(rows[kScale][i]),
                       reinterpret_cast<Floats>(rows[kShift][i]));
      }
      store_bytes(job_.bytes + at, rounder.interleaved(steps), count);
    });
  }

 private:
  // Calls `body(channel, rows)`. The last block overlaps the one before it.
  template <class Body>
  CONVOPS_INLINE void each_block(const Body& body) const {
    auto* rows = reinterpret_cast<Block*>(job_.room);
    for (Index c = 0; c < job_.channels; c += kVectorBytes, rows += kWeights + words_) {
      body(lesser(c, last_block_), rows);
    }
  }

  // `pixel(tap)` is where the channels of a tap start.
  template <class Pixel>
  CONVOPS_INLINE void add_taps(Block& sums, const Block* rows, Index channel,
                               const Pixel& pixel) const {
    const auto add = [&](Index word) __attribute__((always_inline)) {
      add_word<Word>(sums, rows[kWeights + word], [&](int j) __attribute__((always_inline)) {
        const std::uint8_t* bytes = pixel(word * kTapsPerWord + j) + channel;
        return pinned(load_as<Words>(bytes) ^ (Flips ? 0x80808080 : 0));
      });
    };
    if constexpr (Taps > 0) {
      static_for<ceil_div(Taps, kTapsPerWord)>([&]<int I>()
                                                   __attribute__((always_inline)) { add(I); });
    } else {
      for (Index word = 0; word < words_; ++word) add(word);
    }
  }

  CONVOPS_INLINE void lay_out_blocks() const {
    each_block([&](Index channel, Block* rows) __attribute__((always_inline)) {
      const auto lay_out = [&](Index row, const void* values) __attribute__((always_inline)) {
        CONVOPS_UNROLL
        for (int i = 0; i < 4; ++i) {
          rows[row][i] = reinterpret_cast<Words>(
              load_quads(static_cast<const WordSum*>(values) + channel + 4 * i, 64));
        }
      };
      for (Index w = 0; w < words_; ++w)
        lay_out(kWeights + w, job_.weights + w * job_.weight_pitch);
      if (job_.sums == nullptr) {
        lay_out(kScale, job_.rescaling.scale);
        lay_out(kShift, job_.rescaling.shift);
      }
      // The data keeps its zero point, so the sums start from minus what that adds to them.
      Block sums = {};
      add_taps(sums, rows, channel, [&](Index) { return job_.padding; });
      CONVOPS_UNROLL
      for (int i = 0; i < 4; ++i) rows[kStart][i] = -sums[i];
    });
  }

  // Calls `store(sums, rows, offset in the target)`.
  template <class Store>
  CONVOPS_INLINE void each_output(const Store& store) const {
    for (Index output = 0; output < job_.outputs; ++output) {
      const std::uint8_t* const* window = job_.pixels + job_.steps[output];
      const Index place = job_.places[output];
      const std::uint8_t* fixed[Taps + 1] = {};
      CONVOPS_UNROLL
      for (int tap = 0; tap < Taps; ++tap) fixed[tap] = window[job_.taps[tap]];
      const auto pixel = [&](Index tap) __attribute__((always_inline)) {
        return Taps > 0 ? fixed[lesser(tap, Taps - 1)] : window[job_.taps[tap]];
      };
      each_block([&](Index channel, const Block* rows) __attribute__((always_inline)) {
        Block sums = {rows[kStart][0], rows[kStart][1], rows[kStart][2], rows[kStart][3]};
        add_taps(sums, rows, channel, pixel);
        store(sums, rows, place + channel);
      });
    }
  }

  const Depthwise<Word> job_;  // a copy, which no store can alias
  const Index words_, last_block_;
};

template <class Word, bool Flips, int Taps>
[[gnu::noinline]] void run_filter(const Depthwise<Word>& job) {
  Filter<Word, Flips, Taps>(job).run();
}

template <class Word>
void depthwise(const Depthwise<Word>& job) {
  assert(job.channels > 0 && (job.sums == nullptr) != (job.bytes == nullptr));
  assert(job.sums != nullptr || job.rescaling.real == DType::f32);
  constexpr int kUsualTaps = 9;
  const auto run = [&]<bool Flips>() {
    job.tap_count == kUsualTaps ? run_filter<Word, Flips, kUsualTaps>(job)
                                : run_filter<Word, Flips, 0>(job);
  };
  const bool flips = job.dtype != (std::is_same_v<Word, Quad> ? kQuadData : DType::u8);
  flips ? run.template operator()<true>() : run.template operator()<false>();
}

}  // namespace

static constexpr DepthwiseKernels make_table(Tag<DepthwiseKernels>) {
#if defined(CONVOPS_DOT_PRODUCTS)
  return {.pairs = depthwise<Pair>, .quads = depthwise<Quad>};
#else
  return {.pairs = depthwise<Pair>, .quads = nullptr};
#endif
}

template const DepthwiseKernels& table();

}  // namespace convops::CONVOPS_ISA
