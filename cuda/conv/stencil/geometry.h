// How both stencil kernels see a correlation.
//
// A thread takes a strip of places along one axis, and a chunk of taps at a time. They are spaced
// so that place i and tap n meet element i + n of one evenly spaced window of x, whatever the
// stride and the dilation. The window is read once, into registers. A warp's lanes lie along
// another axis, the one that is contiguous in memory.
#pragma once

#include "cuda/conv/correlation.h"
#include "cuda/conv/epilogue.h"
#include "cuda/frame/divisor.h"
#include "cuda/frame/launch.h"

namespace convops::cuda {

// A CorrelationAxis, in 32 bits and with the arrays' strides.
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

// The taps of a chunk. Most filters have 3 along an axis, and would waste a longer one's registers.
constexpr int kShortChunk = 3, kLongChunk = 8;

// The places of a strip, for a thread with so many output channels.
constexpr int strip_length(int outputs) { return outputs == 1 ? 16 : 8; }

// The most blocks on a multiprocessor that leave a thread the registers that it needs.
constexpr int resident_stencil_blocks(bool has_static_type, int outputs, int chunk) {
  if (!has_static_type) return 2;
  if (outputs == 1) return chunk == kShortChunk ? 6 : 4;
  return chunk == kShortChunk ? 3 : 2;
}

// How a kernel is compiled. A thread has kOut output channels. With kIn = 1 they share each input
// channel, and otherwise each has its own: the layer is depthwise and channels-last.
template <class Stored, class Sum, int kInputs, int kOutputs, int kTaps>
struct StencilShape {
  using S = Stored;
  using T = Sum;
  static constexpr int kIn = kInputs, kOut = kOutputs, kChunk = kTaps;
  static constexpr int kStrip = strip_length(kOut), kWindow = kStrip + kChunk - 1;
  static constexpr int kResident =
      resident_stencil_blocks(!std::is_same_v<S, AnyFloat>, kOut, kChunk);
  static_assert(kWindow < 32, "a mask has a bit for each element of a window");

  // Reads the elements whose bit is set in `mask`. The others are zero.
  template <int W, int kCount>
  static CONVOPS_DEVICE void load(Vector<T, W> (&values)[kCount], const Floats& array, Index offset,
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
  static CONVOPS_DEVICE void load(Vector<T, W> (&values)[kCount], const From* first, Index stride,
                                  unsigned mask) {
    StridedCursor<Vector<From, W>> source{first, stride * Index{sizeof(From)}};
    Vector<From, W> stored[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      stored[i] = source.load(mask & 1U << i);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = convert<T>(stored[i]);
  }
};

struct Stencil {
  static constexpr int kThreads = 128, kAxes = 3;
  static constexpr Index kMaxWeightSpan = 1 << 27;  // so that offsets in w fit in 32 bits

  Floats x;
  Index x_origin = 0, x_batch_stride, x_channel_stride, y_batch_stride, y_channel_stride;
  int batch, inputs, outputs;  // the channels of a group
  bool channels_last;          // whether lanes lie along the channels

  // Strips lie `along`, and in C order lanes lie `across`. An axis that the data lacks has
  // length 1.
  StencilAxis outer, across, along;
  Divisor place_spacing, tap_spacing;      // between the places of a strip, and the taps of a chunk
  Divisor strips;                          // that cover the axis
  Divisor window_spacing, output_spacing;  // between a strip's places, in positions of x and of y
  Index window_stride, strip_stride;       // the same in memory

  int vector_inputs, vector_outputs, chunk;  // kIn, kOut and kChunk of the StencilShape
  Divisor vectors;                           // of output channels, in a group
  Index all_vectors;                         // the same in the layer

  int spatial_axes[kAxes] = {-1, -1, -1};  // that are outer, across and along
  bool has_static_type;  // whether a kernel is compiled for the data's type, or it is AnyFloat

  // `reads_y` is for the weight gradient, where y is an operand.
  Stencil(const Correlation& c, bool reads_y);
  void set_weight_strides(const Correlation& c, const Weights& w);

  // The first place of a strip of `length` places. Strips interleave, `place_spacing` of them.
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

 private:
  void assign_axes(const Correlation& c);
  void choose_vectors(const Correlation& c, bool reads_y);
  void space_strips();

  // Calls `body` with each StencilAxis that the data has, and the number of its spatial axis.
  template <class Body>
  void for_each_axis(const Body& body) {
    StencilAxis* const axes[] = {&outer, &across, &along};
    for (int i = 0; i < kAxes; ++i) {
      if (spatial_axes[i] >= 0) body(*axes[i], spatial_axes[i]);
    }
  }
};

// Calls `body` with the StencilShape for a problem.
template <class Body>
void with_stencil_shape(const Stencil& s, DType arithmetic, const Body& body) {
  if (arithmetic == DType::f64) return body(StencilShape<AnyFloat, double, 1, 1, kShortChunk>{});
  if (!s.has_static_type) return body(StencilShape<AnyFloat, float, 1, 1, kShortChunk>{});
  const auto with_chunk = [&]<class S, int kIn, int kOut>() {
    s.chunk == kShortChunk ? body(StencilShape<S, float, kIn, kOut, kShortChunk>{})
                           : body(StencilShape<S, float, kIn, kOut, kLongChunk>{});
  };
  with_storage(s.x.dtype, [&]<class S>(S) {
    if constexpr (!std::is_same_v<S, double>) {
      if (s.vector_outputs == 1) return with_chunk.template operator()<S, 1, 1>();
      if (s.vector_inputs == 1) return with_chunk.template operator()<S, 1, kVectorLength>();
      with_chunk.template operator()<S, kVectorLength, kVectorLength>();
    }
  });
}

}  // namespace convops::cuda
