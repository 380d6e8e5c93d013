// The three primitives of csrc/conv/conv.h, on a GPU, under the same contract.
//
// A call is checked by Python, and then goes through these stages:
//
//   primitives.cpp   cuts it into regions (regions.h) that have zero padding and 32-bit counts
//   algorithms.cpp   chooses an algorithm for each such Subproblem
//   the algorithm    writes that as correlations (correlation.h), and launches a kernel for each
//   epilogue.h       takes the kernel's sums to the result, by way of split_k.h if they are split
#pragma once

#include "core/problem.h"
#include "cuda/frame/stream.h"
#include "cuda/frame/tuning.h"

namespace convops::cuda {

void conv_forward(Stream& stream, const ConvProblem& problem, const Array& x, const Array& w,
                  const Array& y, const Epilogue& epilogue);

void conv_backward_input(Stream& stream, const ConvProblem& problem, const Array& gy,
                         const Array& w, const Array& gx, const Epilogue& epilogue);

void conv_backward_weight(Stream& stream, const ConvProblem& problem, const Array& gy,
                          const Array& x, const Array& gw, bool accumulate);

// An eight-bit layer: a forward pass, or an input gradient with zero padding. Each region's exact
// sums go to scratch, and from there through int8_epilogue.h.
void int8_conv(Stream& stream, const ConvProblem& problem, Pass pass, const ConvArrays& arrays,
               const Epilogue& epilogue, const Quantizations& quantizations);

}  // namespace convops::cuda
