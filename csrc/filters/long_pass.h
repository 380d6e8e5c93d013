// A pass with many taps, as a convolution in double from one window into another.
#pragma once

#include "filters/tile.h"

namespace convops::cpu::filters {

// The tile's extents are those of the source. Returns false, having written nothing, if only a list
// of taps would give the right result.
bool run_long_pass(const Pass& pass, const PassNumerics& numerics, Tile& tile, double* source,
                   double* target, DType result_type);

}  // namespace convops::cpu::filters
