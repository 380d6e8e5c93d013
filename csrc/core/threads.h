// The thread pool. Results never depend on how many threads share the tasks.
#pragma once

#include <atomic>

#include "core/array.h"

namespace convops {

constexpr int kMaxThreads = 1024;

// The process's limit, or within a TeamScope the size of the team.
int num_threads();
void set_num_threads(int count);

// The entry points of an OpenMP runtime that another library has loaded. LLVM's and Intel's have
// GCC's too. Both are null if that library uses none.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* state, unsigned threads, unsigned flags) = nullptr;
  int (*thread_number)() = nullptr;
};

// While it lives, this thread's jobs run on its OpenMP team of `threads`, or without OpenMP on so
// many of the pool's. A team spins for milliseconds after its library's own work, and would
// take the cores from the pool.
class TeamScope {
 public:
  TeamScope(const OpenMp& open_mp, int threads);
  ~TeamScope();
  TeamScope(const TeamScope&) = delete;
  TeamScope& operator=(const TeamScope&) = delete;

  const OpenMp open_mp;
  const int threads;

 private:
  const TeamScope* const outer_;
};

// How many threads work of about `cycles` cycles on one core deserves. It is 1 inside a task.
int threads_for(double cycles);
// The least work that deserves so many.
double cycles_for(Index threads);

struct Job;

// One thread's access to the tasks of a job.
class TaskQueue {
 public:
  TaskQueue(Job& job, int seat) : job_(job), range_(seat) {}

  // Claims a task. A thread gets consecutive ones while it can, and then helps the others.
  bool next(Index& task);

 private:
  Job& job_;
  int range_;
  int ranges_emptied_ = 0;
};

void run_job(Index tasks, int threads, void (*worker)(const void*, TaskQueue&), const void* state);

// Runs `worker(queue)` on the caller and on any idle threads that the work deserves. Each sets up
// its scratch, then claims tasks until none is left. The first exception ends the job and is
// thrown here. Inside a task, or while another caller has the pool, the caller works alone.
template <class Worker>
void parallel_workers(Index tasks, double cycles, const Worker& worker) {
  const auto call = [](const void* state, TaskQueue& queue) {
    (*static_cast<const Worker*>(state))(queue);
  };
  if (tasks > 0) run_job(tasks, threads_for(cycles), call, &worker);
}

template <class Body>
void parallel_for(Index tasks, double cycles, const Body& body) {
  parallel_workers(tasks, cycles, [&](TaskQueue& queue) {
    for (Index task = 0; queue.next(task);) body(task);
  });
}

// While it lives, jobs started by this thread call `poll` about ten times a second, on this
// thread. `poll` ends the job by throwing.
class InterruptScope {
 public:
  explicit InterruptScope(void (*poll)());
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  void (*outer_)();
};

// Throws if the job has been ended. Claiming a task does this; a task whose length grows with the
// problem must also call it now and then.
void check_interrupt();

// A mutex that a forked child finds free, since the thread that held it does not exist there. What
// it guards must therefore be valid at every moment. Waiting for it calls `check_interrupt`.
class ForkSafeMutex {
 public:
  void lock();
  void unlock() { holder_ = kNobody; }

 private:
  static constexpr int kNobody = -1;
  std::atomic<int> holder_ = kNobody;  // the fork depth of the process in which it was taken
};

}  // namespace convops
