// Asks the CUDA runtime about devices. Nothing here runs before the first kernel, so loading the
// module does not load the driver.
#include "cuda/frame/device.h"

#include <map>
#include <stdexcept>
#include <string>

#include "cuda/frame/hardware.h"

namespace convops::cuda {
namespace {

// The driver picks code for the same architecture for every kernel, so asking about this one tells
// which architecture runs.
__global__ void probe_kernel() {}

Device ask_about(int ordinal) {
  const CurrentDevice current(ordinal);
  const auto attribute = [&](cudaDeviceAttr name) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, name, ordinal));
    return value;
  };
  cudaFuncAttributes probe{};
  check(cudaFuncGetAttributes(&probe, probe_kernel));
  return {.ordinal = ordinal,
          .architecture = probe.ptxVersion,
          .multiprocessors = attribute(cudaDevAttrMultiProcessorCount),
          .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
          .multiprocessor_threads = attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
          .multiprocessor_shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
          .reserved_shared_bytes = attribute(cudaDevAttrReservedSharedMemoryPerBlock)};
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  throw std::runtime_error(std::string("CUDA error ") + cudaGetErrorName(status) + ": " +
                           cudaGetErrorString(status));
}

const Device& describe_device(int ordinal) {
  // Each thread has its own, so that there is no lock for a fork to inherit.
  thread_local std::map<int, Device> devices;
  if (!devices.contains(ordinal)) devices.emplace(ordinal, ask_about(ordinal));
  return devices.at(ordinal);
}

CurrentDevice::CurrentDevice(int ordinal) : ordinal_(ordinal) {
  check(cudaGetDevice(&previous_));
  if (previous_ != ordinal_) check(cudaSetDevice(ordinal_));
}

// A destructor cannot throw. An error here is a sticky one, so CuPy's next call reports it.
CurrentDevice::~CurrentDevice() {
  if (previous_ != ordinal_) cudaSetDevice(previous_);
}

}  // namespace convops::cuda
