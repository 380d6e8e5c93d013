// Convolution as dot products, with vectors along the sum itself. Neither operand is packed.
#pragma once

#include "conv/schedule.h"
#include "conv/tiles/blocking.h"

namespace convops::cpu {

// Along the channels for a forward pass with one tap, and along the pixels for a weight gradient.
extern const Algorithm kDotProducts;
// Along long rows of taps, for the forward pass of a plain filter.
extern const Algorithm kDotWindows;

// The blocking of a pass with one tap, whose sums take `depth` source channels at a time. A few
// rows of that length fit L2.
Blocking choose_dot_blocking(const Layer& layer, Index depth, double cycles);

// The weight gradient of kDotProducts.
double estimate_dot_gradient(const CostModel& model);
SchedulePtr schedule_dot_gradient(const Layer& layer, double cycles);

}  // namespace convops::cpu
