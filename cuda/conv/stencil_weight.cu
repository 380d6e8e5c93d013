// The stencil kernel for the weight gradient. A block takes a patch of the filter, for some
// channels, and one part of the strips. Its threads' sums are added in a fixed order.
#include <algorithm>

#include "cuda/conv/kernels.h"
#include "cuda/conv/stencil.h"

namespace convops::cuda {
namespace {

// A patch has a chunk of taps on each of this many lines, which share the strip of gy.
template <class Shape>
constexpr int kLines = Shape::kChunk == 3 ? 3
                       : Shape::kOut == 1 ? 4
                                          : 1;

struct Patches {
  Floats gy;
  bool loads_packs;
  Divisor width;  // the channels of a block. Its other threads take other strips
  Divisor inputs;
  int channels;  // pairs of an input channel and a vector of outputs
  Divisor residues, chunks, line_groups, planes,
      channel_blocks;  // a block's digits. The part follows
  int all_strips, part_strips;
  Index w_input_stride, w_output_stride;
};

template <class Shape>
__global__ void __launch_bounds__(Stencil::kThreads, Shape::kResident - (Shape::kOut == 1))
    stencil_weight_kernel(const __grid_constant__ Stencil s, const __grid_constant__ Patches p,
                          const __grid_constant__ Sink sink) {
  using T = typename Shape::T;
  constexpr int kIn = Shape::kIn, kOut = Shape::kOut, kStrip = Shape::kStrip,
                kChunk = Shape::kChunk;
  const int spacing = static_cast<int>(s.tap_spacing.value),
            width = static_cast<int>(p.width.value);
  int part = static_cast<int>(blockIdx.x);
  int tap = p.residues.take(part);
  tap += p.chunks.take(part) * kChunk * spacing;
  const int first_line = p.line_groups.take(part) * kLines<Shape>, plane = p.planes.take(part);
  const int first_channel = p.channel_blocks.take(part) * width;
  if (tap >= s.along.taps) return;
  const int taps = s.chunk_taps(tap, kChunk);
  const int lines = static_cast<int>(lesser(kLines<Shape>, s.across.taps - first_line));

  struct Channel {
    int input, outputs;
    Index x, y;
  };
  const auto channel_of = [&](int index) {
    const int input = p.inputs.take(index), first_output = s.vectors.take(index) * kOut;
    const Index group = Index{index} * kIn;
    return Channel{input, kIn > 1 ? kOut : s.outputs - first_output, group * s.inputs + input,
                   group * s.outputs + first_output};
  };

  int slice = static_cast<int>(threadIdx.x);
  const int lane = p.width.take(slice), slices = p.width.quotient(Stencil::kThreads);
  const Channel channel = channel_of(first_channel + lane);
  const bool is_spare = slice >= slices || first_channel + lane >= p.channels;
  const int end =
      is_spare ? 0 : static_cast<int>(lesser(p.all_strips, Index{part + 1} * p.part_strips));
  Pack<T, kOut> sums[kLines<Shape>][kChunk] = {};
#pragma unroll 1
  for (int item = part * p.part_strips + slice; item < end; item += slices) {
    int sample = item;
    const int column = s.across.places.take(sample);
    const int place = s.first_place(s.strips.take(sample), kStrip);
    const int layer = s.outer.places.take(sample);
    const int depth = s.outer.in_origin + layer * s.outer.in_step + plane * s.outer.tap_step;
    if (!s.outer.is_input(depth)) continue;

    const unsigned places = s.inside(place, s.place_spacing, s.along.outputs, kStrip);
    const Index y_offset = sample * s.y_batch_stride + channel.y * s.y_channel_stride +
                           layer * s.outer.y_stride + column * s.across.y_stride +
                           place * s.along.y_stride;
    Pack<T, kOut> gy[kStrip];
    if (kIn == kOut || p.loads_packs) {
      Shape::load(gy, p.gy, y_offset, s.strip_stride, places);
    } else {
#pragma unroll
      for (int v = 0; v < kOut; ++v) {
        Pack<T, 1> values[kStrip];
        Shape::load(values, p.gy, y_offset + v * s.y_channel_stride, s.strip_stride,
                    v < channel.outputs ? places : 0);
#pragma unroll
        for (int i = 0; i < kStrip; ++i) gy[i][v] = values[i][0];
      }
    }

    const int start = s.along.in_origin + place * s.along.in_step + tap * s.along.tap_step;
    const unsigned mask = s.inside(start, s.window_spacing, s.along.inputs, kStrip + taps - 1);
    const Index x_offset = s.x_origin + sample * s.x_batch_stride + channel.x * s.x_channel_stride +
                           depth * s.outer.x_stride + start * s.along.x_stride;
#pragma unroll
    for (int line = 0; line < kLines<Shape>; ++line) {
      if (line > 0 && line >= lines) break;
      const int position =
          s.across.in_origin + column * s.across.in_step + (first_line + line) * s.across.tap_step;
      Pack<T, kIn> window[Shape::kWindow];
      Shape::load(window, s.x, x_offset + position * s.across.x_stride, s.window_stride,
                  s.across.is_input(position) ? mask : 0);
      // Taps beyond the chunk's are summed too, and never stored. Places beyond the strip's must
      // not be: their zeros might meet a NaN.
#pragma unroll
      for (int i = 0; i < kStrip; ++i) {
        if ((places >> i & 1) == 0) continue;
#pragma unroll
        for (int n = 0; n < kChunk; ++n) {
#pragma unroll
          for (int v = 0; v < kOut; ++v) sums[line][n][v] += window[i + n][v % kIn] * gy[i][v];
        }
      }
    }
  }
  admit_next_kernel();

  constexpr int kSums = kLines<Shape> * kChunk * kOut;
  T* const shared = shared_memory<T>();
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    const T sum = sums[i / kOut / kChunk][i / kOut % kChunk][i % kOut];
    shared[i * (Stencil::kThreads + 1) + threadIdx.x] = sum;
  }
  __syncthreads();
#pragma unroll 1
  for (int item = static_cast<int>(threadIdx.x); item < kSums * width; item += Stencil::kThreads) {
    const int i = item % kSums, column = item / kSums;
    const int v = i % kOut, n = i / kOut % kChunk, line = i / kOut / kChunk;
    const Channel target = channel_of(first_channel + column);
    if (first_channel + column >= p.channels || v >= target.outputs || n >= taps || line >= lines)
      continue;
    T sum = 0;
#pragma unroll 8
    for (int from = 0; from < slices; ++from)
      sum += shared[i * (Stencil::kThreads + 1) + from * width + column];
    const Index offset = part * sink.part_stride + (target.y + v) * p.w_output_stride +
                         target.input * p.w_input_stride + plane * s.outer.w_tap_stride +
                         (first_line + line) * s.across.w_tap_stride +
                         (tap + n * spacing) * s.along.w_tap_stride;
    sink.out.as<T>()[offset] = sum;
  }
}

}  // namespace

void stencil_weight_gradient(Stream& stream, const Correlation& c, const Array& gw,
                             bool accumulate) {
  // Blocks for each multiprocessor: few where each writes the sums of many channels.
  constexpr Index kManyBlocks = 16, kFewBlocks = 4, kFewestStrips = 2;
  Stencil s(c, true);
  Patches p{Floats(c.y), packs_channels(c.y, 4) && s.outputs % 4 == 0};
  p.inputs = Divisor(s.inputs);
  p.channels = static_cast<int>(s.all_vectors * s.inputs);
  p.width = Divisor(s.channels_last ? even_part(p.channels, kWarp) : 1);
  p.channel_blocks = Divisor(ceil_div(p.channels, p.width.value));
  p.residues = Divisor(lesser(s.tap_spacing.value, s.along.taps));
  p.chunks = Divisor(ceil_div(s.along.taps, Index{s.tap_spacing.value} * s.chunk));
  p.planes = Divisor(s.outer.taps);
  p.all_strips =
      static_cast<int>(s.batch * s.outer.places.value * s.strips.value * s.across.places.value);

  with_stencil_shape(s, c.arithmetic, [&]<class Shape>(Shape) {
    using T = typename Shape::T;
    p.line_groups = Divisor(ceil_div(s.across.taps, kLines<Shape>));
    const Index patches = Index{p.residues.value} * p.chunks.value * p.line_groups.value *
                          p.planes.value * p.channel_blocks.value;
    const Index slices = Stencil::kThreads / p.width.value;
    Index wanted = lesser(
        (s.channels_last ? kFewBlocks : kManyBlocks) * stream.device.multiprocessors / patches,
        p.all_strips / (slices * kFewestStrips));
    if (tuning().parts > 0) wanted = tuning().parts;
    p.part_strips = static_cast<int>(
        round_up(ceil_div(p.all_strips, std::clamp<Index>(wanted, 1, most_parts(c, gw))), slices));
    const Index parts = ceil_div(p.all_strips, p.part_strips);
    report_choice("stencil", parts);
    Parts partial_sums{parts};
    partial_sums.in_scratch = true;  // the kernel has no epilogue
    write_in_parts(stream, c.arithmetic, partial_sums, gw, {{}, {}, {}, accumulate},
                   [&](const Array& target, const Sink& sink) {
                     s.set_weights(c, Weights(target, c.w.groups));
                     p.w_output_stride = target.strides[0];
                     p.w_input_stride = target.strides[1];
                     constexpr int kBytes = kLines<Shape> * Shape::kChunk * Shape::kOut *
                                            (Stencil::kThreads + 1) * sizeof(T);
                     launch<stencil_weight_kernel<Shape>>(
                         stream, {patches * parts, Stencil::kThreads, kBytes}, s, p, sink);
                   });
  });
}

}  // namespace convops::cuda
