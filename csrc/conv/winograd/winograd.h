// Winograd's method, which trades multiplications for transforms of small tiles.
#pragma once

#include "conv/schedule.h"

namespace convops::cpu {

// With tiles whose longest side has so many points.
extern const Algorithm kWinograd4, kWinograd5, kWinograd6, kWinograd7, kWinograd8, kWinograd9;

// For the forward pass and the input gradient, and for the weight gradient.
SchedulePtr schedule_winograd(const Layer& layer, int points, double cycles);
SchedulePtr schedule_winograd_gradient(const Layer& layer, int points, double cycles);

}  // namespace convops::cpu
