#pragma once

#include "cuda/conv/correlation.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

enum class Innermost { outputs, inputs, groups };

// A dense copy of the weights in `scratch`, with one axis innermost. Zeros pad that axis to a
// multiple of `multiple`.
Weights repack(Stream& stream, Scratch& scratch, const Weights& w, DType dtype, Innermost innermost,
               int multiple);

}  // namespace convops::cuda
