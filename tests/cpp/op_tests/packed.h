#pragma once

#include <algorithm>

#include "op_tests/quantize.h"

namespace convops::test {

// Packs `w`, checking each step, and knows what the weights became.
struct Packing {
  Packing(const Operand& w, int bits)
      : rows(w.array().shape[0]),
        columns(w.array().shape[1]),
        codes({rows, ceil_div(columns * bits, 8)}, DType::u8),
        packed{codes, columns, bits},
        weights(w.given) {
    double most = 0;
    for (const double weight : weights) most = std::max(most, std::abs(weight));
    const Tensor largest({1}, DType::f64);
    RUN(largest_magnitude, w, largest);
    CHECK_EQ(largest.values()[0], most);

    packed.top_exponent = most == 0 ? 0 : std::ilogb(quantized(most));
    RUN(pack_weights, w, packed);
    const int least = std::max(packed.top_exponent - ((1 << (bits - 1)) - 2), -149);
    for (double& weight : weights) weight = quantized(weight, least);
    const Tensor unpacked({rows, columns}, DType::f32);
    RUN(unpack_weights, packed, unpacked);
    check_close(unpacked.values(), weights, 0, 0, {rows, columns});
  }

  Index rows, columns;
  Tensor codes;
  LogWeights packed;
  Values weights;
};

TEST(packing_keeps_the_largest_exponents) {
  Random random("packing");
  for (int i = 0; i < repeats(40); ++i) {
    const Shape shape{random.between(0, 9), random.pick<Index>({0, 1, 7, 64, 1023, 1025, 2500})};
    const int top = random.pick({2, -3, -60, -130, -146});
    Values values = random.normals(size_of(shape));
    for (double& value : values) value = std::ldexp(value, top - random.pick({0, 0, 5, 125}));
    const Storage storage(random.pick({DType::f32, DType::f64}), Storage(random).layout);
    const Packing checked(Operand(random, shape, storage, values), random.pick({4, 8}));
  }
}

TEST(largest_magnitude_finds_nan) {
  Random random("nan");
  Values values(9000, -INFINITY);
  values[8765] = -NAN;
  const Tensor largest({1}, DType::f64);
  RUN(largest_magnitude, Operand(random, {3, 3000}, Storage(random), values), largest);
  CHECK(std::isnan(largest.values()[0]));
}

TEST(packed_linear) {
  Random random("packed_linear");
  for (int i = 0; i < repeats(150); ++i) {
    const Index rows = random.one_in(6) ? random.between(30, 40) : random.between(0, 7);
    const Index outputs = random.one_in(8) ? random.between(60, 70) : random.between(1, 9);
    const Index columns = random.pick<Index>({1, 32, 64, 128, 256, 1024}) + random.between(-1, 1);
    const Context context(text(rows, " rows, ", outputs, " outputs, ", columns, " columns"));
    // Powers of two this close together add up exactly.
    const auto powers = [&](Index count) {
      Values values = random.whole_numbers(count);
      for (double& value : values) value *= random.pick({0.09, 0.3, 1.0});
      return values;
    };
    const Operand w(random, {outputs, columns}, Storage(random), powers(outputs * columns));
    const Packing packing(w, random.pick({4, 8}));
    const Operand x(random, {rows, columns}, Storage(random), powers(rows * columns));
    const Operand bias(random, {outputs}, Storage(random));
    const Operand y(random, {rows, outputs}, Storage(random));
    const Epilogue epilogue{random.one_in(3) ? Array{} : bias.array(),
                            {},
                            {random.pick({Activation::none, Activation::leaky_relu}), 0.25}};
    RUN(packed_linear, any_arithmetic(random), x, packing.packed, y, epilogue);

    Values inputs = x.given, expected;
    for (double& input : inputs) input = quantized(input);
    for (Index row = 0; row < rows; ++row) {
      for (Index output = 0; output < outputs; ++output) {
        double sum = epilogue.bias.data != nullptr ? bias.given[output] : 0;
        for (Index k = 0; k < columns; ++k) {
          sum += inputs[row * columns + k] * packing.weights[output * columns + k];
        }
        expected.push_back(activated(sum, epilogue.activation));
      }
    }
    y.check(expected);
  }
}

}  // namespace convops::test
