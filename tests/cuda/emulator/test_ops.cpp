// The CPU's own tests of these ops, on the emulator.
#include "against_cpu.h"
#include "cuda/ops/ctc.h"
#include "cuda/ops/packed.h"
#include "cuda/ops/pool.h"
#include "cuda/ops/pool_indexing.h"
#include "cuda/ops/quantize.h"
#include "cuda/ops/rearrange.h"

#define RUN(function, ...)               \
  do {                                   \
    HostStream stream;                   \
    cuda::function(stream, __VA_ARGS__); \
  } while (false)

#include "op_tests/ctc.h"
#include "op_tests/packed.h"
#include "op_tests/pool.h"
#include "op_tests/quantize.h"
#include "op_tests/rearrange.h"

namespace convops::test {
namespace {

TEST(pool_coordinates_past_32_bits) {
  const Array array{nullptr, DType::f32, 5, {300, 8, 7, 1000, 1100}};
  for (const bool channels_last : {false, true}) {
    const Index width = channels_last ? 4 : 1, c = 4 / width, channels = 8 / width;
    const Index pixel = (5 * 1000 + 999) * 1100 + 17, pixels = 7 * 1000 * 1100;
    const Index number =
        299 * channels * pixels + (channels_last ? pixel * channels + c : c * pixels + pixel);
    const cuda::Coordinates found =
        cuda::Indexer(array, static_cast<int>(width), channels_last)[number];
    CHECK(number > UINT32_MAX);
    CHECK(Shape{found.n, found.c, found.at[0], found.at[1], found.at[2]} ==
          Shape{299, 4, 5, 999, 17});
  }
}

TEST(ctc_sequences_take_turns_with_large_tables) {
  Random random("turns");
  const Shape shape{1500, 3, 3};
  CtcCase sequences(random, shape, 1200);
  sequences.input_lengths.assign({9, 12, 7});
  sequences.label_lengths.assign({3, 4, 2});
  const Operand logits(random, shape, {DType::f32, Layout::c_order});
  const Tensor gradient(shape, DType::f32);
  HostStream stream;
  cuda::ctc(stream, sequences.problem(DType::f32), logits, {}, {}, gradient, false);
  CHECK(stream.peak_bytes < 1 << 28);
  Values expected(logits.given.size());
  for (Index n = 0; n < shape[1]; ++n) sequences.solve(logits.given, n, 1, expected);
  check_close(gradient.values(), expected, 1e-5);
}

TEST(ctc_barriers) {
  Random random("barriers");
  const Shape shape{60, 4, 70};
  const CtcCase sequences(random, shape, 40);
  const Operand logits(random, shape, {DType::f32, Layout::c_order});
  check_barriers_matter([&] {
    const Tensor gradient(shape, DType::f32);
    RUN(ctc, sequences.problem(DType::f32), logits, Array{}, Array{}, gradient, false);
    return gradient.values();
  });
}

}  // namespace
}  // namespace convops::test
