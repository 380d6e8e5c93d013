#pragma once

#include "core/array.h"
#include "cuda/frame/device.h"

namespace convops::cuda {

// The tensor cores' operands move in runs of this many values, which are 16 bytes.
constexpr int kTensorRun = 8;

// Whether implicit GEMM multiplies these two operands on the tensor cores.
inline bool uses_tensor_cores(const Device& device, DType arithmetic, bool log_quantize,
                              const Array& a, const Array& b) {
  const bool has_type =
      a.dtype == DType::f16 || (a.dtype == DType::bf16 && device.architecture >= 80);
  return has_type && b.dtype == a.dtype && arithmetic == DType::f32 && !log_quantize;
}

}  // namespace convops::cuda
