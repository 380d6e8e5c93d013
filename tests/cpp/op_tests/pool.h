#pragma once

#include <cmath>

#include "op_tests/operand.h"

namespace convops::test {

// A random pool, with each window's taps listed one by one.
struct PoolCase {
  struct Window {
    std::vector<Index> taps;  // inside x, as positions in a plane
    Index padded_taps = 1;
  };

  explicit PoolCase(Random& random) : storage(random) {
    const int axes = static_cast<int>(random.between(1, 3));
    const bool deep = random.one_in(2), large = random.one_in(15);
    problem.arithmetic = any_arithmetic(random);
    problem.count_padding = random.one_in(2);
    x_shape = {random.between(1, 2), deep ? random.pick<Index>({4, 8, 17, 32, 70}) : 2};
    y_shape = x_shape;
    for (int axis = 0; axis < axes; ++axis) {
      Index length = random.between(1, axis == axes - 1 && !deep ? 75 : 7);
      if (large && axis == axes - 1) length += 60000 / size_of(x_shape);
      while (!try_axis(random, axis, length)) continue;
    }
  }

  // Calls `body(index in y, index of the plane's start in x, window)`.
  template <class Body>
  void for_each_window(const Body& body) const {
    const Index planes = x_shape[0] * x_shape[1], inputs = size_of(x_shape) / planes;
    for (Index i = 0; i < size_of(y_shape); ++i) {
      body(i, i / std::ssize(windows) * inputs, windows[i % std::ssize(windows)]);
    }
  }

  // For each window, the index in x of its first maximum.
  std::vector<Index> maxima(const Values& x) const {
    std::vector<Index> found;
    for_each_window([&](Index, Index plane, const Window& window) {
      Index best = plane + window.taps[0];
      for (const Index tap : window.taps) {
        if (!std::isnan(x[best]) && !(x[plane + tap] <= x[best])) best = plane + tap;
      }
      found.push_back(best);
    });
    return found;
  }

  double divisor(const Window& window) const {
    return static_cast<double>(problem.count_padding ? window.padded_taps
                                                     : std::ssize(window.taps));
  }

  Storage storage;
  PoolProblem problem;
  Shape x_shape, y_shape;
  std::vector<Window> windows{{{0}}};
  std::string description;

 private:
  // Adds an axis, unless one of its windows would hold only padding.
  bool try_axis(Random& random, int axis, Index length) {
    const bool global = random.one_in(5);
    const Index taps = global ? length : random.pick<Index>({1, 2, 2, 3, 3, 4, 7, 20});
    const Index stride = global ? 1 : random.pick<Index>({1, 2, 2, 3, taps});
    const Index dilation = global ? 1 : random.pick<Index>({1, 1, 1, 2, 3});
    const Index before = global ? 0 : random.between(0, taps - 1);
    const Index after = global ? 0 : random.between(0, taps - 1);
    const Index room = before + length + after - (taps - 1) * dilation - 1;
    if (room < 0) return false;
    const Index outputs = (random.one_in(3) ? ceil_div(room, stride) : room / stride) + 1;
    std::vector<Window> longer;
    for (const Window& outer : windows) {
      for (Index output = 0; output < outputs; ++output) {
        Window window{{}, 0};
        const Index start = output * stride - before, end = start + taps * dilation;
        for (Index at = start; at < end; at += dilation) {
          if (at < length + after) window.padded_taps += outer.padded_taps;
        }
        for (const Index row : outer.taps) {
          for (Index at = start; at < end; at += dilation) {
            if (at >= 0 && at < length) window.taps.push_back(row * length + at);
          }
        }
        if (window.taps.empty()) return false;
        longer.push_back(window);
      }
    }
    windows = longer;
    problem.window[axis] = taps;
    problem.stride[axis] = stride;
    problem.dilation[axis] = dilation;
    problem.before[axis] = before;
    problem.after[axis] = after;
    x_shape.push_back(length);
    y_shape.push_back(outputs);
    description += text("[", length, " to ", outputs, " by ", taps, " taps, stride ", stride,
                        ", dilation ", dilation, ", padding ", before, " ", after, "]");
    return true;
  }
};

inline Values picked(const Values& values, const std::vector<Index>& places) {
  Values result;
  for (const Index place : places) result.push_back(values[place]);
  return result;
}

TEST(max_pool_and_its_adjoints) {
  Random random("max_pool");
  for (int trial = 0; trial < repeats(200); ++trial) {
    const PoolCase pool(random);
    const Context context(pool.description);
    const auto storage = [&] { return pool.storage.or_another(random); };
    // Few distinct values make many ties.
    Values data = random.whole_numbers(size_of(pool.x_shape));
    const double special = random.pick<double>({NAN, -INFINITY, INFINITY, 0});
    for (double& value : data) value = random.one_in(special < 0 ? 2 : 12) ? special : value;
    const Operand x(random, pool.x_shape, storage(), data), twin(random, pool.x_shape, storage());
    const Operand y(random, pool.y_shape, storage()), gy(random, pool.y_shape, storage());
    const std::vector<Index> maxima = pool.maxima(data);

    RUN(max_pool, pool.problem, x, y);
    y.check(picked(data, maxima));
    RUN(max_pool_select, pool.problem, twin, x, y);
    y.check(picked(twin.given, maxima));

    const bool accumulate = random.one_in(2);
    RUN(max_pool_backward, pool.problem, gy, x, twin, accumulate);
    Values expected(data.size());
    for (Index i = 0; i < std::ssize(maxima); ++i) expected[maxima[i]] += gy.given[i];
    twin.check(expected, accumulate);
  }
}

TEST(max_pool_of_integers) {
  Random random("integers");
  for (int trial = 0; trial < repeats(64); ++trial) {
    const PoolCase pool(random);
    const Context context(pool.description);
    const auto dtype = static_cast<DType>(static_cast<int>(DType::i8) + trial % 8);
    // The values reach the type's top bit.
    Values data = random.whole_numbers(size_of(pool.x_shape));
    for (double& value : data) {
      value = std::ldexp(value + (dtype >= DType::u8 ? 4 : 0), 8 * int(item_size(dtype)) - 3);
    }
    const Operand x(random, pool.x_shape, {dtype, pool.storage.layout}, data);
    const Operand y(random, pool.y_shape, {dtype, pool.storage.or_another(random).layout},
                    Values(size_of(pool.y_shape)));
    RUN(max_pool, pool.problem, x, y);
    y.check(picked(data, pool.maxima(data)));
  }
}

TEST(avg_pool_and_its_adjoint) {
  Random random("avg_pool");
  for (int trial = 0; trial < repeats(200); ++trial) {
    const PoolCase pool(random);
    const Context context(pool.description);
    const auto storage = [&] { return pool.storage.or_another(random); };
    // A NaN must stay within its windows.
    const auto with_nan = [&](const Shape& shape) {
      Values values = random.whole_numbers(size_of(shape));
      values[random.between(0, size_of(shape) - 1)] = NAN;
      return values;
    };
    const Operand x(random, pool.x_shape, storage(), with_nan(pool.x_shape));
    const Operand gy(random, pool.y_shape, storage(), with_nan(pool.y_shape));
    const Operand y(random, pool.y_shape, storage()), gx(random, pool.x_shape, storage());
    const bool accumulate = random.one_in(2);
    RUN(avg_pool, pool.problem, x, y);
    RUN(avg_pool_backward, pool.problem, gy, gx, accumulate);
    Values means(y.given.size()), shares(gx.given.size());
    pool.for_each_window([&](Index i, Index plane, const PoolCase::Window& window) {
      for (const Index tap : window.taps) {
        means[i] += x.given[plane + tap];
        shares[plane + tap] += gy.given[i] / pool.divisor(window);
      }
      means[i] /= pool.divisor(window);
    });
    const double tolerance = 16 * epsilon(pool.problem.arithmetic);
    y.check(means, false, tolerance);
    gx.check(shares, accumulate, tolerance);
  }
}

}  // namespace convops::test
