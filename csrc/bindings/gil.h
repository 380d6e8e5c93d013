// Letting go of the GIL and taking it again, in a way that a daemon thread survives at exit.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

namespace convops::bindings {

// Runs a function of Python's C API that may ask for the GIL. While the interpreter exits, Python
// before 3.14 ends a daemon thread that asks by unwinding it, which would abort the process from a
// destructor. Like 3.14, we park the thread.
template <class Function, class... Arguments>
auto call_or_park(Function function, Arguments... arguments) noexcept {
  try {
    return function(arguments...);
  } catch (...) {
    while (true) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() { released = PyEval_SaveThread(); }
  ~WithoutGil() { call_or_park(PyEval_RestoreThread, released); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  friend class WithGilAgain;
  static inline thread_local PyThreadState* released = nullptr;
};

// For use within a WithoutGil of the same thread.
class WithGilAgain {
 public:
  WithGilAgain() { call_or_park(PyEval_RestoreThread, WithoutGil::released); }
  ~WithGilAgain() { WithoutGil::released = PyEval_SaveThread(); }
  WithGilAgain(const WithGilAgain&) = delete;
  WithGilAgain& operator=(const WithGilAgain&) = delete;
};

}  // namespace convops::bindings
