#include "core/threads.h"
#include "ops/ctc.h"
#include "ops/packed.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"

#define RUN(function, ...) cpu::function(__VA_ARGS__)

#include "op_tests/ctc.h"
#include "op_tests/packed.h"
#include "op_tests/pool.h"
#include "op_tests/quantize.h"
#include "op_tests/rearrange.h"

namespace convops::test {
namespace {

TEST(a_gradient_from_noted_maxima) {
  Random random("noted");
  for (int trial = 0; trial < repeats(200); ++trial) {
    const PoolCase pool(random);
    const Context context(pool.description);
    const auto& window = pool.problem.window;
    if (window[0] * window[1] * window[2] > kMostNotedTaps) continue;
    const Storage storage(pool.problem.arithmetic, pool.storage.layout);
    const Operand x(random, pool.x_shape, storage), gx(random, pool.x_shape, storage);
    const Operand y(random, pool.y_shape, storage), gy(random, pool.y_shape, storage);
    const Operand taps(random, pool.y_shape, storage);
    cpu::find_maxima(pool.problem, x, y, taps);
    cpu::add_at_maxima(pool.problem, gy, taps, gx);
    const std::vector<Index> maxima = pool.maxima(x.given);
    y.check(picked(x.given, maxima));
    Values expected(x.given.size());
    for (Index i = 0; i < std::ssize(maxima); ++i) expected[maxima[i]] += gy.given[i];
    gx.check(expected);
  }
}

TEST(pools_have_the_same_bits_on_any_threads) {
  Random random("bits");
  const PoolProblem problem{.window = {3, 3}, .before = {1, 1}, .after = {1, 1}};
  const Shape shape{1, 3, 300, 200};
  for (const Layout layout : {Layout::c_order, Layout::channels_last}) {
    const Operand x(random, shape, {DType::f32, layout}, random.normals(size_of(shape)));
    const auto on_threads = [&](int threads) {
      const Tensor y(shape, DType::f32, layout), gx(shape, DType::f32, layout);
      set_num_threads(threads);
      cpu::avg_pool(problem, x, y);
      cpu::max_pool_backward(problem, y, x, gx, false);
      cpu::avg_pool_backward(problem, y, gx, true);
      return gx.values();
    };
    check_close(on_threads(5), on_threads(1));
  }
}

}  // namespace
}  // namespace convops::test
