// Between an array of any float type and one of i8 or u8, with one shape and any strides. A scale
// or zero point has one entry, or one for each index along `axis`.
#pragma once

#include "core/problem.h"

namespace convops::cpu {

// x / scale, to the nearest even, plus the zero point, and saturated. NaN gives the zero point.
void quantize(DType arithmetic, const Array& x, const Quantization& quantization, int axis,
              const Array& values);

void dequantize(DType arithmetic, const Array& values, const Quantization& quantization, int axis,
                const Array& x);

}  // namespace convops::cpu
