// From a layer of any size and storage type to a schedule that runs it.
#pragma once

#include "conv/schedule.h"

namespace convops::cpu {

// Chooses an algorithm, and makes up for what that cannot do itself.
SchedulePtr schedule_layer(const Layer& layer);

// Schedules a layer and runs it once. This is for the parts of a larger layer.
void run_layer(const Layer& layer);
// Likewise, choosing among the algorithms that only sum products.
void run_directly(Layer layer);

}  // namespace convops::cpu
