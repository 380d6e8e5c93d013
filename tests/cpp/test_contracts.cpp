// The kernels assert their contracts in every build that has the tests.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "core/isa.h"
#include "kernels/product.h"
#include "support/harness.h"

namespace convops::test {
namespace {

template <class Body>
bool aborts(const Body& body) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core_dump{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_dump);
    std::signal(SIGABRT, SIG_DFL);
    close(STDERR_FILENO);
    body();
    _exit(0);
  }
  int status = 0;
  CHECK_EQ(waitpid(child, &status, 0), child);
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

void multiply(Index depth, bool with_both_biases) {
  const float ones[64] = {1};
  float sum = 0;
  const Index row = 0;
  const Panel panel{.b = 0, .c = 0, .width = 1};
  const Segment segment{.a = 0, .b = 0, .depth = depth};
  kernels<ProductKernels<float>>().outer({.a = ones,
                                          .a_rows = &row,
                                          .a_step = 1,
                                          .b = ones,
                                          .b_step = 1,
                                          .c = &sum,
                                          .c_rows = &row,
                                          .rows = 1,
                                          .panels = &panel,
                                          .panel_count = 1,
                                          .segments = &segment,
                                          .segment_count = 1,
                                          .row_bias = ones,
                                          .column_bias = with_both_biases ? ones : nullptr});
}

TEST(an_outer_product_asserts_its_contract) {
  CHECK(!aborts([] { multiply(1, false); }));
  CHECK(aborts([] { multiply(0, false); }));
  CHECK(aborts([] { multiply(1, true); }));
}

}  // namespace
}  // namespace convops::test
