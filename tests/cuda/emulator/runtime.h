// As much of the CUDA runtime as cuda/frame/device.cu calls, over a few made-up GPUs.
#pragma once

namespace emulator {

// The ordinals. The last is a Hopper for which only sm_75 code was built.
constexpr int kHopper = 0, kTuring = 1, kAmpere = 2, kHopperOnTuringCode = 3;

}  // namespace emulator

enum cudaError_t { cudaSuccess, cudaErrorInvalidDevice };

enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrMaxThreadsPerMultiProcessor,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor,
  cudaDevAttrReservedSharedMemoryPerBlock,
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
};

struct cudaFuncAttributes {
  int ptxVersion;
};

cudaError_t cudaGetDevice(int* ordinal);
cudaError_t cudaSetDevice(int ordinal);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int ordinal);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*kernel)());

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorName(cudaError_t /*status*/) { return "cudaErrorInvalidDevice"; }
inline const char* cudaGetErrorString(cudaError_t /*status*/) { return "invalid device ordinal"; }

namespace emulator {

// The architecture that the code on a device was compiled for.
int compiled_architecture(int ordinal);

}  // namespace emulator
