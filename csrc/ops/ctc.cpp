#include "ops/ctc.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "elementwise/pieces.h"
#include "kernels/ctc.h"

namespace convops::cpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Index kWorkBetweenInterrupts = 1 << 20;  // classes and states: about a millisecond
// A frame takes a cycle for each class, and these besides.
constexpr Index kCyclesPerLabel = 4, kCyclesPerFrame = 100;

Index integer_at(const Array& array, Index i, Index j = 0) {
  return *static_cast<const Index*>(array.at(i * array.strides[0] + j * array.strides[1]));
}

// The two recursions over one sequence.
template <class T>
class Sequence {
 public:
  Sequence(const CtcProblem& problem, const Array& logits, Index n, bool keeps_table)
      : logits_(logits.slice(1, n, 1)),
        blank_(problem.blank),
        classes_(logits.shape[2]),
        frames_(integer_at(problem.input_lengths, n)),
        length_(integer_at(problem.label_lengths, n)),
        layout_{round_up(length_ + 1, kernels_.lanes),
                round_up(length_ + 1, kernels_.lanes) + kernels_.lanes},
        frame_size_(CtcLayout::kRows * layout_.pitch),
        labels_(length_),
        softmaxes_(frames_),
        table_(keeps_table ? frames_ : 0, frame_size_),
        work_(3 * frame_size_ + 3 * layout_.pitch),
        row_(2 * classes_) {
    std::fill_n(scores(), layout_.pitch, T(-kInfinity));
    std::fill_n(can_skip(), layout_.pitch, T(0));
    for (Index i = 0; i < length_; ++i) {
      labels_[i] = integer_at(problem.labels, n, i);
      if (i > 0) can_skip()[i] = labels_[i] != labels_[i - 1];
    }
  }

  // The forward recursion.
  double loss() {
    Index frames_needed = length_;
    for (Index i = 1; i < length_; ++i) frames_needed += can_skip()[i] == 0;
    if (frames_ < frames_needed) return kInfinity;

    start_from(0);
    double log_sums = 0;
    for (Index t = 0; t < frames_; ++t) {
      const T* logits = read_frame(t);
      softmaxes_[t] = kernels_.measure_softmax(logits, classes_);
      if (softmaxes_[t].sum == 0) return kInfinity;
      if (std::isnan(softmaxes_[t].sum)) return softmaxes_[t].sum;
      log_sums += std::log(static_cast<double>(softmaxes_[t].sum));
      advance(logits, t, false, table_.data() != nullptr ? &table_[t * frame_size_] : spare());
    }
    // The paths that are complete are those that could step into the last blank.
    kernels_.advance(layout_, {scores(), 0, can_skip(), false}, states_, spare(), next_);
    const double significand = spare()[length_], exponent = spare()[layout_.pitch + length_];
    // No path at all may also mean that every exponent overflowed.
    constexpr double kExactExponents = 0.125 / std::numeric_limits<T>::epsilon();
    is_precise_ = 2 * static_cast<double>(frames_) - exponent < kExactExponents;
    return std::max(log_sums - std::log(significand) - exponent * std::numbers::ln2, 0.0);
  }

  // Whether T held every exponent that mattered to `loss` exactly.
  bool is_precise() const { return is_precise_; }

  // The backward recursion, which follows `loss`. `gradient` is (T, 1, V).
  void write_gradient(double loss, T gy, const Array& gradient, bool accumulate) {
    const auto write_frame = [&](Index t, const auto& fill) {
      write_row(gradient, t * gradient.strides[0], gradient.strides[2], classes_, accumulate,
                &row_[classes_], fill);
    };
    const Index frames = loss == kInfinity ? 0 : frames_;
    for (Index t = frames; t < gradient.shape[0] && !accumulate; ++t) {
      count_work();
      write_frame(t, [&](T* row) { std::fill_n(row, classes_, T(0)); });
    }
    start_from(length_);
    for (Index t = frames - 1; t >= 0; --t) {
      write_frame(t, [&](T* row) {
        std::isnan(loss) ? void(std::fill_n(row, classes_, T(loss))) : step_back(t, gy, row);
      });
    }
  }

 private:
  // A size that overflows is one that cannot be allocated.
  struct Table : Scratch<T> {
    Table(Index rows, Index size)
        : Scratch<T>(rows > std::numeric_limits<Index>::max() / size ? throw std::bad_alloc()
                                                                     : rows * size) {}
  };

  T* spare() const { return &work_[2 * frame_size_]; }
  T* scores() const { return &work_[3 * frame_size_]; }
  T* can_skip() const { return scores() + layout_.pitch; }
  T* shares() const { return can_skip() + layout_.pitch; }

  void count_work() {
    work_done_ += classes_ + frame_size_;
    if (work_done_ < kWorkBetweenInterrupts) return;
    work_done_ = 0;
    check_interrupt();
  }

  const T* read_frame(Index t) {
    count_work();
    return read_row(logits_, t * logits_.strides[0], logits_.strides[2], classes_, row_.data());
  }

  // One path, of weight 1, in the given blank.
  void start_from(Index blank) {
    states_ = work_.data();
    next_ = states_ + frame_size_;
    for (Index row = 0; row < 2 * CtcLayout::kRows; ++row) {
      std::fill_n(states_ + row * layout_.pitch, layout_.pitch, T(row % 2 == 0 ? 1 : -kInfinity));
    }
    states_[CtcLayout::blank_exponents * layout_.pitch + blank] = 0;
  }

  void advance(const T* logits, Index t, bool backwards, T* arriving) {
    const T largest = softmaxes_[t].largest;
    T* label_scores = scores();
    for (Index i = 0; i < length_; ++i) label_scores[i + 1] = logits[labels_[i]] - largest;
    kernels_.advance(layout_, {label_scores, logits[blank_] - largest, can_skip(), backwards},
                     states_, arriving, next_);
    std::swap(states_, next_);
  }

  // The gradient is the softmax, less each class's share of the paths through this frame. Dividing
  // by the frame's own total cancels the rounding errors that all its states have in common.
  void step_back(Index t, T gy, T* row) {
    const T* logits = read_frame(t);
    advance(logits, t, true, spare());
    const auto [blanks, all] = kernels_.meet(layout_, &table_[t * frame_size_], states_, shares());
    kernels_.scaled_exp(logits, classes_, softmaxes_[t].largest, gy / softmaxes_[t].sum, row);
    const T scale = all > 0 ? gy / all : 0, *label_shares = shares();
    row[blank_] -= blanks * scale;
    for (Index i = 0; i < length_; ++i) row[labels_[i]] -= label_shares[i] * scale;
  }

  const CtcKernels<T>& kernels_ = kernels<CtcKernels<T>>();
  Array logits_;
  Index blank_, classes_, frames_, length_;
  CtcLayout layout_;
  Index frame_size_;
  Scratch<Index> labels_;
  Scratch<typename CtcKernels<T>::Softmax> softmaxes_;
  Table table_;  // the paths that arrive at each state of each frame, forwards
  Scratch<T> work_, row_;
  T *states_ = nullptr, *next_ = nullptr;
  Index work_done_ = 0;
  bool is_precise_ = true;
};

}  // namespace

void ctc(const CtcProblem& problem, const Array& logits, const Array& gy, const Array& loss,
         const Array& gradient, bool accumulate) {
  const bool wants_gradient = gradient.rank > 0;
  // Returns false, with nothing written, if the sequence needs a wider type.
  const auto solve = [&]<class T>(T, Index n) {
    Sequence<T> sequence(problem, logits, n, wants_gradient);
    const double value = sequence.loss();
    if (!sequence.is_precise() && sizeof(T) < sizeof(double)) return false;
    const auto& rows = kernels<RowKernels<T>>();
    T rounded = static_cast<T>(value), scale = 1;
    if (gy.rank > 0) rows.load(gy.at(n * gy.strides[0]), gy.dtype, 1, 1, &scale);
    if (loss.rank > 0) rows.store(&rounded, 1, loss.at(n * loss.strides[0]), loss.dtype, 1, false);
    if (wants_gradient) sequence.write_gradient(value, scale, gradient.slice(1, n, 1), accumulate);
    return true;
  };
  const auto per_frame = static_cast<double>(
      logits.shape[2] + kCyclesPerLabel * problem.labels.shape[1] + kCyclesPerFrame);
  const double cycles = static_cast<double>(logits.shape[0] * logits.shape[1]) * per_frame;
  parallel_for(logits.shape[1], cycles, [&](Index n) {
    if (problem.arithmetic == DType::f64 || !solve(float{}, n)) solve(double{}, n);
  });
}

}  // namespace convops::cpu
