#include "core/threads.h"
#include "elementwise/elementwise.h"
#include "support/harness.h"
#include "support/tensor.h"

namespace convops::test {
namespace {

const std::vector<Shape> kShapes{{0, 3},
                                 {2, 0, 3},
                                 {1, 1},
                                 {5, 37},
                                 {2, 3, 1500},
                                 {3, 1100, 2},
                                 {2, 17, 5, 9},
                                 {1, 5, 1, 1},
                                 {9000, 9},
                                 {2, 6, 110, 100},
                                 {2, 3, 2, 3, 2, 1, 3, 2}};

// An array of a random type and layout, and the whole numbers that it holds.
struct Operand {
  Operand(Random& random, const Shape& shape)
      : dtype(kFloatTypes[random.between(0, 3)]),
        layout(kLayouts[random.between(0, std::ssize(kLayouts) - 1)]),
        values(random.whole_numbers(size_of(shape))),
        tensor(shape, dtype, layout, random.pick({Guard::after, Guard::before})),
        context(text("an operand of ", values.size(), " ", name(dtype), " ", name(layout))) {
    tensor.assign(values);
  }

  DType dtype;
  Layout layout;
  Values values;
  Tensor tensor;
  Context context;
};

Index channel_of(const Shape& shape, Index flat) {
  return flat / (size_of(shape) / shape[0] / shape[1]) % shape[1];
}

template <class Body>
void for_each_case(const Body& body) {
  Random random("elementwise");
  for (const Shape& shape : kShapes) {
    for (int i = 0; i < repeats(size_of(shape) > 5000 ? 5 : 30); ++i) {
      body(random, shape, random.pick({DType::f32, DType::f64}));
    }
  }
}

TEST(epilogue) {
  for_each_case([](Random& random, const Shape& shape, DType arithmetic) {
    const Operand x(random, shape), bias(random, {shape[1]}), residual(random, shape);
    const Operand separate(random, shape);
    const Operand& out = random.one_in(4) ? x : separate;
    const Epilogue epilogue{random.one_in(2) ? bias.tensor.array() : Array{},
                            random.one_in(2) ? residual.tensor.array() : Array{},
                            {static_cast<Activation::Kind>(random.between(0, 3)), 0.25},
                            random.one_in(2)};
    cpu::apply_epilogue(arithmetic, x.tensor, out.tensor, epilogue);
    Values expected = x.values;
    for (Index i = 0; i < std::ssize(expected); ++i) {
      if (epilogue.bias.data != nullptr) expected[i] += bias.values[channel_of(shape, i)];
      if (epilogue.residual.data != nullptr) expected[i] += residual.values[i];
      expected[i] = activated(expected[i], epilogue.activation);
      if (epilogue.accumulate) expected[i] += out.values[i];
    }
    check_close(out.tensor.values(), expected, 0, 0, shape);
  });
}

TEST(activation_backward) {
  for_each_case([](Random& random, const Shape& shape, DType arithmetic) {
    const Operand gy(random, shape), y(random, shape), out(random, shape);
    const Activation activation{
        static_cast<Activation::Kind>(random.between(0, kActivationCount - 1)), 0.25};
    cpu::activation_backward(arithmetic, activation, gy.tensor, y.tensor, out.tensor);
    Values expected = gy.values;
    for (Index i = 0; i < std::ssize(expected); ++i) {
      expected[i] *= derivative(y.values[i], activation);
    }
    const bool is_exact = activation.kind <= Activation::tanh;
    check_close(out.tensor.values(), expected, is_exact ? 0 : 1e-5,
                is_exact ? 0 : epsilon(out.dtype), shape);
  });
}

TEST(bias_backward) {
  for_each_case([](Random& random, const Shape& shape, DType arithmetic) {
    const Operand gy(random, shape), gb(random, {shape[1]});
    const bool accumulate = random.one_in(2);
    cpu::bias_backward(arithmetic, gy.tensor, gb.tensor, accumulate);
    Values expected = accumulate ? gb.values : Values(shape[1]);
    for (Index i = 0; i < std::ssize(gy.values); ++i)
      expected[channel_of(shape, i)] += gy.values[i];
    check_close(gb.tensor.values(), rounded(expected, gb.dtype));
  });
}

TEST(bias_backward_has_the_same_bits_on_any_threads) {
  const Shape shape{4, 6, 20000};
  const Values values = Random("bits").normals(size_of(shape));
  for (const Layout layout : {Layout::c_order, Layout::channels_last}) {
    Tensor gy(shape, DType::f64, layout);
    gy.assign(values);
    const auto on_threads = [&](int threads) {
      const Tensor gb({shape[1]}, DType::f64);
      set_num_threads(threads);
      cpu::bias_backward(DType::f64, gy, gb, false);
      return gb.values();
    };
    check_close(on_threads(5), on_threads(1));
  }
}

}  // namespace
}  // namespace convops::test
