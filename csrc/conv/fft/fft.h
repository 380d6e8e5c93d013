// Long filters by overlap-save: a box's window is one tile, whose spectrum is multiplied by the
// filter's. A tile never holds two samples.
//
// A transform spreads the rounding errors of its largest values over the whole tile. So a box takes
// one transform only if it is even, as tolerance.h defines that. uneven.h computes the others.
#pragma once

#include "conv/fft/plan.h"

namespace convops::cpu {

// These take a layer that has a plan.
void fft(const Layer& layer, double cycles);
void fft_gradient(const Layer& layer, double cycles);

}  // namespace convops::cpu
