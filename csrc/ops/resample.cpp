// A line runs along the last axis, with all the channels if they are interleaved. Each line of y is
// made in two steps: a blend of the lines of x that the other axes name, and a pass along that.
#include "ops/resample.h"

#include <cassert>

#include "elementwise/pieces.h"
#include "kernels/resample.h"

namespace convops::cpu {
namespace {

constexpr Index kValuesPerTask = 8192;

// The last axis's map, in the forms that the kernels take.
template <class T>
struct LineTables {
  LineTables(const AxisMap& map, bool by_vectors) : outputs(std::ssize(map.starts) - 1) {
    if (!by_vectors) {
      weights.assign(map.weights.begin(), map.weights.end());
      return;
    }
    const Index lanes = kernels<ResampleKernels<T>>().lanes;
    for (Index first = 0; first < outputs; first += lanes) add_vector(map, first, lanes);
  }

  void add_vector(const AxisMap& map, Index first_output, Index lanes) {
    const Index used = lesser(lanes, outputs - first_output), *starts = &map.starts[first_output];
    VectorTerms terms{.first = std::ssize(sources), .depth = 0, .is_copy = used == lanes};
    for (Index lane = 0; lane < used; ++lane) {
      const Index count = starts[lane + 1] - starts[lane];
      terms.depth = greater(terms.depth, count);
      terms.is_copy = terms.is_copy && count == 1 && map.weights[starts[lane]] == 1 &&
                      map.sources[starts[lane]] == map.sources[starts[0]] + lane;
    }
    vectors.push_back(terms);
    if (terms.is_copy) {
      sources.push_back(map.sources[starts[0]]);
      weights.push_back(1);
      return;
    }
    for (Index t = 0; t < terms.depth; ++t) {
      for (Index lane = 0; lane < lanes; ++lane) {
        const bool exists = lane < used && starts[lane] + t < starts[lane + 1];
        sources.push_back(exists ? map.sources[starts[lane] + t] : 0);
        weights.push_back(exists ? static_cast<T>(map.weights[starts[lane] + t]) : 0);
      }
    }
  }

  const Index outputs;
  std::vector<VectorTerms> vectors;
  std::vector<Index> sources;
  std::vector<T> weights;
};

// What all the threads know.
template <class T>
struct Lines {
  Lines(const std::vector<AxisMap>& axes, const Array& x, const Array& y)
      : axes(axes),
        x(x),
        y(y),
        last(x.rank - 1),
        channels(is_interleaved(x) && is_interleaved(y) ? x.shape[1] : 1),
        x_length(x.shape[last] * channels),
        y_length(y.shape[last] * channels),
        count(y.size() / y_length),
        tables(axes.back(), channels == 1) {}

  static bool is_interleaved(const Array& array) {
    const int last = array.rank - 1;
    return array.strides[1] == 1 &&
           (array.shape[last] == 1 || array.strides[last] == array.shape[1]);
  }

  // Between the values of a line.
  Index step_of(const Array& array) const { return channels > 1 ? 1 : array.strides[last]; }

  const std::vector<AxisMap>& axes;
  const Array &x, &y;
  const int last;
  const Index channels, x_length, y_length, count;
  const LineTables<T> tables;
};

template <class T>
class LineWorker {
 public:
  explicit LineWorker(const Lines<T>& lines)
      : lines_(lines),
        blended_(lines.x_length),
        converted_(lines.x_length),
        result_(lines.y_length) {}

  void run(Index line) {
    const Array& y = lines_.y;
    Index position[kMaxRank] = {}, offset = 0;
    for (int axis = lines_.last - 1; axis >= 0; --axis) {
      if (axis == 1 && lines_.channels > 1) continue;
      position[axis] = line % y.shape[axis];
      line /= y.shape[axis];
      offset += position[axis] * y.strides[axis];
    }
    terms_.clear();
    list_terms(position, 2, position[0] * lines_.x.strides[0] + position[1] * lines_.x.strides[1],
               1);
    write_row(y, offset, lines_.step_of(y), lines_.y_length, false, result_.data(), [&](T* result) {
      // Enlarging often makes the same line several times in a row.
      if (latest_ != nullptr && terms_ == latest_terms_) {
        if (result != latest_) std::copy_n(latest_, lines_.y_length, result);
      } else if (terms_.empty()) {
        std::fill_n(result, lines_.y_length, T{0});
      } else {
        resample_line(blend(), result);
      }
      latest_ = result;
    });
    std::swap(terms_, latest_terms_);
  }

 private:
  struct Term {
    Index offset;
    double weight;
    bool operator==(const Term&) const = default;
  };

  void list_terms(const Index* position, int axis, Index offset, double weight) {
    if (axis == lines_.last) return terms_.push_back({offset, weight});
    const AxisMap& map = lines_.axes[axis - 2];
    for (Index i = map.starts[position[axis]]; i < map.starts[position[axis] + 1]; ++i) {
      list_terms(position, axis + 1, offset + map.sources[i] * lines_.x.strides[axis],
                 weight * map.weights[i]);
    }
  }

  // Lines that the kernel can read where they lie are blended at once, and others one by one.
  const T* blend() {
    const Array& x = lines_.x;
    weighted_.clear();
    for (const Term& term : terms_) {
      const T* line =
          read_row(x, term.offset, lines_.step_of(x), lines_.x_length, converted_.data());
      if (terms_.size() == 1 && term.weight == 1) return line;
      weighted_.push_back({line, static_cast<T>(term.weight)});
      if (line != converted_.data() && &term != &terms_.back()) continue;
      kernels_.blend(weighted_.data(), std::ssize(weighted_), lines_.x_length, blended_.data());
      weighted_.assign(1, {blended_.data(), 1});
    }
    return blended_.data();
  }

  void resample_line(const T* line, T* result) const {
    const LineTables<T>& tables = lines_.tables;
    if (lines_.channels == 1) {
      return kernels_.along_values(tables.vectors.data(), tables.sources.data(),
                                   tables.weights.data(), tables.outputs, line, result);
    }
    const AxisMap& map = lines_.axes.back();
    kernels_.along_pixels(
        {map.starts.data(), map.sources.data(), tables.weights.data(), tables.outputs},
        lines_.channels, line, result);
  }

  const Lines<T>& lines_;
  const ResampleKernels<T>& kernels_ = kernels<ResampleKernels<T>>();
  const Scratch<T> blended_, converted_, result_;
  std::vector<Term> terms_, latest_terms_;
  std::vector<WeightedLine<T>> weighted_;
  const T* latest_ = nullptr;  // the line that this thread made last
};

}  // namespace

void resample(DType arithmetic, const Resampling& resampling, const Array& x, const Array& y) {
  assert(x.rank >= 3 && x.rank == y.rank && std::ssize(resampling.axes()) == x.rank - 2);
  assert(x.size() > 0 && y.size() > 0);
  with_arithmetic(arithmetic, [&]<class T>(T) {
    const Lines<T> lines(resampling.axes(), x, y);
    const Index per_task =
        ceil_div(kValuesPerTask, greater(lines.y_length, x.size() / lines.count));
    const auto cycles = static_cast<double>(x.size() + y.size()) / 2;
    parallel_workers(ceil_div(lines.count, per_task), cycles, [&](TaskQueue& queue) {
      LineWorker<T> worker(lines);
      for (Index task = 0; queue.next(task);) {
        const Index end = lesser(lines.count, (task + 1) * per_task);
        for (Index line = task * per_task; line < end; ++line) worker.run(line);
      }
    });
  });
}

}  // namespace convops::cpu
