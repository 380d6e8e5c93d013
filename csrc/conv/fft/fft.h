// Long filters by overlap-save: a box's window is one tile, whose spectrum is multiplied by the
// filter's. The filter is real, so two boxes share each transform, as real and imaginary part.
//
// A NaN would fill its tile, so whatever is not finite is computed again by summing products.
#pragma once

#include "conv/fft/plan.h"

namespace convops::cpu {

// Serves all three passes of a layer that has a plan.
void fft(const Layer& layer, double cycles);

}  // namespace convops::cpu
