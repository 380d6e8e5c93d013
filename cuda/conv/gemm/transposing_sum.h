// The second kernel of a split weight gradient whose parts are channels-last and whose result is in
// C order. sum_parts would scatter its writes. This one transposes in shared memory first.
#pragma once

#include "core/problem.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

bool should_use_transposing_sum(const Array& gw);

// It takes what sum_parts does, but the epilogue can only accumulate.
void transposing_sum(Stream& stream, const Array& first, Index count, Index spacing,
                     const Array& gw, const Epilogue& epilogue);

}  // namespace convops::cuda
