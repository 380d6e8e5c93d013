// What the stencil kernels share. They serve groups of few channels, where a matrix product has
// nothing to reuse, by reusing neighbours along one axis.
//
// A thread takes a strip of places along that axis, and a chunk of taps. They are spaced so that
// place i and tap n meet element i + n of one evenly spaced window, whatever the stride and the
// dilation. The window is read once, into registers. Lanes lie along another axis, the one that is
// contiguous in memory.
#pragma once

#include "cuda/conv/sink.h"
#include "cuda/frame/divisor.h"

namespace convops::cuda {

// A Slide, in 32 bits and with the arrays' strides.
struct StencilAxis {
  Divisor places, phases;
  int taps = 1, full_phases = 1;
  int inputs = 1, in_origin = 0, in_step = 1, tap_step = 1;
  int outputs = 1, out_origin = 0, out_step = 1, phase_step = 1;
  int w_tap_stride = 0, w_phase_stride = 0;
  Index x_stride = 0, y_stride = 0;

  CONVOPS_DEVICE bool is_input(int position) const {
    return static_cast<unsigned>(position) < static_cast<unsigned>(inputs);
  }
};

// Stands for a type that is known only at run time.
struct AnyFloat {};

// How a kernel is compiled. A thread has kOut output channels. With kIn = 1 they share each input
// channel, and otherwise each has its own: the layer is depthwise and channels-last.
template <class Stored, class Sum, int kInputs, int kOutputs, int kTaps>
struct StencilShape {
  using S = Stored;
  using T = Sum;
  static constexpr int kIn = kInputs, kOut = kOutputs, kChunk = kTaps;
  static constexpr int kStrip = kOut == 1 ? 16 : 8, kWindow = kStrip + kChunk - 1;
  // Blocks on a multiprocessor, which sets how many registers a thread may have.
  static constexpr int kResident = std::is_same_v<S, AnyFloat> || (kOut > 1 && kChunk > 3) ? 2
                                   : kOut > 1                                              ? 3
                                   : kChunk > 3                                            ? 4
                                                                                           : 6;

  // Reads the elements whose bit is set in `mask`. The others are zero.
  template <int W, int kCount>
  static CONVOPS_DEVICE void load(Pack<T, W> (&values)[kCount], const Floats& array, Index offset,
                                  Index stride, unsigned mask) {
    if constexpr (std::is_same_v<S, AnyFloat>) {
      if (array.dtype == DType::f32) return load(values, array.as<float>() + offset, stride, mask);
      if (array.dtype == DType::f64) return load(values, array.as<double>() + offset, stride, mask);
      if (array.dtype == DType::f16) return load(values, array.as<Half>() + offset, stride, mask);
      load(values, array.as<BFloat16>() + offset, stride, mask);
    } else {
      load(values, array.as<S>() + offset, stride, mask);
    }
  }

  template <int W, int kCount, class From>
  static CONVOPS_DEVICE void load(Pack<T, W> (&values)[kCount], const From* first, Index stride,
                                  unsigned mask) {
    Spaced<Pack<From, W>> source{first, stride * Index{sizeof(From)}};
    Pack<From, W> stored[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      stored[i] = source.load(mask & 1U << i);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = convert<T>(stored[i]);
  }
};

struct Stencil {
  static constexpr int kThreads = 128;

  Floats x;
  Index x_origin, x_batch_stride, x_channel_stride, y_batch_stride, y_channel_stride;
  int batch, inputs, outputs;  // the channels of a group
  bool channels_last;          // whether lanes lie along the channels

  StencilAxis outer, across, along;            // lanes lie `across` in C order. Strips lie `along`
  Divisor place_spacing, tap_spacing, strips;  // a strip's places, and a chunk's taps, lie apart
  Divisor window_spacing, output_spacing;      // of a strip's places, in positions of x and y
  Index window_stride, strip_stride;           // the same in memory

  int vector_inputs, vector_outputs, chunk;  // of the StencilShape
  Divisor vectors;                           // of output channels, in a group
  Index all_vectors;

  int order[3];     // the spatial axes that are outer, across and along, or -1
  bool is_uniform;  // whether the data has one type, which float arithmetic can hold

  Stencil(const Correlation& c, bool reads_y);
  void set_weights(const Correlation& c, const Weights& w);

  // The first place of a strip.
  CONVOPS_DEVICE int first_place(int strip, int length) const {
    const int residue = place_spacing.take(strip);
    return strip * length * static_cast<int>(place_spacing.value) + residue;
  }

  // Bit i tells whether start + i * spacing is from 0 to length - 1, for i below `count`.
  static CONVOPS_DEVICE unsigned inside(int start, const Divisor& spacing, int length, int count) {
    const auto steps_to = [&](int position) {
      const int distance = position - start;
      const int steps = distance > 0 ? spacing.quotient(distance - 1) + 1 : 0;
      return steps < count ? steps : count;
    };
    return ((1U << steps_to(length)) - 1) & ~0U << steps_to(0);
  }

  // How many taps a chunk has that begins at `tap`.
  CONVOPS_DEVICE int chunk_taps(int tap, int most) const {
    const int left = tap_spacing.quotient(along.taps - tap - 1) + 1;
    return left < most ? left : most;
  }
};

// Calls `body` with the StencilShape for a problem.
template <class Body>
void with_stencil_shape(const Stencil& s, DType arithmetic, const Body& body) {
  if (arithmetic == DType::f64) return body(StencilShape<AnyFloat, double, 1, 1, 3>{});
  if (!s.is_uniform) return body(StencilShape<AnyFloat, float, 1, 1, 3>{});
  const auto with_chunk = [&]<class S, int kIn, int kOut>() {
    s.chunk == 3 ? body(StencilShape<S, float, kIn, kOut, 3>{})
                 : body(StencilShape<S, float, kIn, kOut, 8>{});
  };
  with_storage(s.x.dtype, [&]<class S>(S) {
    if constexpr (!std::is_same_v<S, double>) {
      if (s.vector_outputs == 1) return with_chunk.template operator()<S, 1, 1>();
      if (s.vector_inputs == 1) return with_chunk.template operator()<S, 1, 4>();
      with_chunk.template operator()<S, 4, 4>();
    }
  });
}

}  // namespace convops::cuda
