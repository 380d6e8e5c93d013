// The families of kernels. Each runs a correlation, or finds its weight gradient.
#pragma once

#include "cuda/conv/correlation.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

// Implicit GEMM: for anything. Its phases must be full, and its weights come from gemm_weights.
bool uses_tensor_cores(const Device& device, DType arithmetic, bool log_quantize, const Array& a,
                       const Array& b);
Weights gemm_weights(Stream& stream, Scratch& scratch, const Correlation& c);
void gemm(Stream& stream, const Correlation& c, const Epilogue& epilogue);
void gemm_weight_gradient(Stream& stream, const Correlation& c, const Array& gw, bool accumulate);

// sum_parts, for channels-last parts of a weight gradient in C order.
bool sum_filters_applies(const Array& gw);
void sum_filters(Stream& stream, const Array& first, Index count, Index spacing, const Array& gw,
                 const Epilogue& epilogue);

// Sliding windows in registers: for groups of few channels.
bool stencil_applies(const Correlation& c);
void stencil(Stream& stream, const Correlation& c, const Epilogue& epilogue);
void stencil_weight_gradient(Stream& stream, const Correlation& c, const Array& gw,
                             bool accumulate);

// One pass over the weights: for a linear layer with few rows.
bool few_rows_applies(const Correlation& c);
void few_rows(Stream& stream, const Correlation& c, const Epilogue& epilogue);

}  // namespace convops::cuda
