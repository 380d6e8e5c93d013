#include "core/threads.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "core/float_mode.h"
#include "core/scratch.h"

namespace convops {

struct Job {
  // The tasks are cut into ranges, one a thread, so that neighbours share a cache.
  static constexpr int kMaxRanges = 64;
  struct alignas(64) Range {
    // They are accessed atomically, but left uninitialised until they are used.
    Index next, end, unclaimed;
  };

  Job(Index tasks, int threads, void (*worker)(const void*, TaskQueue&), const void* state)
      : worker(worker), state(state), range_count(std::min(threads, kMaxRanges)) {
    const Index share = tasks / range_count, extra = tasks % range_count;
    for (Index i = 0, begin = 0; i < range_count; begin = ranges[i++].end) {
      const Index count = share + (i < extra);
      ranges[i] = {.next = begin, .end = begin + count, .unclaimed = count};
    }
  }

  void fail() noexcept {
    if (!failed.exchange(true)) error = std::current_exception();
  }

  void (*worker)(const void*, TaskQueue&);
  const void* state;
  int range_count;
  std::atomic<bool> failed = false;
  std::exception_ptr error;
  Range ranges[kMaxRanges];
};

namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto kPollInterval = 100ms;
// Long enough to bridge the Python between two layers, short enough to cost a neighbour little.
constexpr auto kSpinTime = 200us;
// Handing work to a spinning thread and collecting it costs some 3,000 cycles of cache misses.
constexpr double kCyclesPerThread = 15e3;

struct JobEnded {};  // unwinds a task after another thread has failed

struct ThreadState {
  Job* job = nullptr;  // the shared job that this thread is working on
  void (*poll)() = nullptr;
  Clock::time_point next_poll;
  const TeamScope* team = nullptr;
  std::optional<int> team_fork_depth;  // of the process in which this thread first led a team
};
thread_local ThreadState this_thread;

std::atomic<int> thread_limit = 1;

void poll_if_due(ThreadState& self) {
  if (self.poll == nullptr) return;
  const auto now = Clock::now();
  if (self.next_poll == Clock::time_point{}) self.next_poll = now + kPollInterval;
  if (now < self.next_poll) return;
  self.next_poll = now + kPollInterval;
  // A signal handler may make calls of its own, which must not share this job's fate.
  struct Restore {
    ThreadState& self;
    Job* job;
    ~Restore() { self.job = job; }
  } const restore{self, std::exchange(self.job, nullptr)};
  self.poll();
}

template <class Condition>
bool spin_until(const Condition& ready) {
  const auto deadline = Clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 32; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      asm volatile("pause");
#elif defined(__aarch64__)
      asm volatile("isb");
#endif
    }
  } while (Clock::now() < deadline);
  return false;
}

void work_on(Job& job, int seat) noexcept {
  this_thread.job = &job;
  try {
    TaskQueue queue(job, seat % job.range_count);
    job.worker(job.state, queue);
  } catch (...) {
    job.fail();
  }
  this_thread.job = nullptr;
}

// Serves one job at a time. The caller never waits for a helper to arrive, only for those that
// have entered the job to leave it.
class Pool {
 public:
  bool try_run(Job& job, int threads) {
    const std::unique_lock owner(ownership_, std::try_to_lock);
    if (!owner) return false;
    start_helpers(threads - 1);
    job_ = &job;
    seats_ = threads;
    door_ += kOpen + kGeneration;
    if (sleepers_ > 0) notify(job_posted_);
    work_on(job, 0);
    door_ -= kOpen;
    wait_for_helpers(job);
    return true;
  }

 private:
  // `door_` holds the number of helpers inside the job, whether more may enter, and a job count.
  static constexpr std::uint64_t kOpen = 1 << 16, kGeneration = 1 << 17, kInside = kOpen - 1;

  // Not a std::mutex: a signal handler may try it on the thread that holds it.
  struct Ownership {
    std::atomic<bool> taken = false;
    bool try_lock() { return !taken.exchange(true); }
    void unlock() { taken = false; }
  };

  void notify(std::condition_variable& condition) {
    {
      const std::lock_guard lock(mutex_);
    }
    condition.notify_all();
  }

  // glibc allocates a thread's variables on their first use, and aborts if it cannot. So a helper
  // uses them at once, while nobody else works, in memory that was set aside for that.
  void start_helper(int seat) {
    constexpr std::size_t kRoom = 1 << 20;
    void* mapped = mmap(nullptr, kRoom, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (mapped == MAP_FAILED) throw std::system_error(errno, std::generic_category());
    const auto unmap = [](void* pages) { munmap(pages, kRoom); };
    std::unique_ptr<void, decltype(unmap)> room(mapped);
    std::thread([this, seat, room = std::move(room)]() mutable {
      room.reset();
      try {
        return_scratch(take_scratch(1));
        throw JobEnded{};  // exceptions have variables of their own
      } catch (...) {
        started_ = seat;
      }
      notify(job_left_);
      serve(seat);
    }).detach();
    std::unique_lock lock(mutex_);
    job_left_.wait(lock, [&] { return started_ == seat; });
  }

  // Reports a failure once. Later jobs try again quietly, and run on the helpers that there are.
  void start_helpers(int count) {
    try {
      for (; helpers_ < count; ++helpers_) {
        start_helper(helpers_ + 1);
        start_failed_ = false;
      }
    } catch (const std::system_error& error) {
      if (!std::exchange(start_failed_, true)) {
        throw std::system_error(error.code(), "could not start a worker thread");
      }
    }
  }

  void wait_for_helpers(Job& job) {
    const auto all_left = [&] { return (door_ & kInside) == 0; };
    if (spin_until(all_left)) return;
    // Sleeping frees this core for a helper that another process has pushed off its own.
    caller_asleep_ = true;
    while (true) {
      {
        std::unique_lock lock(mutex_);
        if (job_left_.wait_for(lock, kPollInterval, all_left)) break;
      }
      try {
        if (!job.failed) poll_if_due(this_thread);
      } catch (...) {
        job.fail();
      }
    }
    caller_asleep_ = false;
  }

  [[noreturn]] void serve(int seat) {
    const DefaultFloatMode float_mode;
    std::uint64_t served = 0, door = 0;
    const auto invited = [&] {
      door = door_;
      return (door & kOpen) != 0 && door / kGeneration != served && seat < seats_;
    };
    while (true) {
      if (!spin_until(invited)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        // Woken too late for one job, a helper spins again: the next is probably near.
        if (!invited()) {
          do {
            job_posted_.wait(lock);
          } while (seat >= seats_);
        }
        --sleepers_;
        continue;
      }
      if (!door_.compare_exchange_strong(door, door + 1)) continue;
      served = door / kGeneration;
      work_on(*job_, seat);
      if ((--door_ & kInside) == 0 && caller_asleep_) notify(job_left_);
    }
  }

  alignas(64) std::atomic<std::uint64_t> door_ = 0;
  std::atomic<int> seats_ = 0;
  Job* job_ = nullptr;

  alignas(64) Ownership ownership_;
  int helpers_ = 0;
  std::atomic<int> started_ = 0;
  bool start_failed_ = false;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> caller_asleep_ = false;
  std::mutex mutex_;
  std::condition_variable job_posted_, job_left_;
};

// How many forks lie between this process and the one that loaded the library.
std::atomic<int> fork_depth = 0;

// Made on loading, because a static that is made on first use has a lock which a fork can inherit.
// Never destroyed, since helpers outlive main. A forked child has none, and starts afresh.
Pool* const pool = [] {
  pthread_atfork(nullptr, nullptr, [] {
    ++fork_depth;
    new (pool) Pool;
  });
  return new Pool;
}();

bool try_run_on_team(Job& job, int threads) {
  ThreadState& self = this_thread;
  if (self.team == nullptr || self.team->open_mp.parallel == nullptr) return false;
  // In a forked child, GCC's runtime would wait for ever for the threads that it had before.
  if (!self.team_fork_depth) self.team_fork_depth = fork_depth;
  if (self.team_fork_depth != fork_depth) return false;

  struct Region {
    Job& job;
    int seats;
    int (*thread_number)();
  } region{job, threads, self.team->open_mp.thread_number};
  const auto take_seat = [](void* state) {
    const Region& region = *static_cast<Region*>(state);
    const DefaultFloatMode float_mode;
    if (const int seat = region.thread_number(); seat < region.seats) work_on(region.job, seat);
  };
  // The whole team comes even to a small job, since the runtime would end the threads left out.
  self.team->open_mp.parallel(take_seat, &region, self.team->threads, /*flags=*/0);
  return true;
}

}  // namespace

int num_threads() {
  const TeamScope* team = this_thread.team;
  return team != nullptr ? std::min(team->threads, kMaxThreads) : thread_limit.load();
}

void set_num_threads(int count) { thread_limit = std::clamp(count, 1, kMaxThreads); }

double cycles_for(Index threads) { return kCyclesPerThread * threads; }

int threads_for(double cycles) {
  if (this_thread.job != nullptr) return 1;
  return static_cast<int>(std::clamp(cycles / kCyclesPerThread, 1.0, 1.0 * num_threads()));
}

bool TaskQueue::next(Index& task) {
  for (; ranges_emptied_ < job_.range_count; ++ranges_emptied_) {
    Job::Range& range = job_.ranges[range_];
    if (__atomic_fetch_sub(&range.unclaimed, 1, __ATOMIC_RELAXED) > 0) {
      // Helping from the far end leaves the owner its run of neighbouring tasks.
      task = ranges_emptied_ == 0 ? __atomic_fetch_add(&range.next, 1, __ATOMIC_RELAXED)
                                  : __atomic_sub_fetch(&range.end, 1, __ATOMIC_RELAXED);
      check_interrupt();
      return true;
    }
    range_ = (range_ + 1) % job_.range_count;
  }
  return false;
}

void run_job(Index tasks, int threads, void (*worker)(const void*, TaskQueue&), const void* state) {
  threads = static_cast<int>(std::min<Index>(threads, tasks));
  Job job(tasks, threads, worker, state);
  if (threads > 1 && (try_run_on_team(job, threads) || pool->try_run(job, threads))) {
    if (job.error) std::rethrow_exception(job.error);
    return;
  }
  TaskQueue queue(job, 0);
  worker(state, queue);
}

TeamScope::TeamScope(const OpenMp& open_mp, int threads)
    : open_mp(open_mp),
      threads(std::max(threads, 1)),
      outer_(std::exchange(this_thread.team, this)) {}

TeamScope::~TeamScope() { this_thread.team = outer_; }

InterruptScope::InterruptScope(void (*poll)()) : outer_(std::exchange(this_thread.poll, poll)) {
  this_thread.next_poll = {};
}

InterruptScope::~InterruptScope() { this_thread.poll = outer_; }

void check_interrupt() {
  ThreadState& self = this_thread;
  if (self.job != nullptr && self.job->failed.load(std::memory_order_relaxed)) throw JobEnded{};
  poll_if_due(self);
}

void ForkSafeMutex::lock() {
  const auto take = [&] {
    const int depth = fork_depth;
    return holder_.exchange(depth) != depth;
  };
  if (take() || spin_until(take)) return;
  while (!take()) {
    check_interrupt();
    std::this_thread::sleep_for(kSpinTime);
  }
}

}  // namespace convops
