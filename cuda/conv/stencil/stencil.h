// The stencil algorithm serves groups of few channels, where a matrix product has nothing to reuse.
// It reuses neighbours along one axis instead: geometry.h says how.
#pragma once

#include "cuda/conv/correlation.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

// Whether the kernels have a form for `c`, and its positions fit in their 32 bits.
bool fits_stencil(const Correlation& c);

void stencil_correlate(Stream& stream, const Correlation& c, const Epilogue& epilogue);

void stencil_weight_gradient(Stream& stream, const Correlation& c, const Array& gw,
                             const Epilogue& epilogue);

}  // namespace convops::cuda
