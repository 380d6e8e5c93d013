// The function of csrc/ops/ctc.h, on the device.
#pragma once

#include "core/ctc_problem.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

void ctc(Stream& stream, const CtcProblem& problem, const Array& logits, const Array& gy,
         const Array& loss, const Array& gradient, bool accumulate);

}  // namespace convops::cuda
