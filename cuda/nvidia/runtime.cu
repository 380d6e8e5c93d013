#include "hardware.h"

namespace convops::cuda {

void prepare_kernel(const void* kernel, const Device& device) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel));
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             device.shared_bytes - static_cast<int>(attributes.sharedSizeBytes)));
}

}  // namespace convops::cuda
