// The CPU's own tests of these ops, on the emulator.
#include "against_cpu.h"
#include "ops/ctc.h"
#include "ops/packed.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"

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
