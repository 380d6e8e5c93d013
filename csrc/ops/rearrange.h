// space2depth and its inverse. The two arrays have any strides and one item size, and do not
// overlap. The bits are copied as they are.
#pragma once

#include "core/depth_problem.h"

namespace convops::cpu {

void space2depth(const DepthProblem& problem, const Array& space, const Array& depth);
void depth2space(const DepthProblem& problem, const Array& depth, const Array& space);

}  // namespace convops::cpu
