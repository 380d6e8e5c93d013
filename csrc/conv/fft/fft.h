// Long filters by overlap-save: a box's window is one tile, whose spectrum is multiplied by the
// filter's. A tile never holds two samples.
//
// A transform spreads the rounding errors of its largest values over the whole tile. So a box takes
// one transform only if it is even, as tolerance.h defines that. uneven.h computes the others.
#pragma once

#include "conv/fft/blocking.h"
#include "conv/schedule.h"

namespace convops::cpu {

extern const Algorithm kFft;

// For the forward pass and the input gradient, and for the weight gradient. A schedule keeps its
// blocking, but makes its tables on each run: under a long filter they would take megabytes.
SchedulePtr schedule_fft(const Layer& layer, double cycles);
SchedulePtr schedule_fft_gradient(const Layer& layer, double cycles);

}  // namespace convops::cpu
