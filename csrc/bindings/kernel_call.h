// What surrounds every call of a CPU driver: no GIL, Ctrl-C, the default floating-point mode.
#pragma once

#include "bindings/gil.h"
#include "core/float_mode.h"
#include "core/threads.h"

namespace convops::bindings {

class KernelCall {
  // Runs Python's signal handlers, if this is the main thread.
  static void poll_signals() {
    const WithGilAgain gil;
    if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
  }

  WithoutGil no_gil_;
  InterruptScope interrupts_{poll_signals};
  DefaultFloatMode float_mode_;
};

}  // namespace convops::bindings
