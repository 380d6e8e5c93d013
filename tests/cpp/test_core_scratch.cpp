#include <algorithm>
#include <cstdint>
#include <limits>
#include <list>

#include "core/scratch.h"
#include "support/harness.h"

namespace convops::test {
namespace {

TEST(live_blocks_are_aligned_and_apart) {
  struct Marked {
    Marked(Index count, char mark) : scratch(count), count(count), mark(mark) {
      std::fill_n(scratch.data(), count, mark);
    }
    Scratch<char> scratch;
    Index count;
    char mark;
  };
  Random random("scratch");
  std::list<Marked> live;
  for (int step = 0; step < repeats(2000); ++step) {
    const Index count = random.between(1, Index{1} << random.between(0, step % 50 == 0 ? 23 : 15));
    const Marked& added = live.emplace_back(count, static_cast<char>(step));
    CHECK(reinterpret_cast<std::uintptr_t>(added.scratch.data()) % kCacheLine == 0);
    // Now and then, more blocks come back at once than a thread keeps.
    while (std::ssize(live) > (step % 500 == 499 ? 0 : 70)) {
      const auto oldest = std::next(live.begin(), random.between(0, std::ssize(live) - 1));
      const char* data = oldest->scratch.data();
      CHECK_EQ(std::count(data, data + oldest->count, oldest->mark), oldest->count);
      live.erase(oldest);
    }
  }
}

#if !defined(__SANITIZE_ADDRESS__)
TEST(a_block_is_kept_for_the_next_call) {
  constexpr Index kCount = 20'000'000;  // large enough that malloc would map fresh, zeroed pages
  Scratch<std::uint16_t>(kCount).data()[kCount / 2] = 1234;
  CHECK_EQ(Scratch<std::uint16_t>(kCount).data()[kCount / 2], 1234);
}
#endif

TEST(an_impossible_request_throws) {
  constexpr Index kMost = std::numeric_limits<Index>::max();
  CHECK_THROWS(std::bad_alloc, Scratch<double>{kMost});
  CHECK_THROWS(std::bad_alloc, Scratch<char>{kMost});
  CHECK_THROWS(std::bad_alloc, Scratch<float>{-1});
  CHECK(Scratch<float>(0).data() == nullptr);
  CHECK(Scratch<float>(10).data() != nullptr);
}

}  // namespace
}  // namespace convops::test
