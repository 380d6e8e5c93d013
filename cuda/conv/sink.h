// Where a kernel's sums go: through the epilogue to the result, or to scratch as parts of a sum.
#pragma once

#include "cuda/conv/correlation.h"
#include "cuda/conv/primitives.h"
#include "cuda/elementwise/elementwise.h"
#include "cuda/frame/activation.h"
#include "cuda/frame/launch.h"

namespace convops::cuda {

// The residual has the strides of the result.
struct Sink {
  Floats out, bias, residual;
  Index bias_stride;
  Activation activation;
  bool accumulate;
  float floor;  // of the values, under relu or no activation
  Index part_stride = 0;

  Sink(const Array& result, const Epilogue& epilogue)
      : out(result),
        bias(epilogue.bias),
        residual(epilogue.residual),
        bias_stride(epilogue.bias.strides[0]),
        activation(epilogue.activation),
        accumulate(epilogue.accumulate),
        floor(activation.kind == Activation::relu ? 0 : -INFINITY) {}

  // Whether both arrays start where a Pack of `width` may.
  bool is_aligned(int width) const {
    const auto aligned = [&](const Floats& array) {
      return reinterpret_cast<std::uintptr_t>(array.data) % (width * item_size(array.dtype)) == 0;
    };
    return aligned(out) && aligned(residual);
  }

  template <class T>
  CONVOPS_DEVICE T bias_of(Index channel) const {
    return bias ? bias.get<T>(channel * bias_stride) : T(0);
  }

  // `values` include the bias.
  template <class T, int W>
  CONVOPS_DEVICE void store(Index offset, Pack<T, W> values) const {
    if (residual) values += residual.load<T, W>(offset);
    activate(values, activation);
    out.store(offset, values, accumulate);
  }

  // Whether `rectified`, and a conversion to `dtype`, do all that `store` would.
  CONVOPS_HOST_DEVICE bool is_plain(DType dtype) const {
    return out.dtype == dtype && !residual && !accumulate && activation.kind <= Activation::relu;
  }

  template <int W>
  CONVOPS_DEVICE Pack<float, W> rectified(Pack<float, W> values) const {
#pragma unroll
    for (int i = 0; i < W; ++i) values[i] = at_least(values[i], floor);
    return values;
  }
};

// How many partial copies of `result` the scratch may hold.
inline Index most_parts(const Correlation& c, const Array& result) {
  const Index bytes = tuning().scratch_bytes + 4 * c.w.bytes(c.arithmetic);
  return greater(1, bytes / (result.size() * item_size(c.arithmetic)));
}

// How the result of a kernel is made from the parts of its sums.
struct Parts {
  Index count;
  bool channels_last = false;   // their order in scratch
  bool in_scratch = count > 1;  // or else the kernel writes the result itself
  decltype(&sum_parts) add = sum_parts;
};

// Calls `launch` with the array to write and its Sink, and then adds up the parts.
template <class Launch>
void write_in_parts(Stream& stream, DType arithmetic, const Parts& parts, const Array& result,
                    const Epilogue& epilogue, const Launch& launch) {
  if (!parts.in_scratch) return launch(result, Sink(result, epilogue));
  const Index spacing = round_up(result.size(), 4);
  Scratch scratch(stream);
  Array first = dense_like(result, arithmetic, parts.channels_last);
  first.data = scratch.take<char>(parts.count * spacing * item_size(arithmetic));
  Sink sink(first, {});
  sink.part_stride = spacing;
  launch(first, sink);
  parts.add(stream, first, parts.count, spacing, result, epilogue);
}

inline void report_choice(const std::string& kernel, Index parts) {
  tuning().last_choice = kernel + " / " + std::to_string(parts);
}

}  // namespace convops::cuda
