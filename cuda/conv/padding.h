// Padding modes other than zeros. The kernels know none: they work on a padded copy of one region
// of the data at a time.
#pragma once

#include "core/problem.h"
#include "cuda/conv/quantization.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

// Fills `padded`, which is dense and of x's type, with x from position -shifted.before on. The
// padding is that of `problem`. Beyond it come zeros, which an eight-bit x holds as `zero_point`.
void pad(Stream& stream, const ConvProblem& problem, const ConvProblem& shifted, const Array& x,
         const Array& padded, const PerChannel<std::int32_t>& zero_point);

// Along spatial axis `axis`, `padded` holds the gradient of the padding before, then that of the
// positions from `first` on, then that of the padding after. This adds the padding's to those of
// its sources that are there. The whole axis has `length` positions.
void fold(Stream& stream, const ConvProblem& problem, int axis, Index first, Index length,
          const Array& padded);

}  // namespace convops::cuda
