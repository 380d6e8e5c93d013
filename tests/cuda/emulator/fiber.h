// A function with a stack of its own, which can stop and go on.
#pragma once

#include <cstddef>
#include <memory>

// swapcontext makes a system call, and is twenty times slower, but sanitizers understand it.
#if !defined(__x86_64__) || defined(__SANITIZE_ADDRESS__)
#define EMULATOR_UCONTEXT
#include <ucontext.h>
#endif

namespace emulator {

class Fiber {
 public:
  // Forgets what the fiber was doing. `entry` begins on the next `resume`, and must not return.
  void start(void (*entry)());
  void resume();
  void suspend();  // from inside

 private:
  static constexpr std::size_t kStackBytes = 65 * 1024;  // not a power of two: it spares the cache
  std::unique_ptr<char[]> stack_;
#ifdef EMULATOR_UCONTEXT
  ucontext_t own_{}, caller_{};
#else
  void *own_ = nullptr, *caller_ = nullptr;
#endif
};

}  // namespace emulator
