// For tests that run one call on the emulator and on the CPU.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "emulator.h"
#include "host_stream.h"
#include "support/harness.h"
#include "support/tensor.h"

namespace convops::test {

inline DType any_dtype(Random& random) { return kFloatTypes[random.between(0, 3)]; }

// Mostly one of the two dense orders.
inline Layout any_layout(Random& random) {
  return kLayouts[random.between(0, random.one_in(2) ? 1 : std::ssize(kLayouts) - 1)];
}

// An array of small whole numbers, whose sums are exact in any order.
struct Whole : Tensor {
  Whole(Random& random, const Shape& shape, DType dtype, Layout layout)
      : Tensor(shape, dtype, layout, random.pick({Guard::after, Guard::before})),
        context(text("an operand of ", size_of(shape), " ", name(dtype), " ", name(layout))) {
    assign(random.whole_numbers(size_of(shape)));
  }
  Whole(Random& random, const Shape& shape)
      : Whole(random, shape, any_dtype(random), any_layout(random)) {}

  Context context;
};

// Takes out each barrier that `run` meets, in turn. Its values must change every time.
template <class Run>
void check_barriers_matter(const Run& run) {
  emulator::barriers_met().clear();
  const Values expected = run();
  const auto barriers = emulator::barriers_met();
  CHECK(!barriers.empty());
  for (const std::string& barrier : barriers) {
    emulator::remove_barrier(barrier);
    bool same = false;
    try {
      same = run() == expected;
    } catch (const std::runtime_error&) {
      // The emulator itself noticed.
    }
    emulator::remove_barrier("");
    if (same) FAIL("nothing goes wrong without the barrier at ", barrier);
    tally("fails without the barrier at " + barrier);
  }
}

}  // namespace convops::test
