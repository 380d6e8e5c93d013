#include "runtime.h"

#include <array>
#include <iterator>

namespace {

struct Gpu {
  int compiled_architecture;
  std::array<int, 7> attributes;  // in the order of cudaDeviceAttr
};

constexpr int kKilobyte = 1024;

// They have few multiprocessors, so that small problems fill them.
constexpr Gpu kGpus[] = {
    {90, {4, 227 * kKilobyte, 2048, 228 * kKilobyte, kKilobyte, 9, 0}},
    {75, {2, 64 * kKilobyte, 1024, 64 * kKilobyte, 0, 7, 5}},
    {80, {3, 163 * kKilobyte, 2048, 164 * kKilobyte, kKilobyte, 8, 0}},
    {75, {4, 227 * kKilobyte, 2048, 228 * kKilobyte, kKilobyte, 9, 0}},
};

thread_local int current = 0;

bool exists(int ordinal) { return ordinal >= 0 && ordinal < std::ssize(kGpus); }

}  // namespace

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = current;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  if (!exists(ordinal)) return cudaErrorInvalidDevice;
  current = ordinal;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int ordinal) {
  if (!exists(ordinal)) return cudaErrorInvalidDevice;
  *value = kGpus[ordinal].attributes[name];
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (* /*kernel*/)()) {
  attributes->ptxVersion = kGpus[current].compiled_architecture;
  return cudaSuccess;
}

int emulator::compiled_architecture(int ordinal) { return kGpus[ordinal].compiled_architecture; }
