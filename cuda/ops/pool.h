// The functions of csrc/ops/pool.h, on the device.
#pragma once

#include "core/pool_problem.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

void max_pool(Stream& stream, const PoolProblem& problem, const Array& x, const Array& y);

void max_pool_select(Stream& stream, const PoolProblem& problem, const Array& values,
                     const Array& x, const Array& y);

void max_pool_backward(Stream& stream, const PoolProblem& problem, const Array& gy, const Array& x,
                       const Array& gx, bool accumulate);

void avg_pool(Stream& stream, const PoolProblem& problem, const Array& x, const Array& y);

void avg_pool_backward(Stream& stream, const PoolProblem& problem, const Array& gy, const Array& gx,
                       bool accumulate);

}  // namespace convops::cuda
