// Max and average pooling. Operands have any strides and any float type, and a result overlaps
// none of them.
#pragma once

#include "core/pool_problem.h"

namespace convops::cpu {

// x may also be of an integer type, which y then shares.
void max_pool(const PoolProblem& problem, const Array& x, const Array& y);

// y = `values`, which has x's shape, at each window's first maximum of x.
void max_pool_select(const PoolProblem& problem, const Array& values, const Array& x,
                     const Array& y);

// The adjoint of max_pool_select in `values`.
void max_pool_backward(const PoolProblem& problem, const Array& gy, const Array& x, const Array& gx,
                       bool accumulate);

// For a training step, which would otherwise search x twice. `taps` says which tap of each window
// has its first maximum. It has the strides of y and of gy, and all the arrays are of the
// arithmetic type. A window has at most kMostNotedTaps.
void find_maxima(const PoolProblem& problem, const Array& x, const Array& y, const Array& taps);
void add_at_maxima(const PoolProblem& problem, const Array& gy, const Array& taps, const Array& gx);

void avg_pool(const PoolProblem& problem, const Array& x, const Array& y);

void avg_pool_backward(const PoolProblem& problem, const Array& gy, const Array& gx,
                       bool accumulate);

}  // namespace convops::cpu
