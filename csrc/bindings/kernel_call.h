// What surrounds every call of a CPU driver: no GIL, Ctrl-C, the default floating-point mode.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include "core/float_mode.h"
#include "core/threads.h"

namespace convops::bindings {

class KernelCall {
 public:
  KernelCall() { released = PyEval_SaveThread(); }
  ~KernelCall() { take_gil(released); }
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;

 private:
  // While the interpreter exits, Python before 3.14 ends a daemon thread that asks for the GIL by
  // unwinding it, which would abort the process from a destructor. Like 3.14, we park the thread.
  static void take_gil(PyThreadState* thread) noexcept {
    try {
      PyEval_RestoreThread(thread);
    } catch (...) {
      while (true) pause();
    }
  }

  // Runs Python's signal handlers, if this is the main thread.
  static void poll_signals() {
    take_gil(released);
    const Release release_afterwards;
    if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
  }

  struct Release {
    ~Release() { released = PyEval_SaveThread(); }
  };

  static inline thread_local PyThreadState* released = nullptr;
  InterruptScope interrupts_{poll_signals};
  DefaultFloatMode float_mode_;
};

}  // namespace convops::bindings
