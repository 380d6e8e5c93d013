#include "elementwise/reorder.h"

#include "core/axis_order.h"
#include "elementwise/elementwise.h"
#include "elementwise/pieces.h"
#include "kernels/transpose.h"

namespace convops::cpu {
namespace {

// A tile has runs of these many bytes in either array, and it stays in L2.
constexpr Index kReadBytes = 512, kWrittenBytes = 2048, kTileBytes = 256 << 10;
constexpr Index kRunsAhead = 8;
constexpr Index kShortestRun = 8;  // elements: with fewer, a walk along the target is as fast

// Some axes, whose positions are counted with the first axis as the lowest digit.
struct Axes {
  void add(const Array& array, int axis) {
    axes[rank++] = axis;
    count *= array.shape[axis];
  }
  bool has(int axis) const { return std::find(axes, axes + rank, axis) != axes + rank; }

  // Between the positions of the first axis.
  Index step(const Array& array) const { return array.strides[axes[0]]; }

  Index offset(const Array& array, Index position) const {
    Index total = 0;
    for (int i = 0; i < rank; position /= array.shape[axes[i++]]) {
      total += position % array.shape[axes[i]] * array.strides[axes[i]];
    }
    return total;
  }

  // Takes the axes that continue these in `array`, but not `others`, up to about `enough`
  // positions.
  void extend(const Array& array, const Axes& others, Index enough) {
    const AxisOrder order(array);
    for (int place = 0; place < array.rank && count < enough; ++place) {
      const int axis = order[place];
      const bool is_free = array.shape[axis] > 1 && !has(axis) && !others.has(axis);
      if (is_free && array.strides[axis] == count * step(array)) add(array, axis);
    }
  }

  int axes[kMaxRank] = {}, rank = 0;
  Index count = 1;
};

// Calls `body(i, start)` for `count` runs of `length` elements, at the positions of `axes` from
// `first` on. Runs lie too far apart for the hardware to foresee, so each is fetched in advance.
template <class Body>
void for_each_run(const Array& array, const Axes& axes, Index base, Index first, Index count,
                  Index step, Index length, const Body& body) {
  const Index bytes = step == 1 ? length * item_size(array.dtype) : 0;
  char* starts[kRunsAhead] = {};
  for (Index i = 0; i < count + kRunsAhead; ++i) {
    char*& start = starts[i % kRunsAhead];
    if (i >= kRunsAhead) body(i - kRunsAhead, start);
    if (i >= count) continue;
    start = static_cast<char*>(array.at(base + axes.offset(array, first + i)));
    for (Index byte = 0; byte < bytes; byte += kCacheLine) __builtin_prefetch(start + byte);
  }
}

// Two arrays as a batch of matrices, whose columns are evenly spaced in the source, and whose rows
// are so in the target. Either may span several axes, since the fastest one alone may be short.
template <class T>
class Transposition {
 public:
  Transposition(const Array& from, const Array& to, bool accumulate)
      : from_(from), to_(to), accumulate_(accumulate) {
    columns_.add(from, fastest_axis(from));
    rows_.add(to, fastest_axis(to));
    columns_.extend(from, rows_, kReadBytes / kItem);
    rows_.extend(to, columns_, kWrittenBytes / kItem);
    columns_.extend(from, rows_, kTileBytes / kItem / rows_.count);
    const AxisOrder order(from);
    for (int place = 0; place < from.rank; ++place) {
      const int axis = order[place];
      if (!columns_.has(axis) && !rows_.has(axis)) matrices_.add(from, axis);
    }
    height_ = round_up(even_part(rows_.count, kWrittenBytes / kItem), kLine);
    width_ = round_up(even_part(columns_.count, kTileBytes / kItem / height_), kLine);
  }

  bool pays() const { return lesser(rows_.count, columns_.count) >= kShortestRun; }

  void run() const {
    const Index wide = ceil_div(columns_.count, width_), high = ceil_div(rows_.count, height_);
    const Index tiles = matrices_.count * high * wide;
    parallel_workers(tiles, static_cast<double>(to_.size()), [&](TaskQueue& queue) {
      const Scratch<T> read(height_ * pitch(width_)), turned(width_ * pitch(height_));
      for (Index tile = 0; queue.next(tile);) {
        move(tile / wide / high, tile / wide % high * height_, tile % wide * width_, read.data(),
             turned.data());
      }
    });
  }

 private:
  static constexpr Index kItem = sizeof(T), kLine = kCacheLine / kItem;

  // An odd number of cache lines, so that the rows of a tile fall into different cache sets.
  static Index pitch(Index count) { return (count / kLine | 1) * kLine; }

  void move(Index matrix, Index row, Index column, T* read, T* turned) const {
    const auto& kernel = kernels<RowKernels<T>>();
    const Index height = lesser(height_, rows_.count - row);
    const Index width = lesser(width_, columns_.count - column);
    const Index source = matrices_.offset(from_, matrix) + column * columns_.step(from_);
    for_each_run(
        from_, rows_, source, row, height, columns_.step(from_), width, [&](Index i, void* run) {
          kernel.load(run, from_.dtype, columns_.step(from_), width, read + i * pitch(width_));
        });
    kernels<TransposeKernels<T>>().transpose({.source = read,
                                              .source_pitch = pitch(width_),
                                              .rows = height,
                                              .columns = width,
                                              .target = turned,
                                              .target_pitch = pitch(height_)});
    const Index target = matrices_.offset(to_, matrix) + row * rows_.step(to_);
    for_each_run(to_, columns_, target, column, width, rows_.step(to_), height,
                 [&](Index j, void* run) {
                   kernel.store(turned + j * pitch(height_), height, run, to_.dtype,
                                rows_.step(to_), accumulate_);
                 });
  }

  const Array &from_, &to_;
  const bool accumulate_;
  Axes columns_, rows_, matrices_;
  Index width_ = 1, height_ = 1;  // of a tile
};

bool repeats_elements(const Array& array) {
  for (int axis = 0; axis < array.rank; ++axis) {
    if (array.shape[axis] > 1 && array.strides[axis] == 0) return true;
  }
  return false;
}

bool has_an_order(const Array& array) { return array.size() > 1 && !repeats_elements(array); }

}  // namespace

bool is_permuted(const Array& array) {
  if (!has_an_order(array)) return false;
  const AxisOrder order(array);
  const bool channels_last = fastest_axis(array) == 1;
  for (int place = 0, inner = array.rank; place < array.rank; ++place) {
    const int axis = order[place];
    if (array.shape[axis] == 1 || (axis == 1 && channels_last)) continue;
    if (axis > inner) return true;
    inner = axis;
  }
  return false;
}

bool run_crosswise(const Array& a, const Array& b) {
  return has_an_order(a) && has_an_order(b) && fastest_axis(a) != fastest_axis(b);
}

bool copy_by_transposing(DType arithmetic, const Array& from, const Array& to, bool accumulate) {
  return run_crosswise(from, to) && with_arithmetic(arithmetic, [&]<class T>(T) {
           const Transposition<T> transposition(from, to, accumulate);
           if (transposition.pays()) transposition.run();
           return transposition.pays();
         });
}

StandIn::StandIn(const Array& array, const Array& layout)
    : array_(array),
      room_(have_same_strides(array, layout) ? 0 : array.size() * item_size(array.dtype)),
      view_(array) {
  if (room_.data() == nullptr) return;
  view_.data = room_.data();
  std::copy_n(layout.strides, array.rank, view_.strides);
}

const Array& StandIn::read() const {
  copy(array_, view_);
  return view_;
}

void StandIn::write() const { copy(view_, array_); }

void StandIn::copy(const Array& from, const Array& to) const {
  if (room_.data() == nullptr) return;
  apply_epilogue(array_.dtype == DType::f64 ? DType::f64 : DType::f32, from, to, {});
}

}  // namespace convops::cpu
