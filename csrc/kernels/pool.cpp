#include "kernels/pool.h"

#include <cassert>

#include "core/threads.h"
#include "simd/export.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {
namespace {

// Vectors of windows in flight: they hide latency, and share the cost of the loops over taps.
constexpr int kBatch = 4;

// Narrow integers get at most 16 lanes, or few rows would be long enough to fill a vector.
template <class T>
constexpr int kWidth = lesser(kLanes<T>, 16);

template <class T>
using Windows = Vector<T, kWidth<T> * sizeof(T)>;

// Three ways to read one tap of neighbouring windows. `in_order` puts what `load` gave, or any
// lane-wise function of it, into the windows' order. `add` takes them in that order.

template <class T>
struct Dense {
  using V = Windows<T>;
  CONVOPS_INLINE V load(const T* p) const { return load_as<V>(p); }
  CONVOPS_INLINE static auto in_order(auto v) { return v; }
  CONVOPS_INLINE void add(T* p, V v) const { store_as(p, load(p) + v); }
};

// A blend of two overlapping loads holds every other element, and reads none past the last. That
// leaves one shuffle for each result, and none for each tap.
template <class T>
struct EveryOther {
  using V = Windows<T>;
  static constexpr int n = kWidth<T>;
  CONVOPS_INLINE V load(const T* p) const {
    return shuffle<[](int i) { return i + i % 2 * n; }>(load_as<V>(p), load_as<V>(p + n - 1));
  }
  CONVOPS_INLINE static auto in_order(auto v) {
    return shuffle<[](int i) { return 2 * i % n + 2 * i / n; }>(v, v);
  }
  CONVOPS_INLINE void add(T* p, V v) const {
    const V low = load_as<V>(p), high = load_as<V>(p + n - 1);
    store_as(p, low + zip<0>(v, V{}));
    store_as(p + n - 1, high + zip<1>(V{}, v));
  }
};

// Any step, and fewer windows than lanes: the spare lanes repeat the last window.
template <class T>
struct ByLane {
  using V = Windows<T>;
  explicit ByLane(const PoolLoop& lanes) : used(lesser(lanes.count, kWidth<T>)) {
    for (int i = 0; i < kWidth<T>; ++i) offsets[i] = lesser(i, used - 1) * lanes.x;
  }
  CONVOPS_INLINE V load(const T* p) const {
    return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
      return V{p[offsets[I]]...};
    }(std::make_integer_sequence<int, kWidth<T>>{});
  }
  CONVOPS_INLINE static auto in_order(auto v) { return v; }
  CONVOPS_INLINE void add(T* p, V v) const {
    for (int i = 0; i < used; ++i) p[offsets[i]] += v[i];
  }

  Index used, offsets[kWidth<T>];
};

template <class T, class Body>
CONVOPS_INLINE void with_reader(const PoolLoop& lanes, const Body& body) {
  if (lanes.count >= kWidth<T> && lanes.x == 1) return body(Dense<T>{});
  if (lanes.count >= kWidth<T> && lanes.x == 2) return body(EveryOther<T>{});
  return body(ByLane<T>(lanes));
}

// Where a vector of windows starts. Its lanes before `fresh` repeat those of the vector before.
struct Place {
  Index x, y, twin, fresh;

  CONVOPS_INLINE void move(const PoolLoop& loop, Index steps) {
    x += steps * loop.x;
    y += steps * loop.y;
    twin += steps * loop.twin;
  }
};

// Lists the vectors of a block, `width` windows each. The last one of a line steps back, so as to
// end with the line.
class Places {
 public:
  static constexpr int kCapacity = 16 * kBatch;

  Places(const PoolBlock& block, Index width) : block_(block), width_(width) {
    const Index taps = block.taps[0].count * block.taps[1].count * block.taps[2].count;
    is_slow_ = taps > 256;
    limit_ = taps > 65536 ? kBatch : kCapacity;
  }

  // Lists the next ones and returns their number. Repeats with no fresh lane fill the last batch.
  [[gnu::noinline]] int refill() {
    if (is_slow_) check_interrupt();
    const PoolLoop lanes = block_.lanes;
    const Index width = width_, last = greater(lanes.count - width, 0);
    int count = 0;
    while (count < limit_ && !done_) {
      Place place = line_;
      place.move(lanes, lane_);
      Index lane = lane_;
      for (const int limit = limit_; lane <= last && count < limit; lane += width) {
        places_[count++] = place;
        place.move(lanes, width);
      }
      if (lane < lanes.count && count < limit_) {
        place.move(lanes, last - lane);
        place.fresh = lane - last;
        places_[count++] = place;
        lane = lanes.count;
      }
      lane_ = lane;
      if (lane >= lanes.count) next_line();
    }
    for (int i = count; i % kBatch != 0; ++i) {
      places_[i] = places_[i - 1];
      places_[i].fresh = width;
    }
    return count;
  }

  const Place& operator[](int i) const { return places_[i]; }

  template <class Body>
  CONVOPS_INLINE void for_each_batch(const Body& body) {
    while (const int count = refill()) {
      for (int i = 0; i < count; i += kBatch) body(places_ + i);
    }
  }

 private:
  void next_line() {
    lane_ = 0;
    for (int level = 0; level < PoolBlock::kOuterLoops; ++level) {
      const PoolLoop& loop = block_.outer[level];
      if (++position_[level] < loop.count) return line_.move(loop, 1);
      line_.move(loop, 1 - loop.count);
      position_[level] = 0;
    }
    done_ = true;
  }

  const PoolBlock& block_;
  Index width_, lane_ = 0, position_[PoolBlock::kOuterLoops] = {};
  int limit_;
  bool is_slow_, done_ = false;
  Place line_{}, places_[kCapacity];
};

// Calls `body(offset in x, offset in the twin)` for the first tap of every row.
template <class Body>
CONVOPS_INLINE void for_each_row(const PoolLoop (&taps)[kMaxPoolAxes], const Body& body) {
  const bool is_slow = taps[0].count * taps[1].count * taps[2].count > 1 << 20;
  for (Index i = 0; i < taps[0].count; ++i) {
    for (Index j = 0; j < taps[1].count; ++j) {
      if (__builtin_expect_with_probability(is_slow, true, 0)) check_interrupt();
      body(i * taps[0].x + j * taps[1].x, i * taps[0].twin + j * taps[1].twin);
    }
  }
}

// The same for every tap.
template <class Body>
CONVOPS_INLINE void for_each_tap(const PoolLoop (&taps)[kMaxPoolAxes], const Body& body) {
  const PoolLoop row = taps[2];
  for_each_row(taps, [&](Index x, Index twin) __attribute__((always_inline)) {
    Index left = row.count;
    do {
      body(x, twin);
      x += row.x;
      twin += row.twin;
    } while (--left > 0);
  });
}

CONVOPS_INLINE auto is_nan(auto v) { return v != v; }  // NOLINT(misc-redundant-expression)

struct Maximum {
  template <class V>
  CONVOPS_INLINE static V start(V first_tap) {
    return first_tap;
  }
  // The comparison lets a NaN in `b` through, and all ones are a NaN.
  template <class V>
  CONVOPS_INLINE V operator()(V a, V b) const {
    using Bits = decltype(a < b);
    return reinterpret_cast<V>(reinterpret_cast<Bits>(a > b ? a : b) | is_nan(a));
  }
  CONVOPS_INLINE static auto finish(auto result, auto /*divisor*/) { return result; }
};

struct Average {
  template <class V>
  CONVOPS_INLINE static V start(V /*first_tap*/) {
    return V{};
  }
  CONVOPS_INLINE auto operator()(auto a, auto b) const { return a + b; }
  CONVOPS_INLINE static auto finish(auto sum, auto divisor) { return sum / divisor; }
};

template <class T>
[[gnu::noinline]] void store_apart(T* y, Windows<T> results, const PoolLoop& lanes) {
  for (Index i = 0; i < lesser(lanes.count, kWidth<T>); ++i) y[i * lanes.y] = results[i];
}

template <class T, class Op>
void fold(const PoolBlock& block, const T* x, T* y) {
  assert(block.lanes.count > 0 && block.taps[2].count > 0);
  const bool dense_results = block.lanes.y == 1 && block.lanes.count >= kWidth<T>;
  const T divisor = static_cast<T>(block.divisor);
  const PoolLoop row = block.taps[2];
  Places places(block, kWidth<T>);
  with_reader<T>(block.lanes, [&](const auto reader) __attribute__((always_inline)) {
    places.for_each_batch([&](const Place* batch) __attribute__((always_inline)) {
      const T* windows[kBatch];
      Windows<T> results[kBatch];
      CONVOPS_UNROLL
      for (int b = 0; b < kBatch; ++b) {
        windows[b] = x + batch[b].x;
        results[b] = Op::start(reader.load(windows[b]));
      }
      for_each_row(block.taps, [&](Index tap, Index) __attribute__((always_inline)) {
        Windows<T> of_row[kBatch];
        CONVOPS_UNROLL
        for (int b = 0; b < kBatch; ++b) of_row[b] = reader.load(windows[b] + tap);
        for (Index i = 1; i < row.count; ++i) {
          CONVOPS_UNROLL
          for (int b = 0; b < kBatch; ++b) {
            of_row[b] = Op{}(of_row[b], reader.load(windows[b] + tap + i * row.x));
          }
        }
        CONVOPS_UNROLL
        for (int b = 0; b < kBatch; ++b) results[b] = Op{}(results[b], of_row[b]);
      });
      CONVOPS_UNROLL
      for (int b = 0; b < kBatch; ++b) {
        const Windows<T> result = reader.in_order(Op::finish(results[b], divisor));
        dense_results ? store_as(y + batch[b].y, result)
                      : store_apart(y + batch[b].y, result, block.lanes);
      }
    });
  });
}

template <class T, class Op>
void fold_along_taps(const PoolBlock& block, const T* x, T* y) {
  assert(block.taps[2].x == 1 && block.taps[2].count >= kWidth<T>);
  using V = Windows<T>;
  constexpr int n = kWidth<T>;
  const Index length = block.taps[2].count, whole = (length - 1) / n * n;
  // A row's last vector steps back; these are the lanes that it then reads a second time.
  decltype(V{} < V{}) repeated;
  for (int i = 0; i < n; ++i) repeated[i] = length - n + i < whole ? -1 : 0;
  Places(block, 1).for_each_batch([&](const Place* batch) __attribute__((always_inline)) {
    V results[kBatch];
    CONVOPS_UNROLL
    for (int b = 0; b < kBatch; ++b) results[b] = Op::start(load_as<V>(x + batch[b].x));
    for_each_row(block.taps, [&](Index row, Index) __attribute__((always_inline)) {
      V of_row[kBatch];
      CONVOPS_UNROLL
      for (int b = 0; b < kBatch; ++b) {
        const V last = load_as<V>(x + batch[b].x + row + length - n);
        of_row[b] = repeated ? Op::start(last) : last;
      }
      for (Index i = 0; i < whole; i += n) {
        CONVOPS_UNROLL
        for (int b = 0; b < kBatch; ++b) {
          of_row[b] = Op{}(of_row[b], load_as<V>(x + batch[b].x + row + i));
        }
      }
      CONVOPS_UNROLL
      for (int b = 0; b < kBatch; ++b) results[b] = Op{}(results[b], of_row[b]);
    });
    CONVOPS_UNROLL
    for (int b = 0; b < kBatch; ++b) {
      y[batch[b].y] = Op::finish(reduce(results[b], Op{}), static_cast<T>(block.divisor));
    }
  });
}

template <class T>
using Offsets = decltype(Windows<T>{} < Windows<T>{});

template <class T>
CONVOPS_INLINE Offsets<T> in_every_lane(Index offset) {
  return Offsets<T>{} + static_cast<std::remove_cvref_t<decltype(Offsets<T>{}[0])>>(offset);
}

// How a window's first maximum is told: by the twin's offset from the first tap, or by the number
// of taps before it.
enum class Told { by_offset, by_count };

// Calls `body(batch, where, maxima)`.
template <Told How, class T, class Body>
CONVOPS_INLINE void for_each_maximum(const PoolBlock& block, const T* x, const Body& body) {
  Places places(block, kWidth<T>);
  with_reader<T>(block.lanes, [&](const auto reader) __attribute__((always_inline)) {
    places.for_each_batch([&](const Place* batch) __attribute__((always_inline)) {
      Windows<T> best[kBatch];
      Offsets<T> where[kBatch] = {};
      CONVOPS_UNROLL
      for (int b = 0; b < kBatch; ++b) best[b] = reader.load(x + batch[b].x);
      Index count = 0;
      for_each_tap(block.taps, [&](Index tap, Index twin_tap) __attribute__((always_inline)) {
        const Offsets<T> here = in_every_lane<T>(How == Told::by_count ? count++ : twin_tap);
        CONVOPS_UNROLL
        for (int b = 0; b < kBatch; ++b) {
          const Windows<T> value = reader.load(x + batch[b].x + tap);
          const Offsets<T> stays = (value <= best[b]) | is_nan(best[b]);
          where[b] = stays ? where[b] : here;
          best[b] = stays ? best[b] : value;
        }
      });
      CONVOPS_UNROLL
      for (int b = 0; b < kBatch; ++b) {
        where[b] = reader.in_order(where[b]);
        best[b] = reader.in_order(best[b]);
      }
      body(batch, where, best);
    });
  });
}

// Calls `body(offset in y, offset in the twin)` once for each window of a batch.
template <class T, class Body>
CONVOPS_INLINE void for_each_lane(PoolLoop lanes, const Place* batch,
                                  const Offsets<T> (&where)[kBatch], const Body& body) {
  std::remove_cvref_t<decltype(Offsets<T>{}[0])> found[kBatch][kWidth<T>];
  CONVOPS_UNROLL
  for (int b = 0; b < kBatch; ++b) store_as(found[b], where[b]);
  const Index used = lesser(lanes.count, kWidth<T>);
  for (int b = 0; b < kBatch; ++b) {
    const Place place = batch[b];
    for (Index i = place.fresh; i < used; ++i) {
      body(place.y + i * lanes.y, place.twin + i * lanes.twin + found[b][i]);
    }
  }
}

template <class T>
CONVOPS_INLINE Windows<T> lane_numbers() {
  Windows<T> numbers;
  for (int i = 0; i < kWidth<T>; ++i) numbers[i] = static_cast<T>(i);
  return numbers;
}

template <class T>
void select_at_max(const PoolBlock& block, const T* x, const T* twin, T* y) {
  for_each_maximum<Told::by_offset>(
      block, x, [&](const Place* batch, const auto& where, const auto&) {
        for_each_lane<T>(block.lanes, batch, where,
                         [=](Index window, Index tap) { y[window] = twin[tap]; });
      });
}

// Where windows are small and lie side by side, adding a vector at every tap, with zeros in the
// lanes whose maximum is elsewhere, takes fewer steps than adding one value for each window.
template <class T>
void add_at_max(const PoolBlock& block, const T* x, const T* gy, T* twin) {
  using V = Windows<T>;
  const PoolLoop lanes = block.lanes;
  const Index taps = block.taps[0].count * block.taps[1].count * block.taps[2].count;
  const bool by_vector =
      lanes.count >= kWidth<T> && lanes.y == 1 && lanes.twin == 1 && taps <= 2 * kWidth<T>;
  const V numbers = lane_numbers<T>();
  for_each_maximum<Told::by_offset>(
      block, x,
      [&](const Place* batch, const auto& where, const auto&) __attribute__((always_inline)) {
        if (!by_vector) {
          return for_each_lane<T>(lanes, batch, where,
                                  [=](Index window, Index tap) { twin[tap] += gy[window]; });
        }
        V gradients[kBatch];
        T* windows[kBatch];
        CONVOPS_UNROLL
        for (int b = 0; b < kBatch; ++b) {
          gradients[b] =
              numbers < static_cast<T>(batch[b].fresh) ? V{} : load_as<V>(gy + batch[b].y);
          windows[b] = twin + batch[b].twin;
        }
        for_each_tap(block.taps, [&](Index, Index tap) __attribute__((always_inline)) {
          const Offsets<T> here = in_every_lane<T>(tap);
          CONVOPS_UNROLL
          for (int b = 0; b < kBatch; ++b) {
            Dense<T>{}.add(windows[b] + tap, where[b] == here ? gradients[b] : V{});
          }
        });
      });
}

template <class T>
void find_maxima(const PoolBlock& block, const T* x, T* y, T* taps) {
  const bool dense_results = block.lanes.y == 1 && block.lanes.count >= kWidth<T>;
  const auto write = [&](T* first, Windows<T> values) __attribute__((always_inline)) {
    dense_results ? store_as(first, values) : store_apart(first, values, block.lanes);
  };
  for_each_maximum<Told::by_count>(block, x,
                                   [&](const Place* batch, const auto& where, const auto& maxima)
                                       __attribute__((always_inline)) {
                                         CONVOPS_UNROLL
                                         for (int b = 0; b < kBatch; ++b) {
                                           write(y + batch[b].y, maxima[b]);
                                           write(taps + batch[b].y,
                                                 __builtin_convertvector(where[b], Windows<T>));
                                         }
                                       });
}

// It chooses between vectors and single values as add_at_max does.
template <class T>
void add_at_taps(const PoolBlock& block, const T* gy, const T* taps, T* gx) {
  using V = Windows<T>;
  assert(block.taps[0].count * block.taps[1].count * block.taps[2].count <= kMostNotedTaps);
  const PoolLoop lanes = block.lanes;
  Index offsets[kMostNotedTaps], count = 0;
  for_each_tap(block.taps, [&](Index tap, Index) { offsets[count++] = tap; });
  const bool by_vector =
      lanes.count >= kWidth<T> && lanes.y == 1 && lanes.x == 1 && count <= 2 * kWidth<T>;
  const V numbers = lane_numbers<T>();
  Places places(block, kWidth<T>);
  while (const int listed = places.refill()) {
    for (int i = 0; i < listed; ++i) {
      const Place place = places[i];
      if (!by_vector) {
        for (Index lane = place.fresh; lane < lesser(lanes.count, kWidth<T>); ++lane) {
          const Index window = place.y + lane * lanes.y;
          gx[place.x + lane * lanes.x + offsets[static_cast<int>(taps[window])]] += gy[window];
        }
        continue;
      }
      const V gradient = numbers < static_cast<T>(place.fresh) ? V{} : load_as<V>(gy + place.y);
      V ahead = load_as<V>(taps + place.y);
      for (Index tap = 0; tap < count; ++tap, ahead -= 1) {
        Dense<T>{}.add(gx + place.x + offsets[tap], ahead == 0 ? gradient : V{});
      }
    }
  }
}

// Takes one tap of many windows at a time: a load that straddles two recent stores has to wait.
template <class T>
void spread(const PoolBlock& block, const T* gy, T* gx) {
  using V = Windows<T>;
  const PoolLoop lanes = block.lanes;
  const Index used = lesser(lanes.count, kWidth<T>);
  const T divisor = static_cast<T>(block.divisor);
  const V numbers = lane_numbers<T>();
  Places places(block, kWidth<T>);
  with_reader<T>(lanes, [&](const auto reader) __attribute__((always_inline)) {
    V shares[Places::kCapacity];
    while (const int count = places.refill()) {
      for (int i = 0; i < count; ++i) {
        const T* source = gy + places[i].y;
        const V gradient = lanes.y == 1 && used == kWidth<T>
                               ? load_as<V>(source)
                               : load_by_lane<V>(source, used, lanes.y);
        shares[i] = numbers < static_cast<T>(places[i].fresh) ? V{} : gradient / divisor;
      }
      for_each_tap(block.taps, [&](Index tap, Index) __attribute__((always_inline)) {
        for (int i = 0; i < count; ++i) reader.add(gx + places[i].x + tap, shares[i]);
      });
    }
  });
}

template <class T>
void spread_along_taps(const PoolBlock& block, const T* gy, T* gx) {
  assert(block.taps[2].x == 1 && block.taps[2].count >= kWidth<T>);
  const Index length = block.taps[2].count;
  Places places(block, 1);
  while (const int count = places.refill()) {
    for (int window = 0; window < count; ++window) {
      const T share = gy[places[window].y] / static_cast<T>(block.divisor);
      for_each_row(block.taps, [&](Index row, Index) {
        T* taps = gx + places[window].x + row;
        Index i = 0;
        for (; i + kLanes<T> <= length; i += kLanes<T>) store(taps + i, load(taps + i) + share);
        for (; i < length; ++i) taps[i] += share;
      });
    }
  }
}

int integer_lanes(DType dtype) {
  return static_cast<int>(lesser(kVectorBytes / item_size(dtype), kWidth<char>));
}

void integer_max(const PoolBlock& block, DType dtype, const void* x, void* y) {
  const auto run = [&]<class T>(T) {
    fold<T, Maximum>(block, static_cast<const T*>(x), static_cast<T*>(y));
  };
  if (dtype == DType::i8) return run(std::int8_t{});
  if (dtype == DType::i16) return run(std::int16_t{});
  if (dtype == DType::i32) return run(std::int32_t{});
  if (dtype == DType::i64) return run(std::int64_t{});
  if (dtype == DType::u8) return run(std::uint8_t{});
  if (dtype == DType::u16) return run(std::uint16_t{});
  if (dtype == DType::u32) return run(std::uint32_t{});
  return run(std::uint64_t{});
}

}  // namespace

template <class T>
static constexpr PoolKernels<T> make_table(Tag<PoolKernels<T>>) {
  return {kWidth<T>,
          fold<T, Maximum>,
          fold<T, Average>,
          fold_along_taps<T, Maximum>,
          fold_along_taps<T, Average>,
          select_at_max<T>,
          add_at_max<T>,
          find_maxima<T>,
          add_at_taps<T>,
          spread<T>,
          spread_along_taps<T>};
}

static constexpr IntegerPoolKernels make_table(Tag<IntegerPoolKernels>) {
  return {integer_lanes, integer_max};
}

template const PoolKernels<float>& table();
template const PoolKernels<double>& table();
template const IntegerPoolKernels& table();

}  // namespace convops::CONVOPS_ISA
