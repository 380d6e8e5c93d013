// Convolution by sliding a column of the filter, for groups of very few channels. Both algorithms
// serve all three passes.
#pragma once

#include "conv/schedule.h"

namespace convops::cpu {

// With vectors along the rows of a plane.
extern const Algorithm kStencilPixels;
// With vectors along the channels of a depthwise layer. Except in a weight gradient, it also
// takes groups of 2, 4 or 8 channels.
extern const Algorithm kStencilChannels;

}  // namespace convops::cpu
