// For tests that run one call on the emulator and on the CPU.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "core/activation.h"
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

inline Activation any_activation(Random& random) {
  return {.kind = kActivations[random.between(0, kActivationCount - 1)].kind, .slope = 0.25};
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

// Takes out each barrier that `run` meets, in turn. Each time, it must go wrong.
template <class Run>
void check_barriers_matter(const Run& run) {
  emulator::barriers_met().clear();
  const Values expected = run();
  const auto barriers = emulator::barriers_met();
  CHECK(!barriers.empty());
  for (const std::string& barrier : barriers) {
    // In a child, since a kernel that reads its addresses too early crashes.
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
      for (const int fault : {SIGSEGV, SIGBUS, SIGABRT}) std::signal(fault, [](int) { _exit(1); });
      emulator::remove_barrier(barrier);
      try {
        _exit(run() == expected ? 0 : 1);
      } catch (...) {
        _exit(1);
      }
    }
    int status = 0;
    const bool same = waitpid(child, &status, 0) != child || status == 0;
    if (same) FAIL("nothing goes wrong without the barrier at ", barrier);
    tally("fails without the barrier at " + barrier);
  }
}

}  // namespace convops::test
