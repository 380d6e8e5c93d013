// The functions of csrc/ops/packed.h, on the device.
#pragma once

#include "core/log_weights.h"
#include "core/problem.h"
#include "cuda/frame/stream.h"

namespace convops::cuda {

void largest_magnitude(Stream& stream, const Array& w, const Array& largest);

void pack_weights(Stream& stream, const Array& w, const LogWeights& packed);

void unpack_weights(Stream& stream, const LogWeights& packed, const Array& w);

void packed_linear(Stream& stream, DType arithmetic, const Array& x, const LogWeights& packed,
                   const Array& y, const Epilogue& epilogue);

}  // namespace convops::cuda
