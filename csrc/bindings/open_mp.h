// Running kernels on the OpenMP threads of a library that the process has loaded.
#pragma once

#include <dlfcn.h>

#include "bindings/fast_function.h"
#include "core/threads.h"

namespace convops::bindings {

// The runtime that this library was linked with. A process may hold several.
inline OpenMp open_mp_of(const char* library) {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return {};
  void* const parallel = dlsym(handle, "GOMP_parallel");
  void* const thread_number = dlsym(handle, "omp_get_thread_num");
  if (parallel == nullptr || thread_number == nullptr) return {};
  return {.parallel = reinterpret_cast<decltype(OpenMp::parallel)>(parallel),
          .thread_number = reinterpret_cast<decltype(OpenMp::thread_number)>(thread_number)};
}

inline pybind11::object run_on_team(pybind11::handle self, Arguments arguments) {
  if (arguments.size() < 2) throw pybind11::type_error("expected a thread count and a kernel");
  const TeamScope team(*static_cast<OpenMp*>(PyCapsule_GetPointer(self.ptr(), nullptr)),
                       pybind11::handle(arguments[0]).cast<int>());
  const Arguments arrays = arguments.subspan(2);
  PyObject* const result = PyObject_Vectorcall(arguments[1], arrays.data(), arrays.size(), nullptr);
  if (result == nullptr) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(result);
}

// Gives `run(threads, kernel, *arrays)`, which calls `kernel(*arrays)` in a TeamScope.
inline pybind11::object team_runner(const char* library) {
  const pybind11::capsule self(new OpenMp(open_mp_of(library)),
                               [](void* open_mp) { delete static_cast<OpenMp*>(open_mp); });
  return fast_function<run_on_team>("run_on_team", self);
}

}  // namespace convops::bindings
