// Formulas, tables and resampling, against plain loops.
#include <algorithm>
#include <cmath>
#include <limits>
#include <list>

#include "core/threads.h"
#include "elementwise/formula.h"
#include "elementwise/look_up.h"
#include "op_tests/operand.h"
#include "ops/resample.h"

namespace convops::test {
namespace {

Shape any_shape(Random& random, Index least_rank) {
  Shape shape(random.between(least_rank, 4));
  for (Index& length : shape) length = random.between(1, 5);
  shape[random.between(0, std::ssize(shape) - 1)] = random.pick({1, 16, 49, 600, 1100});
  return shape;
}

Shape with_some_ones(Random& random, Shape shape) {
  for (Index& length : shape) length = random.one_in(3) ? 1 : length;
  return shape;
}

// Where element `index` of an array of `shape` lies in one that is broadcast to it.
Index index_in(const Shape& smaller, const Shape& shape, Index index) {
  Index place = 0, stride = 1;
  for (Index axis = std::ssize(shape) - 1; axis >= 0; index /= shape[axis--]) {
    place += index % shape[axis] % smaller[axis] * stride;
    stride *= smaller[axis];
  }
  return place;
}

// (a - b) * c + relu(a), which is exact on small whole numbers.
struct Example {
  explicit Example(Random& random) : shape(any_shape(random, 1)), values(size_of(shape)) {
    const Storage storage(random);
    Values spread[3];
    for (Values& own : spread) {
      const Shape own_shape = operands.empty() ? shape : with_some_ones(random, shape);
      arrays.push_back(operands.emplace_back(random, own_shape, storage.or_another(random)));
      for (Index i = 0; i < size_of(shape); ++i) {
        own.push_back(operands.back().given[index_in(own_shape, shape, i)]);
      }
    }
    for (Index i = 0; i < size_of(shape); ++i) {
      values[i] = (spread[0][i] - spread[1][i]) * spread[2][i] + std::max(spread[0][i], 0.0);
    }
  }
  ~Example() {
    while (!operands.empty()) operands.pop_back();  // Their contexts end in reverse.
  }
  Example(const Example&) = delete;
  Example& operator=(const Example&) = delete;

  const std::vector<Instruction> formula{{Operation::subtract, 0, 1},
                                         {Operation::activate, 0, 0, {Activation::relu}},
                                         {Operation::multiply, 3, 2},
                                         {Operation::add, 5, 4}};
  const Shape shape;
  Values values;
  std::list<Operand> operands;
  std::vector<Array> arrays;
};

TEST(map_with_any_broadcast_and_in_place) {
  Random random("map");
  for (int trial = 0; trial < repeats(150); ++trial) {
    const Example example(random);
    const Operand out(random, example.shape, Storage(random));
    for (const Operand* target : {&out, &example.operands.front()}) {
      cpu::map_formula(any_arithmetic(random), example.formula, example.arrays, *target);
      target->check(example.values);
    }
  }
}

TEST(fold_along_any_axes) {
  Random random("fold");
  for (int trial = 0; trial < repeats(200); ++trial) {
    const Example example(random);
    const Shape shape = with_some_ones(random, with_some_ones(random, example.shape));
    const Operand out(random, shape, Storage(random));
    const bool adds = random.one_in(2);
    Values expected(size_of(shape), adds ? 0 : -INFINITY);
    for (Index i = 0; i < std::ssize(example.values); ++i) {
      double& total = expected[index_in(shape, example.shape, i)];
      total = adds ? total + example.values[i] / 4 : std::max(total, example.values[i] / 4);
    }
    cpu::fold_formula(any_arithmetic(random), example.formula, example.arrays, out,
                      adds ? Operation::add : Operation::maximum, 4);
    out.check(expected);
  }
}

TEST(a_long_fold_has_the_same_bits_on_any_threads) {
  Random random("long");
  const Shape shape{3, 20, 70, 70};
  for (const Layout layout : {Layout::c_order, Layout::channels_last}) {
    const Operand x(random, shape, {DType::f32, layout}, random.normals(size_of(shape)));
    Values exact(shape[1]);
    for (Index i = 0; i < size_of(shape); ++i)
      exact[index_in({1, 20, 1, 1}, shape, i)] += x.given[i];
    const auto on_threads = [&](int threads) {
      const Tensor sums({1, 20, 1, 1}, DType::f64);
      set_num_threads(threads);
      cpu::fold_formula(DType::f32, {}, {x}, sums, Operation::add, 1);
      return sums.values();
    };
    check_close(on_threads(5), exact, 1e-3);
    check_close(on_threads(1), on_threads(3));
  }
}

TEST(elementary_functions_over_the_whole_range) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    Values inputs{0, -0.0, -1, 1, INFINITY, -INFINITY, NAN};
    for (int step = -3230; step < 3080; ++step) inputs.push_back(std::pow(10, step / 10.0));
    for (int step = -800; step < 800; ++step) inputs.push_back(step / 9.7);
    inputs = rounded(inputs, dtype);
    Tensor x({std::ssize(inputs)}, dtype);
    x.assign(inputs);
    const auto check = [&](Operation operation, double (*exact)(double)) {
      const Tensor y({std::ssize(inputs)}, dtype);
      cpu::map_formula(dtype, {{operation, 0, 0}}, {x}, y);
      Values expected(inputs.size());
      std::ranges::transform(inputs, expected.begin(), exact);
      const double least = dtype == DType::f32 ? std::numeric_limits<float>::denorm_min()
                                               : std::numeric_limits<double>::denorm_min();
      check_close(y.values(), rounded(expected, dtype), operation == Operation::erf ? least : 0,
                  3 * epsilon(dtype));
    };
    check(Operation::log, [](double v) { return std::log(v); });
    check(Operation::exp, [](double v) { return std::exp(v); });
    check(Operation::sqrt, [](double v) { return std::sqrt(v); });
    check(Operation::absolute, [](double v) { return std::abs(v); });
    check(Operation::log1p, [](double v) { return std::log1p(v); });
    check(Operation::erf, [](double v) { return std::erf(v); });
  }
}

Operand any_bytes(Random& random, const Shape& shape) {
  const DType dtype = random.pick({DType::u8, DType::i8});
  const int low = dtype == DType::u8 ? 0 : INT8_MIN;
  Values values(size_of(shape));
  for (double& value : values) value = static_cast<double>(random.between(low, low + UINT8_MAX));
  return {random, shape, {dtype, Storage(random).layout}, values};
}

TEST(look_up_with_any_strides_and_in_place) {
  Random random("table");
  for (int trial = 0; trial < repeats(100); ++trial) {
    const Shape shape = any_shape(random, 1);
    const Operand x = any_bytes(random, shape), y = any_bytes(random, shape);
    for (const Operand* target : {&y, &x}) {
      Values entries(256);
      for (double& entry : entries) entry = static_cast<double>(random.between(0, INT8_MAX));
      const Operand table(random, {256}, {target->dtype(), Layout::c_order}, entries);
      Values expected;
      for (const double value : x.given)
        expected.push_back(entries[static_cast<int>(value) & 0xFF]);
      cpu::look_up(x, table, *target);
      target->check(expected);
    }
  }
}

// round(min(a, b) / 2) + 100, which saturates at the high end.
TEST(eight_bit_operands_and_results) {
  Random random("bytes");
  for (int trial = 0; trial < repeats(100); ++trial) {
    const Shape shape = any_shape(random, 1), b_shape = with_some_ones(random, shape);
    const Operand a = any_bytes(random, shape), b = any_bytes(random, b_shape);
    const Operand out = any_bytes(random, shape);
    const Operand two(random, {1}, Storage(random), {2}), zero(random, {1}, Storage(random), {100});
    const bool is_signed = out.dtype() == DType::i8;
    Values expected(size_of(shape));
    for (Index i = 0; i < size_of(shape); ++i) {
      const double least = std::min(a.given[i], b.given[index_in(b_shape, shape, i)]);
      expected[i] = std::min(std::nearbyint(least / 2) + 100, is_signed ? 127.0 : 255.0);
    }
    const Operation round = is_signed ? Operation::round_to_int8 : Operation::round_to_uint8;
    cpu::map_formula(any_arithmetic(random),
                     {{Operation::minimum, 0, 1}, {Operation::divide, 4, 2}, {round, 5, 3}},
                     {a, b, two, zero}, out);
    out.check(expected);
  }
}

// Each output has up to three terms, or they all copy the input in order.
cpu::AxisMap any_map(Random& random, Index inputs, Index outputs) {
  cpu::AxisMap map{.starts = {0}, .sources = {}, .weights = {}};
  const bool copies = random.one_in(3);
  for (Index o = 0; o < outputs; ++o) {
    for (Index terms = copies ? 1 : random.between(0, 3); terms > 0; --terms) {
      map.sources.push_back(copies ? lesser(o, inputs - 1) : random.between(0, inputs - 1));
      map.weights.push_back(copies ? 1 : random.pick({-1.0, 0.5, 1.0}));
    }
    map.starts.push_back(std::ssize(map.sources));
  }
  return map;
}

Values along_axis(const Values& x, Shape& shape, Index axis, const cpu::AxisMap& map) {
  const Index inputs = shape[axis], outputs = shape[axis] = std::ssize(map.starts) - 1;
  const Index inner = size_of({shape.begin() + axis + 1, shape.end()});
  Values y(size_of(shape));
  for (Index i = 0; i < std::ssize(y); ++i) {
    const Index o = i / inner % outputs, line = i / inner / outputs * inputs * inner + i % inner;
    for (Index t = map.starts[o]; t < map.starts[o + 1]; ++t) {
      y[i] += map.weights[t] * x[line + map.sources[t] * inner];
    }
  }
  return y;
}

TEST(resample) {
  Random random("resample");
  for (int trial = 0; trial < repeats(200); ++trial) {
    Shape shape{random.between(1, 2), random.pick({1, 3, 19})};
    for (Index axes = random.between(1, 3); axes > 0; --axes) {
      shape.push_back(random.between(1, axes == 1 ? 40 : 4));
    }
    const Storage storage(random);
    Values expected = random.whole_numbers(size_of(shape));
    expected.front() = NAN;  // where the lanes without a term look
    const Operand x(random, shape, storage, expected);
    std::vector<cpu::AxisMap> maps;
    for (Index axis = 2; axis < std::ssize(shape); ++axis) {
      maps.push_back(any_map(random, shape[axis], random.between(1, 2 * shape[axis])));
      expected = along_axis(expected, shape, axis, maps.back());
    }
    const Operand y(random, shape, storage.or_another(random));
    cpu::resample(any_arithmetic(random), cpu::Resampling(maps), x, y);
    y.check(expected);
  }
}

}  // namespace
}  // namespace convops::test
