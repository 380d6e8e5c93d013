#pragma once

#include <cmath>

#include "op_tests/operand.h"

namespace convops::test {

// Random sequences, and their losses and gradients by the textbook recursion on logarithms.
struct CtcCase {
  CtcCase(Random& random, const Shape& shape, Index max_labels)
      : shape(shape),
        blank(random.between(0, shape[2] - 1)),
        labels({shape[1], max_labels}, DType::i64),
        input_lengths({shape[1]}, DType::i64),
        label_lengths({shape[1]}, DType::i64) {
    for (Index n = 0; n < shape[1]; ++n) {
      input_lengths.data<Index>()[n] = random.one_in(2) ? shape[0] : random.between(0, shape[0]);
      const Index length = random.one_in(2) ? max_labels : random.between(0, max_labels);
      label_lengths.data<Index>()[n] = length;
      for (Index i = 0; i < length; ++i) {
        labels.data<Index>()[n * max_labels + i] =
            (blank + random.between(1, shape[2] - 1)) % shape[2];
      }
    }
  }

  CtcProblem problem(DType arithmetic) const {
    return {arithmetic, blank, labels, input_lengths, label_lengths};
  }

  // Returns the loss, and adds `gy` times its gradient.
  double solve(const Values& logits, Index n, double gy, Values& gradient) const {
    const Index frames = input_lengths.data<Index>()[n], classes = shape[2];
    const Index states = 2 * label_lengths.data<Index>()[n] + 1;
    const auto at = [&](Index t, Index v) { return (t * shape[1] + n) * classes + v; };
    const auto spelled = [&](Index s) {
      return s % 2 == 0 ? blank : labels.data<Index>()[n * labels.array().shape[1] + s / 2];
    };
    if (frames == 0) return states == 1 ? 0 : INFINITY;
    Logs normalisers(frames, kLogZero);
    for (Index t = 0; t < frames; ++t) {
      for (Index v = 0; v < classes; ++v) add(normalisers[t], logits[at(t, v)]);
    }
    const auto score = [&](Index t, Index v) { return logits[at(t, v)] - normalisers[t]; };
    // `before` counts the frames up to and with t, and `after` those beyond it.
    std::vector<Logs> before(frames, Logs(states, kLogZero)), after = before;
    const auto for_each_move = [&](const auto& body) {
      for (Index to = 0; to < states; ++to) {
        const bool skips = to > 1 && spelled(to) != spelled(to - 2);
        for (Index from = greater(to - 1 - skips, 0); from <= to; ++from) body(from, to);
      }
    };
    for (Index s = 0; s < lesser(states, 2); ++s) {
      before[0][s] = score(0, spelled(s));
      after[frames - 1][states - 1 - s] = 0;
    }
    for (Index t = 1, u = frames - 1; t < frames; ++t, --u) {
      for_each_move([&](Index from, Index to) {
        add(before[t][to], before[t - 1][from] + score(t, spelled(to)));
        add(after[u - 1][from], after[u][to] + score(u, spelled(to)));
      });
    }
    long double total = kLogZero;
    for (Index s = 0; s < states; ++s) add(total, before[0][s] + after[0][s]);
    for (Index t = 0; t < frames && total > kLogZero; ++t) {
      for (Index v = 0; v < classes; ++v) gradient[at(t, v)] += gy * std::exp(score(t, v));
      for (Index s = 0; s < states; ++s) {
        gradient[at(t, spelled(s))] -= gy * std::exp(before[t][s] + after[t][s] - total);
      }
    }
    return static_cast<double>(-total);
  }

  Shape shape;
  Index blank;
  Tensor labels, input_lengths, label_lengths;

 private:
  using Logs = std::vector<long double>;
  static constexpr long double kLogZero = -INFINITY;

  static void add(long double& sum, long double term) {
    if (term > sum) std::swap(sum, term);
    if (term > kLogZero) sum += std::log1p(std::exp(term - sum));
  }
};

inline void check_ctc(Random& random, const Shape& shape, Index max_labels, double spread) {
  const Context context(text(shape[0], " frames, ", shape[2], " classes, ", max_labels, " labels"));
  const CtcCase sequences(random, shape, max_labels);
  Values scores = random.normals(size_of(shape));
  for (Index i = 0; i < std::ssize(scores); ++i) {
    scores[i] = i % shape[2] > 0 && random.one_in(10 + shape[0]) ? -INFINITY : spread * scores[i];
  }
  const Storage storage(random);
  const Operand logits(random, shape, storage, scores), gy(random, {shape[1]}, Storage(random));
  const Operand loss(random, {shape[1]}, storage), alone(random, {shape[1]}, storage);
  const Operand gradient(random, shape, storage.or_another(random));
  const DType arithmetic = storage.dtype == DType::f64 ? DType::f64 : DType::f32;
  const bool accumulate = random.one_in(2), scaled = random.one_in(2);
  const CtcProblem problem = sequences.problem(arithmetic);
  RUN(ctc, problem, logits, scaled ? gy.array() : Array{}, loss, gradient, accumulate);
  RUN(ctc, problem, logits, Array{}, alone, Array{}, false);

  Values losses, gradients(scores.size());
  for (Index n = 0; n < shape[1]; ++n) {
    losses.push_back(sequences.solve(logits.given, n, scaled ? gy.given[n] : 1, gradients));
  }
  const double tolerance = (arithmetic == DType::f64 ? 1e-13 : 1e-5) * spread;
  check_close(loss.values(), losses, tolerance, 4 * epsilon(storage.dtype));
  check_close(alone.values(), loss.values());
  gradient.check(gradients, accumulate, tolerance);
}

TEST(ctc_at_every_length) {
  Random random("ctc");
  for (int trial = 0; trial < repeats(80); ++trial) {
    const Index labels = trial % 36, frames = random.between(labels / 2, 2 * labels + 2);
    const Shape shape{frames, random.between(1, 3), random.pick<Index>({2, 3, 5, 16, 17, 40})};
    check_ctc(random, shape, labels, random.pick({1.0, 1.0, 20.0}));
  }
}

TEST(ctc_of_long_sequences) {
  Random random("long");
  check_ctc(random, {2000, 2, 6}, 12, 1);
  check_ctc(random, {330, 2, 30}, 270, 1);
}

}  // namespace convops::test
