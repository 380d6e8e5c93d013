#pragma once

#include "core/ctc_problem.h"

namespace convops::cpu {

// loss (N,) = each sequence's negative log-likelihood, and gradient (T, N, V) = its gradient in the
// logits, times gy (N,). Any of those three may be absent. All have any float type and strides.
void ctc(const CtcProblem& problem, const Array& logits, const Array& gy, const Array& loss,
         const Array& gradient, bool accumulate);

}  // namespace convops::cpu
