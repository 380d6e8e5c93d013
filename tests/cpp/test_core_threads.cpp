#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <limits>
#include <stdexcept>
#include <thread>

#include "core/float_mode.h"
#include "core/threads.h"
#include "support/harness.h"

namespace convops::test {
namespace {

using namespace std::chrono_literals;

constexpr double kMuchWork = 1e12;

bool runs_each_task_once(Index tasks) {
  std::vector<int> runs(tasks);
  parallel_for(tasks, kMuchWork, [&](Index task) { ++runs[task]; });
  return std::ranges::count(runs, 1) == tasks;
}

// Whether `count` threads are inside one job at the same time.
bool threads_meet(int count) {
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  std::atomic<int> arrived = 0, met = 0;
  parallel_for(count, kMuchWork, [&](Index) {
    ++arrived;
    while (arrived < count && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(100us);
    }
    if (arrived == count) ++met;
  });
  return met == count;
}

TEST(each_task_runs_once) {
  for (const int threads : {1, 2, 3, 70}) {
    set_num_threads(threads);
    for (const Index tasks : {0, 1, 2, 3, 63, 64, 65, 10007}) {
      const Context context(text(tasks, " tasks on ", threads, " threads"));
      CHECK(runs_each_task_once(tasks));
    }
  }
}

TEST(helpers_join_whether_spinning_or_asleep) {
  set_num_threads(4);
  CHECK(threads_meet(4));
  CHECK(threads_meet(4));
  std::this_thread::sleep_for(20ms);
  CHECK(threads_meet(4));
}

// An OpenMP runtime that starts its threads for each region.
struct FakeOpenMp {
  static inline thread_local int number = 0;
  static inline unsigned last_team = 0;

  static void parallel(void (*body)(void*), void* state, unsigned threads, unsigned /*flags*/) {
    last_team = threads;
    std::vector<std::thread> team;
    for (int i = 1; i < static_cast<int>(threads); ++i) {
      team.emplace_back([=] {
        number = i;
        std::fesetround(FE_UPWARD);  // as another library may have left it
        body(state);
      });
    }
    body(state);
    for (std::thread& thread : team) thread.join();
  }

  static constexpr OpenMp kEntryPoints{.parallel = parallel,
                                       .thread_number = [] { return number; }};
};

TEST(a_team_takes_the_place_of_the_pool) {
  set_num_threads(1);
  {
    const TeamScope team(FakeOpenMp::kEntryPoints, 5);
    CHECK(num_threads() == 5);
    CHECK(threads_meet(5));
    FakeOpenMp::last_team = 0;
    CHECK(runs_each_task_once(2));
    CHECK(FakeOpenMp::last_team == 5);
    std::atomic<int> rounds_otherwise = 0;
    parallel_workers(5, kMuchWork, [&](TaskQueue&) {
      const volatile float tiny = 1e-10F;
      rounds_otherwise += 1 + tiny != 1;
    });
    CHECK(rounds_otherwise == 0);
  }
  CHECK(num_threads() == 1);
  const TeamScope without_open_mp({}, 3);
  CHECK(threads_meet(3));
}

TEST(a_lower_limit_is_kept) {
  set_num_threads(6);
  CHECK(threads_meet(6));
  set_num_threads(2);
  std::atomic<int> workers = 0;
  parallel_workers(50, kMuchWork, [&](TaskQueue& queue) {
    ++workers;
    for (Index task = 0; queue.next(task);) std::this_thread::sleep_for(100us);
  });
  CHECK(workers <= 2);
}

TEST(thread_count_grows_with_the_work) {
  set_num_threads(8);
  CHECK_EQ(threads_for(100), 1);
  CHECK_EQ(threads_for(kMuchWork), 8);
}

TEST(many_short_jobs) {
  set_num_threads(3);
  for (int job = 0; job < repeats(3000); ++job) CHECK(runs_each_task_once(2 + job % 7));
}

TEST(a_job_inside_a_task) {
  std::atomic<int> right = 0;
  parallel_for(8, kMuchWork, [&](Index) { right += runs_each_task_once(100) ? 1 : 0; });
  CHECK_EQ(right.load(), 8);
}

TEST(callers_on_many_threads) {
  std::atomic<int> wrong = 0;
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int job = 0; job < 200; ++job) wrong += runs_each_task_once(50) ? 0 : 1;
    });
  }
  for (std::thread& caller : callers) caller.join();
  CHECK_EQ(wrong.load(), 0);
}

TEST(an_exception_ends_the_job_and_spares_the_pool) {
  for (const Index failing : {0, 500, 999}) {
    CHECK_THROWS(std::range_error, parallel_for(1000, kMuchWork, [&](Index task) {
                   if (task == failing) throw std::range_error("task");
                 }));
    CHECK(runs_each_task_once(1000));
  }
}

TEST(an_interrupt_ends_endless_tasks) {
  for (const int threads : {1, 3}) {
    set_num_threads(threads);
    const InterruptScope scope([] { throw std::range_error("interrupt"); });
    CHECK_THROWS(std::range_error, parallel_for(3, kMuchWork, [](Index) {
                   while (true) {
                     check_interrupt();
                     std::this_thread::sleep_for(1ms);
                   }
                 }));
  }
}

// ThreadSanitizer and qemu-user cannot start a thread in the child of a threaded process.
#if !defined(__SANITIZE_THREAD__) && !defined(CONVOPS_TEST_EMULATOR)
TEST(a_forked_child_has_a_pool_of_its_own) {
  CHECK(threads_meet(2));
  const pid_t child = fork();
  if (child == 0) _exit(threads_meet(2) && runs_each_task_once(1000) ? 0 : 1);
  int status = -1;
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
}
#endif

TEST(the_float_mode_is_set_and_restored) {
  const auto rounds_up = [] {
    const volatile float one = 1, tiny = std::numeric_limits<float>::min();
    const volatile float sum = one + tiny;
    return sum > one;
  };
  std::fesetround(FE_UPWARD);
  bool inside = true;
  {
    const DefaultFloatMode mode;
    inside = rounds_up();
  }
  const bool afterwards = rounds_up();
  std::fesetround(FE_TONEAREST);
  CHECK(!inside);
  CHECK(afterwards);
}

}  // namespace
}  // namespace convops::test
