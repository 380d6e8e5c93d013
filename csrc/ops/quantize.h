// Power-of-two quantization of arrays of any float type and strides. Operands have the shape of
// `out`, which may be one of them, but overlaps none in any other way.
#pragma once

#include "core/array.h"

namespace convops::cpu {

void log_quantize(DType arithmetic, const Array& x, const Array& out, int min_exponent,
                  int max_exponent);

// out = gy, but zero where |x| > 2^max_exponent.
void mask_saturated(DType arithmetic, const Array& gy, const Array& x, const Array& out,
                    int max_exponent, bool accumulate);

}  // namespace convops::cpu
