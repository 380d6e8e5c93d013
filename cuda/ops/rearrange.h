// The functions of csrc/ops/rearrange.h, on the device.
#pragma once

#include "core/depth_problem.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

void space2depth(Stream& stream, const DepthProblem& problem, const Array& space,
                 const Array& depth);
void depth2space(Stream& stream, const DepthProblem& problem, const Array& depth,
                 const Array& space);

}  // namespace convops::cuda
