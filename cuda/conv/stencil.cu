// The stencil kernel for a correlation, and how a problem is laid out for both stencil kernels.
#include "cuda/conv/stencil.h"

#include <algorithm>
#include <numeric>

#include "cuda/conv/kernels.h"
#include "cuda/conv/repack.h"

namespace convops::cuda {
namespace {

constexpr Index kLongest = 1 << 24;  // of a step, so that a window's span has 31 bits

// The part of an axis of x that is read: where it begins, and its length.
std::pair<Index, Index> touched(const Slide& slide, Index length) {
  const Index first = std::clamp<Index>(slide.in_origin, 0, length);
  return {first, std::clamp<Index>(slide.last_input() + 1, first, length) - first};
}

struct StencilWeights {
  const void* data;
  int input_stride, output_stride, group_stride;
};

struct StencilThreads {
  Divisor fast_vectors, slow_vectors;  // one of them is all the vectors, and the other is 1
  int count;
  bool stores_packs;
};

template <class Shape>
__global__ void __launch_bounds__(Stencil::kThreads, Shape::kResident)
    stencil_kernel(const __grid_constant__ Stencil s,
                   const __grid_constant__ StencilThreads threads,
                   const __grid_constant__ StencilWeights weights,
                   const __grid_constant__ Sink sink) {
  using T = typename Shape::T;
  constexpr int kIn = Shape::kIn, kOut = Shape::kOut, kStrip = Shape::kStrip;
  struct Site {
    int input, output, first_tap, weight;
    bool is_output;
  };
  const auto site = [](const StencilAxis& axis, int phase, int place) {
    const int output = axis.out_origin + place * axis.out_step + phase * axis.phase_step;
    return Site{axis.in_origin + place * axis.in_step, output, phase >= axis.full_phases,
                phase * axis.w_phase_stride, output >= 0 && output < axis.outputs};
  };
  const auto take_site = [&](const StencilAxis& axis, int& index) {
    const int phase = axis.phases.take(index);
    return site(axis, phase, axis.places.take(index));
  };

  int index = static_cast<int>(blockIdx.x * Stencil::kThreads + threadIdx.x);
  const bool is_spare = index >= threads.count;
  int group = threads.fast_vectors.take(index);
  const Site across = take_site(s.across, index);
  const int phase = s.along.phases.take(index);
  const Site along = site(s.along, phase, s.first_place(s.strips.take(index), kStrip));
  const Site outer = take_site(s.outer, index);
  group += threads.slow_vectors.take(index);
  const int first_output = s.vectors.take(group) * kOut, sample = index;
  group *= kIn;
  await_previous_kernel();
  if (is_spare || !across.is_output || !outer.is_output) return;

  const Index channel = Index{group} * s.outputs + first_output;
  const int channels = kIn > 1 || kOut == 1 ? kOut : s.outputs - first_output;
  Pack<T, kOut> sums[kStrip];
#pragma unroll
  for (int v = 0; v < kOut; ++v) sums[0][v] = v < channels ? sink.bias_of<T>(channel + v) : T(0);
#pragma unroll
  for (int i = 1; i < kStrip; ++i) sums[i] = sums[0];

  const Index x_origin =
      s.x_origin + sample * s.x_batch_stride + Index{group} * s.inputs * s.x_channel_stride;
  const T* const w = static_cast<const T*>(weights.data) +
                     (group * weights.group_stride + first_output * weights.output_stride +
                      across.weight + along.weight + outer.weight);
  const int spacing = static_cast<int>(s.tap_spacing.value);
  const int w_stride = spacing * s.along.w_tap_stride;

  const auto add_chunk = [&](Index x_offset, const T* chunk, int taps, unsigned mask) {
    Pack<T, kIn> window[Shape::kWindow];
    Pack<T, kOut> factors[Shape::kChunk];
    Shape::load(window, s.x, x_offset, s.window_stride, mask);
    Shape::load(factors, chunk, w_stride, (1U << taps) - 1);
#pragma unroll
    for (int n = 0; n < Shape::kChunk; ++n) {
      if (n > 0 && n >= taps) break;
#pragma unroll
      for (int i = 0; i < kStrip; ++i) {
#pragma unroll
        for (int v = 0; v < kOut; ++v) sums[i][v] += window[i + n][v % kIn] * factors[n][v];
      }
    }
  };

  const int last_residue = static_cast<int>(lesser(along.first_tap + spacing, s.along.taps));
#pragma unroll 1
  for (int residue = along.first_tap; residue < last_residue; ++residue) {
#pragma unroll 1
    for (int tap = residue; tap < s.along.taps; tap += spacing * Shape::kChunk) {
      const int taps = s.chunk_taps(tap, Shape::kChunk);
      const int start = along.input + tap * s.along.tap_step;
      const unsigned mask = s.inside(start, s.window_spacing, s.along.inputs, kStrip + taps - 1);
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
            add_chunk(x_offset + position * s.across.x_stride, chunk + line * s.across.w_tap_stride,
                      taps, s.across.is_input(position) ? mask : 0);
          }
          x_offset += s.x_channel_stride;
          chunk += weights.input_stride;
        }
      }
    }
  }

  const unsigned mask = s.inside(along.output, s.output_spacing, s.along.outputs, kStrip);
  const Index y_offset = sample * s.y_batch_stride + channel * s.y_channel_stride +
                         outer.output * s.outer.y_stride + across.output * s.across.y_stride +
                         along.output * s.along.y_stride;
  using S = typename Shape::S;
  if constexpr (!std::is_same_v<S, AnyFloat>) {
    if (sink.is_plain(s.x.dtype)) {
#pragma unroll
      for (int i = 0; i < kStrip; ++i) sums[i] = sink.rectified(sums[i]);
      const S* const y = sink.out.as<S>() + y_offset;
      const Index bytes_apart = s.strip_stride * Index{sizeof(S)};
      if (kIn == kOut || threads.stores_packs) {
        Spaced<Pack<S, kOut>> strip{y, bytes_apart};
#pragma unroll
        for (int i = 0; i < kStrip; ++i) strip.store(mask & 1U << i, convert<S>(sums[i]));
        return;
      }
#pragma unroll
      for (int v = 0; v < kOut; ++v) {
        if (v >= channels) break;
        Spaced<S> strip{y + v * s.y_channel_stride, bytes_apart};
#pragma unroll
        for (int i = 0; i < kStrip; ++i) strip.store(mask & 1U << i, convert<S>(sums[i][v]));
      }
      return;
    }
  }
  // The whole epilogue is too long to unroll, so this loop reads a copy of the sums in memory.
  Pack<T, kOut> copy[kStrip];
#pragma unroll
  for (int i = 0; i < kStrip; ++i) copy[i] = sums[i];
#pragma unroll 1
  for (int i = 0; i < kStrip; ++i) {
    const Index offset = y_offset + Index{i} * s.strip_stride;
    if ((mask >> i & 1) == 0) continue;
    if (kOut > 1 && threads.stores_packs) {
      sink.store(offset, copy[i]);
      continue;
    }
#pragma unroll 1
    for (int v = 0; v < kOut && v < channels; ++v) {
      sink.store(offset + v * s.y_channel_stride, Pack<T, 1>{{copy[i][v]}});
    }
  }
}

}  // namespace

bool stencil_applies(const Correlation& c) {
  if (c.rank() < 1 || c.rank() > 3 || c.log_quantize) return false;
  const double weights = static_cast<double>(c.w.bytes(DType::f32));
  const double threads = static_cast<double>(c.pixels() * c.phases()) * c.y.shape[1];
  bool fits = weights < 1 << 27 && threads < 1 << 30;
  for (int axis = 0; axis < c.rank(); ++axis) {
    const Slide& s = c.axes[axis];
    const double step = static_cast<double>(s.in_step) * s.out_step * s.tap_step;
    const Index first = touched(s, c.x.shape[2 + axis]).first;
    fits &= step * kWarp < kLongest;
    for (const Index position :
         {s.in_origin - first, s.last_input() - first, s.out_origin, s.last_output()}) {
      fits &= std::abs(position) < (1 << 29) + (1 << 28);
    }
  }
  return fits;
}

Stencil::Stencil(const Correlation& c, bool reads_y)
    : x(c.x),
      x_origin(0),
      x_batch_stride(c.x.strides[0]),
      x_channel_stride(c.x.strides[1]),
      y_batch_stride(c.y.strides[0]),
      y_channel_stride(c.y.strides[1]),
      batch(static_cast<int>(c.x.shape[0])),
      inputs(static_cast<int>(c.w.inputs())),
      outputs(static_cast<int>(c.w.outputs())),
      channels_last(is_channels_last(c.y.shape[1] > 1 ? c.y : c.x)),
      order{-1, -1, -1} {
  // Axes of one place come first, so that they are the outer one, or dropped.
  int count = 0, sorted[3];
  for (const bool is_long : {false, true}) {
    for (int axis = 0; axis < c.rank(); ++axis) {
      if ((c.axes[axis].places > 1) == is_long) sorted[count++] = axis;
    }
  }
  std::copy_n(sorted, count, order + 3 - count);
  const bool is_line = order[1] < 0 || c.axes[order[1]].places == 1;
  if (!channels_last && !is_line) std::swap(order[1], order[2]);

  StencilAxis* const axes[] = {&outer, &across, &along};
  for (int i = 0; i < 3; ++i) {
    if (order[i] < 0) continue;
    const Slide& s = c.axes[order[i]];
    const int axis = 2 + order[i];
    const auto [first, length] = touched(s, c.x.shape[axis]);
    const auto narrow = [](Index value) { return static_cast<int>(value); };
    x_origin += first * c.x.strides[axis];
    *axes[i] = {Divisor(s.places),
                Divisor(s.phases),
                narrow(s.taps),
                narrow(s.full_phases),
                narrow(length),
                narrow(s.in_origin - first),
                narrow(s.in_step),
                narrow(s.tap_step),
                narrow(lesser(c.y.shape[axis], s.last_output() + 1)),
                narrow(s.out_origin),
                narrow(s.out_step),
                narrow(s.phase_step),
                0,
                0,
                c.x.strides[axis],
                c.y.strides[axis]};
  }

  is_uniform =
      c.arithmetic == DType::f32 && c.x.dtype != DType::f64 && (!reads_y || c.y.dtype == c.x.dtype);
  const bool is_depthwise = inputs == 1 && outputs == 1;
  const bool in_packs =
      is_depthwise && c.w.groups % 4 == 0 && packs_channels(c.x, 4) && packs_channels(c.y, 4);
  vector_inputs = is_uniform && in_packs ? 4 : 1;
  vector_outputs = is_uniform && (in_packs || outputs > 1) ? 4 : 1;
  vectors = Divisor(ceil_div(outputs, vector_outputs));
  all_vectors = c.w.groups / vector_inputs * vectors.value;

  // With nothing else for lanes to lie along, the places of a strip are up to a warp apart.
  const int strip = vector_outputs == 1 ? 16 : 8;
  const Index places = along.places.value, common = std::gcd(along.in_step, along.tap_step);
  const Index least = along.tap_step / common;
  const Index spread = !channels_last && is_line
                           ? std::clamp<Index>(places / strip / least, 1, ceil_div(kWarp, least))
                           : 1;
  place_spacing = Divisor(least * spread);
  tap_spacing = Divisor(along.in_step / common * spread);
  strips = Divisor(ceil_div(places, least * spread * strip) * lesser(least * spread, places));
  window_spacing = Divisor(least * spread * along.in_step);
  output_spacing = Divisor(least * spread * along.out_step);
  window_stride = window_spacing.value * along.x_stride;
  strip_stride = output_spacing.value * along.y_stride;
  chunk = is_uniform && ceil_div(along.taps, tap_spacing.value) > 3 ? 8 : 3;
}

void Stencil::set_weights(const Correlation& c, const Weights& w) {
  StencilAxis* const axes[] = {&outer, &across, &along};
  for (int i = 0; i < 3; ++i) {
    if (order[i] < 0) continue;
    axes[i]->w_phase_stride = static_cast<int>(w.strides[2 + order[i]]);
    axes[i]->w_tap_stride = static_cast<int>(w.strides[2 + order[i]] * c.axes[order[i]].w_step);
  }
}

void stencil(Stream& stream, const Correlation& c, const Epilogue& epilogue) {
  Stencil s(c, false);
  Scratch scratch(stream);
  Weights w = c.w;
  Index span = std::abs(w.group_stride) * (w.groups - 1);
  for (int axis = 0; axis < w.rank; ++axis) span += std::abs(w.strides[axis]) * (w.shape[axis] - 1);
  if (s.vector_outputs > 1 || w.dtype != c.arithmetic || span >= 1 << 27) {
    const Innermost innermost = s.vector_inputs > 1 ? Innermost::groups : Innermost::outputs;
    w = repack(stream, scratch, w, c.arithmetic, innermost, s.vector_outputs);
  }
  s.set_weights(c, w);
  Index origin = 0;
  for (int axis = 0; axis < c.rank(); ++axis) origin += c.axes[axis].w_origin * w.strides[2 + axis];
  const StencilWeights weights{w.at(origin), static_cast<int>(w.strides[1]),
                               static_cast<int>(w.strides[0]), static_cast<int>(w.group_stride)};

  const Sink sink(c.y, epilogue);
  Index count = s.batch * s.all_vectors * s.along.phases.value * s.strips.value;
  for (const StencilAxis* axis : {&s.outer, &s.across})
    count *= Index{axis->phases.value} * axis->places.value;
  StencilThreads threads{{}, {}, static_cast<int>(count)};
  (s.channels_last ? threads.fast_vectors : threads.slow_vectors) = Divisor(s.all_vectors);
  threads.stores_packs =
      packs_channels(c.y, 4) && sink.is_aligned(4) && (s.vector_inputs > 1 || s.outputs % 4 == 0);
  report_choice("stencil", 1);
  with_stencil_shape(s, c.arithmetic, [&]<class Shape>(Shape) {
    const Grid grid{ceil_div(count, Stencil::kThreads), Stencil::kThreads, 0, true};
    launch<stencil_kernel<Shape>>(stream, grid, s, threads, weights, sink);
  });
}

}  // namespace convops::cuda
