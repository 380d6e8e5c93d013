// pyconvops._cuda: the functions of pyconvops._cpu, on CuPy arrays. None waits for the device.
#include "bindings/cupy.h"

#include "bindings/casters.h"

#include "ops/passes.h"

namespace py = pybind11;

namespace convops::bindings {
namespace {

// Binds a driver without its first argument. `Unused` are last arguments that only the CPU reads.
template <class... Unused, class... Arguments>
void bind(py::module_& m, const char* name, void (*driver)(cuda::Stream&, Arguments...)) {
  m.def(name, [driver](Arguments... arguments, const Unused&...) {
    const CurrentDevice device(device_of_operands);
    CupyStream stream(device_of_operands);
    const py::gil_scoped_release no_gil;  // a launch blocks while the queue is full
    driver(stream, arguments...);
  });
}

}  // namespace

PYBIND11_MODULE(_cuda, m) {
  bind(m, "apply_epilogue", cuda::apply_epilogue);
  bind(m, "activation_backward", cuda::activation_backward);
  bind(m, "bias_backward", cuda::bias_backward);
}

}  // namespace convops::bindings
