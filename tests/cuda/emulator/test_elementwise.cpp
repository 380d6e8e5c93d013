#include "against_cpu.h"
#include "cuda/elementwise/elementwise.h"
#include "elementwise/elementwise.h"

namespace convops::test {
namespace {

// Calls `body` with two results of one kind, which hold the same values.
template <class Body>
void for_each_case(bool result_is_bias, const Body& body) {
  Random random("elementwise");
  for (const Shape& shape : std::vector<Shape>{{0, 3},
                                               {2, 0, 3},
                                               {1, 1},
                                               {5, 37},
                                               {2, 3, 1500},
                                               {3, 300, 2},
                                               {2, 16, 5, 8},
                                               {3000, 9},
                                               {5, 2, 4000},
                                               {2, 3, 2, 3, 2, 1, 3, 2}}) {
    for (int i = 0; i < repeats(8); ++i) {
      const Shape result = result_is_bias ? Shape{shape[1]} : shape;
      const Whole actual(random, result);
      Tensor expected(result, actual.array().dtype);
      expected.assign(actual.values());
      HostStream stream;
      body(stream, random, shape, random.pick({DType::f32, DType::f64}), actual, expected);
      check_close(actual.values(), expected.values(), 1e-6, epsilon(actual.array().dtype), result);
    }
  }
}

TEST(epilogue) {
  for_each_case(false, [](HostStream& stream, Random& random, const Shape& shape, DType arithmetic,
                          const Array& actual, const Array& expected) {
    const Whole x(random, shape), bias(random, {shape[1]}), residual(random, shape);
    const Epilogue epilogue{random.one_in(2) ? bias.array() : Array{},
                            random.one_in(2) ? residual.array() : Array{}, any_activation(random),
                            random.one_in(2)};
    cuda::apply_epilogue(stream, arithmetic, x, actual, epilogue);
    cpu::apply_epilogue(arithmetic, x, expected, epilogue);
  });
}

TEST(activation_backward) {
  for_each_case(false, [](HostStream& stream, Random& random, const Shape& shape, DType arithmetic,
                          const Array& actual, const Array& expected) {
    const Whole gy(random, shape), y(random, shape);
    const Activation activation = any_activation(random);
    cuda::activation_backward(stream, arithmetic, activation, gy, y, actual);
    cpu::activation_backward(arithmetic, activation, gy, y, expected);
  });
}

TEST(bias_backward) {
  for_each_case(true, [](HostStream& stream, Random& random, const Shape& shape, DType arithmetic,
                         const Array& actual, const Array& expected) {
    const Whole gy(random, shape);
    const bool accumulate = random.one_in(2);
    cuda::bias_backward(stream, arithmetic, gy, actual, accumulate);
    cpu::bias_backward(arithmetic, gy, expected, accumulate);
  });
}

TEST(barriers) {
  Random random("barriers");
  const Whole gy(random, {2, 3, 700}, DType::f32, Layout::c_order);
  check_barriers_matter([&] {
    HostStream stream;
    const Tensor gb({3}, DType::f32);
    cuda::bias_backward(stream, DType::f32, gy, gb, false);
    return gb.values();
  });
}

}  // namespace
}  // namespace convops::test
