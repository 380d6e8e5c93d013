// The few calls of the CUDA runtime. None runs before the first kernel, so loading the module does
// not load the driver.
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "hardware.h"

namespace convops::cuda {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  throw std::runtime_error(std::string("CUDA error ") + cudaGetErrorName(status) + ": " +
                           cudaGetErrorString(status));
}

const Device& describe_device(int ordinal) {
  static std::mutex mutex;
  static std::map<int, Device> devices;
  const std::lock_guard lock(mutex);
  if (const auto known = devices.find(ordinal); known != devices.end()) return known->second;
  const auto attribute = [&](cudaDeviceAttr name) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, name, ordinal));
    return value;
  };
  const int architecture = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                           attribute(cudaDevAttrComputeCapabilityMinor);
  const Device device{ordinal, architecture, attribute(cudaDevAttrMultiProcessorCount),
                      attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
  return devices[ordinal] = device;
}

bool prepare_kernel(const void* kernel, const Device& device) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel));
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             device.shared_bytes - static_cast<int>(attributes.sharedSizeBytes)));
  return attributes.ptxVersion >= 90;
}

int exchange_current_device(int ordinal) {
  int current = 0;
  check(cudaGetDevice(&current));
  if (current != ordinal) check(cudaSetDevice(ordinal));
  return current;
}

}  // namespace convops::cuda
