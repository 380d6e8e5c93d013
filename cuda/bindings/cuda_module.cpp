// pyconvops._cuda: the functions of pyconvops._cpu, on CuPy arrays. None waits for the device.
#include "cuda/bindings/cupy.h"

#include "bindings/casters.h"
#include "bindings/op_casters.h"

#include <pybind11/stl.h>

#include "cuda/conv/primitives.h"
#include "cuda/elementwise/elementwise.h"
#include "cuda/ops/ctc.h"
#include "cuda/ops/packed.h"
#include "cuda/ops/pool.h"
#include "cuda/ops/quantize.h"
#include "cuda/ops/rearrange.h"

namespace py = pybind11;

namespace convops::bindings {
namespace {

// Binds a driver without its first argument. `Unused` are last arguments that only the CPU reads.
template <class... Unused, class... Arguments>
void bind(py::module_& m, const char* name, void (*driver)(cuda::Stream&, Arguments...)) {
  m.def(name, [driver](const py::args& values) {
    OperandDevices devices;
    const auto arguments = values.cast<std::tuple<std::decay_t<Arguments>..., Unused...>>();
    if (devices.other) {
      throw py::type_error("the operands are on GPU " + std::to_string(*devices.first) +
                           " and on GPU " + std::to_string(*devices.other));
    }
    if (!devices.first) return;  // there is nothing to write
    const cuda::CurrentDevice current(*devices.first);
    CupyStream stream(*devices.first);
    const WithoutGil no_gil;  // a launch blocks while the queue is full
    std::apply([&](Arguments... used, const Unused&...) { driver(stream, used...); }, arguments);
  });
}

// Whether the kernels can read `values` as they are: aligned CuPy arrays of floats, on one device.
bool are_plain(const py::tuple& values, bool skip_last) {
  OperandDevices devices;
  for (std::size_t i = 0; i < values.size() - skip_last; ++i) {
    const py::handle value = values[i];
    if (!py::type::handle_of(value).is(Cupy::get().ndarray)) return false;
    const std::optional<Array> array = view_of(value);
    if (!array || array->dtype > DType::bf16 || array->size() == 0) return false;
  }
  return !devices.other;
}

void bind_tuning(py::module_& m) {
  m.def("force_conv_kernel",
        [](const std::string& kernel, Index parts, std::optional<bool> reorders) {
          cuda::tuning().kernel = kernel;
          cuda::tuning().parts = parts;
          cuda::tuning().reorders = reorders;
        });
  m.def("last_conv_choice", [] { return cuda::tuning().last_choice; });
}

}  // namespace

PYBIND11_MODULE(_cuda, m) {
  m.def("are_plain", are_plain);
  bind_tuning(m);
  bind<py::handle>(m, "conv_forward", cuda::conv_forward);
  bind<py::handle>(m, "conv_backward_input", cuda::conv_backward_input);
  bind(m, "conv_backward_weight", cuda::conv_backward_weight);
  bind(m, "apply_epilogue", cuda::apply_epilogue);
  bind(m, "activation_backward", cuda::activation_backward);
  bind(m, "bias_backward", cuda::bias_backward);
  bind(m, "log_quantize", cuda::log_quantize);
  bind(m, "mask_saturated", cuda::mask_saturated);
  bind(m, "largest_magnitude", cuda::largest_magnitude);
  bind(m, "pack_weights", cuda::pack_weights);
  bind(m, "unpack_weights", cuda::unpack_weights);
  bind(m, "packed_linear", cuda::packed_linear);
  bind(m, "space2depth", cuda::space2depth);
  bind(m, "depth2space", cuda::depth2space);
  bind(m, "max_pool", cuda::max_pool);
  bind(m, "max_pool_select", cuda::max_pool_select);
  bind(m, "max_pool_backward", cuda::max_pool_backward);
  bind(m, "avg_pool", cuda::avg_pool);
  bind(m, "avg_pool_backward", cuda::avg_pool_backward);
  bind(m, "ctc", cuda::ctc);
}

}  // namespace convops::bindings
