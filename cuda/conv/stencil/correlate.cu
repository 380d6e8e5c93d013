// The stencil kernel for the forward pass and the input gradient. A thread makes one strip.
#include <cassert>

#include "cuda/conv/algorithms.h"
#include "cuda/conv/repack.h"
#include "cuda/conv/stencil/geometry.h"
#include "cuda/conv/stencil/stencil.h"
#include "cuda/frame/tuning.h"

namespace convops::cuda {
namespace {

struct StencilWeights {
  const void* data;  // of the arithmetic type
  int input_stride, output_stride, group_stride;
};

struct StencilThreads {
  // The vector of channels is the fastest digit of a thread's index in channels-last, and a slow
  // one in C order. The digit that is not used has length 1.
  Divisor fast_vectors, slow_vectors;
  int count;
  bool stores_vectors;
};

// Where a strip begins on one axis.
struct Position {
  int input;      // the position in x of tap 0
  int output;     // the position in y
  int first_tap;  // 1 in a phase that lacks tap 0
  int weight;     // the offset in w of the phase
  bool is_output;

  CONVOPS_DEVICE Position(const StencilAxis& axis, int phase, int place)
      : input(axis.in_origin + place * axis.in_step),
        output(axis.out_origin + place * axis.out_step + phase * axis.phase_step),
        first_tap(phase >= axis.full_phases),
        weight(phase * axis.w_phase_stride),
        is_output(output >= 0 && output < axis.outputs) {}
};

// Takes the phase and the place off a thread's index.
CONVOPS_DEVICE Position take_position(const StencilAxis& axis, int& index) {
  const int phase = axis.phases.take(index);
  return {axis, phase, axis.places.take(index)};
}

// The sums of one strip.
template <class Shape>
using Strip = Vector<typename Shape::T, Shape::kOut>[Shape::kStrip];

// Adds one window times a chunk of `taps` weights. `mask` tells which of the window is inside x.
template <class Shape, class T>
CONVOPS_DEVICE void add_chunk(Strip<Shape>& sums, const Stencil& s, Index x_offset, unsigned mask,
                              const T* chunk, int w_stride, int taps) {
  Vector<T, Shape::kIn> window[Shape::kWindow];
  Vector<T, Shape::kOut> factors[Shape::kChunk];
  Shape::load(window, s.x, x_offset, s.window_stride, mask);
  Shape::load(factors, chunk, w_stride, (1U << taps) - 1);
#pragma unroll
  for (int n = 0; n < Shape::kChunk; ++n) {
    if (n > 0 && n >= taps) break;
#pragma unroll
    for (int i = 0; i < Shape::kStrip; ++i) {
#pragma unroll
      for (int v = 0; v < Shape::kOut; ++v) {
        sums[i][v] += window[i + n][v % Shape::kIn] * factors[n][v];
      }
    }
  }
}

// Adds the products of every tap and input channel. `x_origin` and `w` are those of the group.
template <class Shape, class T>
CONVOPS_DEVICE void add_products(Strip<Shape>& sums, const Stencil& s, const Position& outer,
                                 const Position& across, const Position& along, Index x_origin,
                                 const T* w, int w_input_stride) {
  const int spacing = static_cast<int>(s.tap_spacing.value);
  const int w_stride = spacing * s.along.w_tap_stride;
  // A chunk has taps `spacing` apart, so each residue modulo that has chunks of its own.
  const int last_residue = static_cast<int>(lesser(along.first_tap + spacing, s.along.taps));
#pragma unroll 1
  for (int residue = along.first_tap; residue < last_residue; ++residue) {
#pragma unroll 1
    for (int tap = residue; tap < s.along.taps; tap += spacing * Shape::kChunk) {
      const int taps = s.chunk_taps(tap, Shape::kChunk);
      const int start = along.input + tap * s.along.tap_step;
      const unsigned mask =
          s.inside(start, s.window_spacing, s.along.inputs, Shape::kStrip + taps - 1);
#pragma unroll 1
      for (int plane = outer.first_tap; plane < s.outer.taps; ++plane) {
        const int depth = outer.input + plane * s.outer.tap_step;
        if (!s.outer.is_input(depth)) continue;
        Index x_offset = x_origin + start * s.along.x_stride + depth * s.outer.x_stride;
        const T* chunk = w + (tap * s.along.w_tap_stride + plane * s.outer.w_tap_stride);
#pragma unroll 1
        for (int input = 0; input < s.inputs; ++input) {
#pragma unroll 1
          for (int line = across.first_tap; line < s.across.taps; ++line) {
            const int position = across.input + line * s.across.tap_step;
            add_chunk<Shape>(sums, s, x_offset + position * s.across.x_stride,
                             s.across.is_input(position) ? mask : 0,
                             chunk + line * s.across.w_tap_stride, w_stride, taps);
          }
          x_offset += s.x_channel_stride;
          chunk += w_input_stride;
        }
      }
    }
  }
}

// Where a strip goes in y.
struct Target {
  Index offset;
  unsigned mask;  // of the places that are inside y
  int channels;   // that are left in the group, from the strip's first one on
  bool has_vectors;
};

// The epilogue's fast path, for a result of x's type.
template <class Shape>
CONVOPS_DEVICE void store_clamped(Strip<Shape>& sums, const Stencil& s, const Target& target,
                                  const KernelEpilogue& epilogue) {
  using S = typename Shape::S;
  constexpr int kOut = Shape::kOut, kStrip = Shape::kStrip;
#pragma unroll
  for (int i = 0; i < kStrip; ++i) sums[i] = epilogue.clamped(sums[i]);
  const S* const y = epilogue.result.as<S>() + target.offset;
  const Index bytes_apart = s.strip_stride * Index{sizeof(S)};
  if (Shape::kIn == kOut || target.has_vectors) {
    StridedCursor<Vector<S, kOut>> cursor{y, bytes_apart};
#pragma unroll
    for (int i = 0; i < kStrip; ++i) cursor.store(target.mask & 1U << i, convert<S>(sums[i]));
    return;
  }
#pragma unroll
  for (int v = 0; v < kOut; ++v) {
    if (v >= target.channels) break;
    StridedCursor<S> cursor{y + v * s.y_channel_stride, bytes_apart};
#pragma unroll
    for (int i = 0; i < kStrip; ++i) cursor.store(target.mask & 1U << i, convert<S>(sums[i][v]));
  }
}

// The whole epilogue is too long to unroll, and a loop cannot index registers. So this loops over a
// copy of the sums in local memory.
template <class Shape>
CONVOPS_DEVICE void store_through_epilogue(const Strip<Shape>& sums, const Stencil& s,
                                           const Target& target, const KernelEpilogue& epilogue) {
  using T = typename Shape::T;
  Strip<Shape> copy;
#pragma unroll
  for (int i = 0; i < Shape::kStrip; ++i) copy[i] = sums[i];
#pragma unroll 1
  for (int i = 0; i < Shape::kStrip; ++i) {
    const Index offset = target.offset + Index{i} * s.strip_stride;
    if ((target.mask >> i & 1) == 0) continue;
    if (Shape::kOut > 1 && target.has_vectors) {
      epilogue.store(offset, copy[i]);
      continue;
    }
#pragma unroll 1
    for (int v = 0; v < Shape::kOut && v < target.channels; ++v) {
      epilogue.store(offset + v * s.y_channel_stride, Vector<T, 1>{{copy[i][v]}});
    }
  }
}

template <class Shape>
__global__ void __launch_bounds__(Stencil::kThreads, Shape::kResident)
    stencil_kernel(const __grid_constant__ Stencil s,
                   const __grid_constant__ StencilThreads threads,
                   const __grid_constant__ StencilWeights weights,
                   const __grid_constant__ KernelEpilogue epilogue) {
  using S = typename Shape::S;
  using T = typename Shape::T;
  constexpr int kIn = Shape::kIn, kOut = Shape::kOut, kStrip = Shape::kStrip;

  int index = static_cast<int>(blockIdx.x * Stencil::kThreads + threadIdx.x);
  const bool is_spare = index >= threads.count;
  int vector = threads.fast_vectors.take(index);
  const Position across = take_position(s.across, index);
  const int phase = s.along.phases.take(index);
  const Position along(s.along, phase, s.first_place(s.strips.take(index), kStrip));
  const Position outer = take_position(s.outer, index);
  vector += threads.slow_vectors.take(index);
  const int first_output = s.vectors.take(vector) * kOut;
  const int group = vector * kIn, sample = index;
  await_previous_kernel();
  if (is_spare || !across.is_output || !outer.is_output) return;

  const Index channel = Index{group} * s.outputs + first_output;
  const int channels = kIn > 1 || kOut == 1 ? kOut : s.outputs - first_output;
  Strip<Shape> sums;
#pragma unroll
  for (int v = 0; v < kOut; ++v)
    sums[0][v] = v < channels ? epilogue.bias_of<T>(channel + v) : T(0);
#pragma unroll
  for (int i = 1; i < kStrip; ++i) sums[i] = sums[0];

  const Index x_origin =
      s.x_origin + sample * s.x_batch_stride + Index{group} * s.inputs * s.x_channel_stride;
  const T* const w = static_cast<const T*>(weights.data) +
                     (group * weights.group_stride + first_output * weights.output_stride +
                      across.weight + along.weight + outer.weight);
  add_products<Shape>(sums, s, outer, across, along, x_origin, w, weights.input_stride);

  const Target target{.offset = sample * s.y_batch_stride + channel * s.y_channel_stride +
                                outer.output * s.outer.y_stride +
                                across.output * s.across.y_stride + along.output * s.along.y_stride,
                      .mask = s.inside(along.output, s.output_spacing, s.along.outputs, kStrip),
                      .channels = channels,
                      .has_vectors = threads.stores_vectors};
  if constexpr (!std::is_same_v<S, AnyFloat>) {
    if (epilogue.has_fast_path<S>()) return store_clamped<Shape>(sums, s, target, epilogue);
  }
  store_through_epilogue<Shape>(sums, s, target, epilogue);
}

// The kernel reads weights of the arithmetic type, in whole vectors, at 32-bit offsets. This copies
// them to `scratch` unless they are like that already.
Weights loadable_weights(Stream& stream, Scratch& scratch, const Correlation& c, const Stencil& s) {
  const Weights& w = c.w;
  Index span = std::abs(w.group_stride) * (w.groups - 1);
  for (int axis = 0; axis < w.rank; ++axis) span += std::abs(w.strides[axis]) * (w.shape[axis] - 1);
  if (s.vector_outputs == 1 && w.dtype == c.arithmetic && span < Stencil::kMaxWeightSpan) return w;
  const Innermost innermost = s.vector_inputs > 1 ? Innermost::groups : Innermost::outputs;
  return repack(stream, scratch, w, c.arithmetic, innermost, s.vector_outputs);
}

StencilThreads arrange_threads(const Stencil& s, const Array& y, const KernelEpilogue& epilogue) {
  Index count = s.batch * s.all_vectors * s.along.phases.value * s.strips.value;
  for (const StencilAxis* axis : {&s.outer, &s.across}) {
    count *= Index{axis->phases.value} * axis->places.value;
  }
  const bool fills_vectors = s.vector_inputs > 1 || s.outputs % kVectorLength == 0;
  return {.fast_vectors = Divisor(s.channels_last ? s.all_vectors : 1),
          .slow_vectors = Divisor(s.channels_last ? 1 : s.all_vectors),
          .count = to_int(count),
          .stores_vectors = fills_vectors && has_channel_vectors(y, kVectorLength) &&
                            epilogue.is_aligned(kVectorLength)};
}

}  // namespace

void stencil_correlate(Stream& stream, const Correlation& c, const Epilogue& epilogue) {
  Stencil s(c, /*reads_y=*/false);
  Scratch scratch(stream);
  const Weights w = loadable_weights(stream, scratch, c, s);
  assert(w.dtype == c.arithmetic && starts_aligned(w, s.vector_outputs));
  s.set_weight_strides(c, w);
  Index origin = 0;
  for (int axis = 0; axis < c.rank(); ++axis) origin += c.axes[axis].w_origin * w.strides[2 + axis];
  const StencilWeights weights{.data = w.at(origin),
                               .input_stride = static_cast<int>(w.strides[1]),
                               .output_stride = static_cast<int>(w.strides[0]),
                               .group_stride = static_cast<int>(w.group_stride)};

  const KernelEpilogue kernel_epilogue(c.y, epilogue);
  const StencilThreads threads = arrange_threads(s, c.y, kernel_epilogue);
  const Grid grid{.blocks = ceil_div(threads.count, Stencil::kThreads),
                  .threads = Stencil::kThreads,
                  .starts_early = true};
  report_choice(kStencil.name, /*parts=*/1);
  with_stencil_shape(s, c.arithmetic, [&]<class Shape>(Shape) {
    launch<stencil_kernel<Shape>>(stream, grid, s, threads, weights, kernel_epilogue);
  });
}

}  // namespace convops::cuda
