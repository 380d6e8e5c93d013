// The Epilogue of core/problem.h, in the form that a convolution kernel takes it.
//
// Three types meet here. A kernel multiplies operands of one, and adds the products in another. The
// epilogue computes in T, the arithmetic type of those sums, and rounds once to the result's type.
#pragma once

#include <cassert>

#include "core/problem.h"
#include "cuda/frame/activation.h"
#include "cuda/frame/layout.h"

namespace convops::cuda {

// Whether there is nothing to do but store the sums, or add them to the result.
inline bool only_accumulates(const Epilogue& epilogue) {
  return !epilogue.bias.data && !epilogue.residual.data &&
         epilogue.activation.kind == Activation::none;
}

struct KernelEpilogue {
  Floats result, bias, residual;
  Index bias_stride;
  KernelActivation activation;
  bool accumulate;
  bool only_clamps_below;  // whether all that follows the bias is max(value, activation.low)
  Index part_stride = 0;   // from one part of a split sum to the next

  KernelEpilogue(const Array& out, const Epilogue& epilogue)
      : result(out),
        bias(epilogue.bias),
        residual(epilogue.residual),
        bias_stride(epilogue.bias.strides[0]),
        activation(epilogue.activation),
        accumulate(epilogue.accumulate),
        only_clamps_below(!residual && !accumulate && traits_of(epilogue.activation).is_clamp &&
                          activation.high == INFINITY) {
    assert(!residual || have_same_strides(out, epilogue.residual));
  }

  // Whether the result and the residual both start where a Vector of `width` may.
  bool is_aligned(int width) const {
    return starts_aligned(result.data, result.dtype, width) &&
           starts_aligned(residual.data, residual.dtype, width);
  }

  template <class T>
  CONVOPS_DEVICE T bias_of(Index channel) const {
    return bias ? bias.get<T>(channel * bias_stride) : T(0);
  }

  // The whole epilogue, for `values` that include the bias.
  template <class T, int W>
  CONVOPS_DEVICE void store(Index offset, Vector<T, W> values) const {
    if (residual) values += residual.load<T, W>(offset);
    activate(values, activation);
    result.store(offset, values, accumulate);
  }

  // Most calls take a fast path, which is short enough to unroll: the kernel stores `clamped`
  // values as a Result itself. This tells whether that does all that `store` would.
  template <class Result>
  CONVOPS_HOST_DEVICE bool has_fast_path() const {
    return only_clamps_below && result.dtype == kDTypeOf<Result>;
  }

  template <int W>
  CONVOPS_DEVICE Vector<float, W> clamped(Vector<float, W> values) const {
#pragma unroll
    for (int i = 0; i < W; ++i) values[i] = at_least(values[i], activation.low);
    return values;
  }
};

}  // namespace convops::cuda
