#pragma once

#include "op_tests/operand.h"

namespace convops::test {

TEST(space2depth_and_back) {
  Random random("space2depth");
  for (int trial = 0; trial < repeats(200); ++trial) {
    const Index r = random.pick<Index>({1, 2, 2, 2, 3, 4, 4, 5}), batch = random.between(1, 2);
    const bool deep = random.one_in(2), large = random.one_in(25);
    const Index channels = random.between(1, deep ? 35 : 3),
                width = random.between(1, deep ? 5 : 35);
    const Index height = large ? 50000 / (channels * width * r * r) + 1 : random.between(0, 3);
    const DepthProblem problem{r, random.one_in(2)};
    const Context context(text("block ", r, problem.channel_major ? " crd" : " dcr", " into ",
                               channels, " channels of ", height, "x", width));
    const DType dtype = random.pick({DType::u8, DType::f16, DType::f32, DType::f64});
    const auto storage = [&, usual = Storage(random)] {
      return Storage(dtype, usual.or_another(random).layout);
    };
    const Shape wide{batch, channels, height * r, width * r};
    const Shape narrow{batch, channels * r * r, height, width};
    Values space(size_of(wide)), depth(size_of(wide));
    for (Index i = 0; i < size_of(wide); ++i) {
      const Index column = i % wide[3], row = i / wide[3] % wide[2], plane = i / wide[3] / wide[2];
      const Index n = plane / channels, c = plane % channels, place = row % r * r + column % r;
      const Index channel = problem.channel_major ? c * r * r + place : place * channels + c;
      space[i] = static_cast<double>(random.between(0, 254));
      depth[((n * narrow[1] + channel) * height + row / r) * width + column / r] = space[i];
    }
    const Operand x(random, wide, storage(), space);
    const Operand y(random, narrow, storage(), Values(depth.size()));
    const Operand back(random, wide, storage(), Values(depth.size()));
    RUN(space2depth, problem, x, y);
    y.check(depth);
    RUN(depth2space, problem, y, back);
    back.check(space);
  }
}

}  // namespace convops::test
