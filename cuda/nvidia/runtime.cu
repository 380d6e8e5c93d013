#include "cuda/nvidia/hardware.h"

namespace convops::cuda {

void prepare_kernel(const void* kernel, int max_shared_bytes) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel));
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             max_shared_bytes - static_cast<int>(attributes.sharedSizeBytes)));
}

}  // namespace convops::cuda
