// With the factors in lowest terms, every `down` samples give `up` outputs: a period. The output at
// one place in a period always has the same taps. So a task transposes its samples, to have a row
// for each place in a period and a column for each period. Each row of outputs is then a sum over
// a list of taps, and the rows are transposed back.
#include "filters/polyphase.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "conv/tiles/partition.h"
#include "core/padding.h"
#include "filters/tuning.h"
#include "kernels/convert.h"
#include "kernels/rows.h"
#include "kernels/taps.h"

namespace convops::cpu::filters {
namespace {

// The value at any position of a signal of `length` samples, of which `sample(i)` gives those
// inside.
template <class Sample>
double extended(const Polyphase& problem, Index length, Index at, const Sample& sample) {
  const Index last = length - 1, end = at < 0 ? 0 : last;
  const auto copied = [&](PaddingMode mode) {
    return sample(padded_source(at, length, mode, greater(-at, 0), greater(at, 0)));
  };
  switch (problem.extension) {
    case Extension::constant:
      return problem.fill;
    case Extension::reflect:
    case Extension::symmetric:
    case Extension::edge:
    case Extension::wrap:
      return copied(static_cast<PaddingMode>(problem.extension));
    case Extension::antisymmetric:
      return floor_mod(at, 2 * length) < length ? copied(PaddingMode::symmetric)
                                                : -copied(PaddingMode::symmetric);
    case Extension::antireflect: {
      if (last == 0) return sample(0);
      // Two turns move the signal along by twice its length and twice its rise.
      const double value = copied(PaddingMode::reflect);
      const Index turn = floor_div(at, last);
      if (turn == -1 || turn == 1) return 2 * sample(end) - value;
      const double risen = 2.0 * floor_div(turn, 2) * (sample(last) - sample(0));
      return risen + (turn % 2 == 0 ? value : 2 * sample(last) - value);
    }
    case Extension::smooth:
    case Extension::line: {
      if (last == 0) return sample(0);
      const Index step = problem.extension == Extension::line ? last : 1;
      const Index other = at < 0 ? step : last - step;
      return sample(end) + (at - end) * (sample(end) - sample(other)) / (end - other);
    }
  }
  __builtin_unreachable();
}

// The sizes of a task, and the taps of each place in a period.
template <class T>
class Periods {
 public:
  Periods(const Polyphase& problem, const Array& h, const Array& x, const Array& y)
      : problem(problem), x(x), y(y) {
    const Index common = std::gcd(problem.up, problem.down), length = y.shape[1];
    // A lone period needs only the places that the result has, and the samples that they read.
    up = lesser(problem.up / common, length);
    count = ceil_div(length, up);
    first_sample = floor_div(problem.shift - (h.shape[0] - 1), problem.up);
    const Index span =
        floor_div((up - 1) * problem.down + problem.shift, problem.up) - first_sample + 1;
    down = count > 1 ? problem.down / common : 1;
    extra = ceil_div(span, down) - 1;
    rows = lesser(down, span);

    channels =
        x.shape[2] >= tuning::kShortestLine ? even_part(x.shape[2], tuning::kFewestResampled) : 1;
    const Index fitting = tuning::kResampledBytes / sizeof(T) / greater(up, down);
    const Index most = greater(tuning::kMostResampledBytes / sizeof(T) / greater(up, down), 1);
    const Index wanted = round_up(greater(fitting, 1), tuning::kFewestResampled);
    per_task = lesser(count, greater(lesser(wanted, most) / channels, greater(extra, 1)));
    source_pitch = spread_pitch<T>((per_task + extra) * channels, 1);
    target_pitch = spread_pitch<T>(per_task * channels, 1);
    list_taps(h);
  }

  TapList<T> taps(Index place) const {
    const Index first = starts_[place];
    return {starts_[place + 1] - first, offsets_.data() + first, weights_.data() + first};
  }

  Index task_count() const {
    return x.shape[0] * ceil_div(count, per_task) * ceil_div(x.shape[2], channels);
  }
  double cycles() const {
    return y.size() * (tuning::kElementCycles + tuning::kTapCycles * count_of(weights_) / up) * 2;
  }

  const Polyphase& problem;
  const Array &x, &y;
  Index up, down, count;  // the outputs and the samples of a period, and the periods of a signal
  Index first_sample;     // that the first period reads
  Index extra, rows;      // the later periods that one reads, and the places in them that it can
  Index per_task, channels;
  Index source_pitch, target_pitch;

 private:
  void list_taps(const Array& h) {
    starts_.reserve(up + 1);
    offsets_.reserve(h.shape[0]);
    weights_.reserve(h.shape[0]);
    starts_.push_back(0);
    for (Index place = 0; place < up; ++place) {
      const Index position = place * problem.down + problem.shift;
      const Index newest = position / problem.up - first_sample;
      Index row = newest % down, column = newest / down;
      for (Index tap = position % problem.up; tap < h.shape[0]; tap += problem.up) {
        offsets_.push_back(row * source_pitch + column * channels);
        weights_.push_back(*static_cast<const T*>(h.at(tap * h.strides[0])));
        if (--row < 0) row = down - 1, --column;
      }
      starts_.push_back(count_of(offsets_));
    }
  }

  std::vector<Index> starts_, offsets_;
  std::vector<T> weights_;
};

template <class T>
class Worker {
 public:
  explicit Worker(const Periods<T>& periods)
      : p_(periods),
        line_(p_.channels > 1
                  ? 0
                  : greater((p_.per_task + p_.extra - 1) * p_.down + p_.rows, p_.per_task * p_.up)),
        sources_(p_.rows * p_.source_pitch + sums_kernels_.lanes),
        targets_(p_.up * p_.target_pitch) {}

  void run(Index task) {
    const Index bundles = ceil_div(p_.x.shape[2], p_.channels);
    const Index stretches = ceil_div(p_.count, p_.per_task);
    outer_ = task / bundles / stretches;
    periods_ = Range::part(task / bundles % stretches, p_.per_task, p_.count);
    channels_ = Range::part(task % bundles, p_.channels, p_.x.shape[2]);

    p_.channels > 1 ? read_bundle() : read_signal();
    for (Index place = 0; place < p_.up; ++place) sum(place);
    p_.channels > 1 ? write_bundle() : write_signal();
  }

 private:
  void sum(Index place) {
    const TapList<T> taps = p_.taps(place);
    const Index length = periods_.count * p_.channels;
    const bool is_long = taps.count * length * p_.up > tuning::kProductsPerPoll;
    for_each_part({0, length}, is_long ? sums_kernels_.block : length, [&](Range part) {
      if (is_long) check_interrupt();
      T* target = &targets_[place * p_.target_pitch + part.begin];
      sums_kernels_.sum_products(taps, {&sources_[part.begin], 0, target, 0, 1, part.count});
    });
  }

  Index first_position() const { return p_.first_sample + periods_.begin * p_.down; }
  Range outputs() const {
    const Index first = periods_.begin * p_.up;
    return {first, lesser(periods_.count * p_.up, p_.y.shape[1] - first)};
  }
  void* at(const Array& array, Index position, Index channel = 0) const {
    return array.at(outer_ * array.strides[0] + position * array.strides[1] +
                    (channels_.begin + channel) * array.strides[2]);
  }

  void read_row(const void* first, Index stride, Index count, T* target) const {
    const Index start = 0;
    convert_.read({first, p_.x.dtype, &start, 1, 0, stride, count, target, 0, 0});
  }

  T beyond_the_ends(Index position, Index channel) const {
    return static_cast<T>(extended(p_.problem, p_.x.shape[1], position, [&](Index i) -> double {
      T value = 0;
      read_row(at(p_.x, i, channel), 1, 1, &value);
      return value;
    }));
  }

  // Fills a part of a line whose first position is `first`.
  void extend(Index first, Range part, T* line) const {
    if (is_constant()) return fill(line + part.begin, part.count);
    for (Index i = part.begin; i < part.end(); ++i) line[i] = beyond_the_ends(first + i, 0);
  }
  bool is_constant() const { return p_.problem.extension == Extension::constant; }
  void fill(T* values, Index count) const {
    kernels<RowKernels<T>>().fill(values, count, static_cast<T>(p_.problem.fill));
  }

  void read_signal() {
    const Index columns = periods_.count + p_.extra, length = (columns - 1) * p_.down + p_.rows;
    const Index first = first_position(), begin = std::clamp<Index>(-first, 0, length);
    const Index end = std::clamp<Index>(p_.x.shape[1] - first, begin, length);
    T* line = p_.down > 1 ? line_.data() : sources_.data();
    extend(first, {0, begin}, line);
    if (begin < end) read_row(at(p_.x, first + begin), p_.x.strides[1], end - begin, line + begin);
    extend(first, {end, length - end}, line);
    if (p_.down > 1)
      transpose<T>({line, p_.down, columns, p_.rows, sources_.data(), p_.source_pitch});
  }

  void write_signal() {
    if (p_.up > 1) {
      transpose<T>({targets_.data(), p_.target_pitch, p_.up, periods_.count, line_.data(), p_.up});
    }
    convert_.write({p_.up > 1 ? line_.data() : targets_.data(), 0, at(p_.y, outputs().begin),
                    p_.y.dtype, 0, p_.y.strides[1], 1, outputs().count});
  }

  // Many channels fill the vectors themselves, and move as they are.
  void read_bundle() {
    for (Index column = 0; column < periods_.count + p_.extra; ++column) {
      for (Index row = 0; row < p_.rows; ++row) {
        const Index position = first_position() + column * p_.down + row;
        T* values = &sources_[row * p_.source_pitch + column * p_.channels];
        if (position >= 0 && position < p_.x.shape[1]) {
          read_row(at(p_.x, position), p_.x.strides[2], channels_.count, values);
        } else if (is_constant()) {
          fill(values, channels_.count);
        } else {
          for (Index c = 0; c < channels_.count; ++c) values[c] = beyond_the_ends(position, c);
        }
      }
    }
  }

  void write_bundle() {
    for (Index place = 0; place < lesser(p_.up, outputs().count); ++place) {
      convert_.write({.source = &targets_[place * p_.target_pitch],
                      .source_pitch = p_.channels,
                      .target = at(p_.y, outputs().begin + place),
                      .dtype = p_.y.dtype,
                      .target_pitch = p_.up * p_.y.strides[1],
                      .stride = p_.y.strides[2],
                      .rows = ceil_div(outputs().count - place, p_.up),
                      .count = channels_.count});
    }
  }

  const Periods<T>& p_;
  const TapKernels<T>& sums_kernels_ = kernels<TapKernels<T>>();
  const ConvertKernels<T>& convert_ = kernels<ConvertKernels<T>>();
  const Scratch<T> line_, sources_, targets_;

  // Of the present task:
  Index outer_ = 0;
  Range periods_ = {}, channels_ = {};
};

}  // namespace

void run_polyphase(const Polyphase& problem, const Array& h, const Array& x, const Array& y) {
  // Signals with too few periods to fill the vectors are better taken side by side.
  const Index count = y.shape[1] / (problem.up / std::gcd(problem.up, problem.down));
  const bool side_by_side =
      count < tuning::kShortestLine && x.shape[2] < lesser(x.shape[0], tuning::kShortestLine);
  const Array source = side_by_side ? x.swap_axes(0, 2) : x,
              target = side_by_side ? y.swap_axes(0, 2) : y;
  with_arithmetic(y.dtype, [&]<class T>(T) {
    const Periods<T> periods(problem, h, source, target);
    run_tasks<Worker<T>>(periods.task_count(), periods.cycles(), periods);
  });
}

}  // namespace convops::cpu::filters
