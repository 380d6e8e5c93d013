// Which arrays of a convolution are copied into another memory order.
#pragma once

#include "core/problem.h"

namespace convops::cpu {

// Whether data has neither rows nor pixels that are adjacent in memory. Its tiles would be moved an
// element at a time, and each from another cache line.
bool lies_across_tiles(const Array& data);

// The arrays, with C order's strides for each operand that is best copied. Weights never are: they
// are read where they lie, or packed anyway.
ConvArrays in_fast_orders(Pass pass, ConvArrays arrays);

}  // namespace convops::cpu
