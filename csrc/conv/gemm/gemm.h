// Convolution as outer products, which reach their operands through tables of offsets.
#pragma once

#include "conv/schedule.h"

namespace convops::cpu {

// With vectors along the target's channels, and packed weights.
extern const Algorithm kGemmChannels;
// With vectors along pixels, and the weights read where they lie. It has no weight gradient.
extern const Algorithm kGemmPixels;
// With vectors along the taps, for an input gradient alone.
extern const Algorithm kGemmTaps;

// The weight gradient of kGemmChannels. Its estimate leaves out what all the passes share.
double estimate_gemm_gradient(const CostModel& model);
SchedulePtr schedule_gemm_gradient(const Layer& layer, double cycles);

}  // namespace convops::cpu
