// The functions of csrc/ops/quantize.h, on the device.
#pragma once

#include "cuda/frame/stream.h"

namespace convops::cuda {

void log_quantize(Stream& stream, DType arithmetic, const Array& x, const Array& out,
                  int min_exponent, int max_exponent);

void mask_saturated(Stream& stream, DType arithmetic, const Array& gy, const Array& x,
                    const Array& out, int max_exponent, bool accumulate);

}  // namespace convops::cuda
