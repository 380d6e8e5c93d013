// The stencil kernel for the weight gradient. A block takes a patch of the filter, for some
// channels, and one part of the strips. Its threads' sums are added in a fixed order.
#include <cassert>

#include "cuda/conv/algorithms.h"
#include "cuda/conv/split_k.h"
#include "cuda/conv/stencil/geometry.h"
#include "cuda/conv/stencil/stencil.h"

namespace convops::cuda {
namespace {

// A patch has a chunk of taps on each of this many lines, which share the strip of gy. Its sums
// must fit in a thread's registers.
template <class Shape>
constexpr int kLines = Shape::kChunk == kShortChunk ? 3
                       : Shape::kOut == 1           ? 4
                                                    : 1;

template <class Shape>
using PatchSums = Vector<typename Shape::T, Shape::kOut>[kLines<Shape>][Shape::kChunk];

template <class Shape>
constexpr int kPatchSums = kLines<Shape> * Shape::kChunk * Shape::kOut;

// In shared memory each sum has a row with every thread's share. The pitch is odd, to avoid bank
// conflicts.
constexpr int kPitch = Stencil::kThreads + 1;

struct Patches {
  Floats gy;
  bool loads_vectors;
  Divisor width;  // the channels of a block. Each has kThreads / width threads, for other strips.
  Divisor inputs;
  int channels;  // Here a channel is a pair of an input channel and a vector of outputs.
  // The digits of a block's index. The slowest is the part.
  Divisor residues, chunks, line_groups, planes, channel_blocks;
  int all_strips, part_strips;
  Index w_input_stride, w_output_stride;
};

// The taps of one block.
struct Patch {
  int first_tap, taps;    // on the axis `along`, tap_spacing apart
  int first_line, lines;  // on the axis `across`
  int plane;              // on the axis `outer`
};

struct Channel {
  int input;    // within its group
  int outputs;  // that are left in the group, from the vector's first one on
  Index x, y;   // the channel of x, and the first one of gy
};

template <class Shape>
CONVOPS_DEVICE Channel channel_of(const Stencil& s, const Patches& p, int index) {
  const int input = p.inputs.take(index), first_output = s.vectors.take(index) * Shape::kOut;
  const Index group = Index{index} * Shape::kIn;
  return {.input = input,
          .outputs = Shape::kIn > 1 ? Shape::kOut : s.outputs - first_output,
          .x = group * s.inputs + input,
          .y = group * s.outputs + first_output};
}

// Reads the `places` of a strip of gy that are set, for `outputs` channels. The rest is zero.
template <class Shape, class T>
CONVOPS_DEVICE void load_gy(Vector<T, Shape::kOut> (&gy)[Shape::kStrip], const Stencil& s,
                            const Patches& p, Index offset, unsigned places, int outputs) {
  if (Shape::kIn == Shape::kOut || p.loads_vectors) {
    return Shape::load(gy, p.gy, offset, s.strip_stride, places);
  }
#pragma unroll
  for (int v = 0; v < Shape::kOut; ++v) {
    Vector<T, 1> values[Shape::kStrip];
    Shape::load(values, p.gy, offset + v * s.y_channel_stride, s.strip_stride,
                v < outputs ? places : 0);
#pragma unroll
    for (int i = 0; i < Shape::kStrip; ++i) gy[i][v] = values[i][0];
  }
}

// Adds the products of strip number `index`, counted over the whole batch.
template <class Shape>
CONVOPS_DEVICE void add_strip(PatchSums<Shape>& sums, const Stencil& s, const Patches& p,
                              const Patch& patch, const Channel& channel, int index) {
  using T = typename Shape::T;
  constexpr int kIn = Shape::kIn, kOut = Shape::kOut, kStrip = Shape::kStrip;
  const int column = s.across.places.take(index);
  const int place = s.first_place(s.strips.take(index), kStrip);
  const int layer = s.outer.places.take(index), sample = index;
  const int depth = s.outer.in_origin + layer * s.outer.in_step + patch.plane * s.outer.tap_step;
  if (!s.outer.is_input(depth)) return;

  const unsigned places = s.inside(place, s.place_spacing, s.along.outputs, kStrip);
  const Index y_offset = sample * s.y_batch_stride + channel.y * s.y_channel_stride +
                         layer * s.outer.y_stride + column * s.across.y_stride +
                         place * s.along.y_stride;
  Vector<T, kOut> gy[kStrip];
  load_gy<Shape>(gy, s, p, y_offset, places, channel.outputs);

  const int start =
      s.along.in_origin + place * s.along.in_step + patch.first_tap * s.along.tap_step;
  const unsigned mask = s.inside(start, s.window_spacing, s.along.inputs, kStrip + patch.taps - 1);
  const Index x_offset = s.x_origin + sample * s.x_batch_stride + channel.x * s.x_channel_stride +
                         depth * s.outer.x_stride + start * s.along.x_stride;
#pragma unroll
  for (int line = 0; line < kLines<Shape>; ++line) {
    if (line > 0 && line >= patch.lines) break;
    const int position = s.across.in_origin + column * s.across.in_step +
                         (patch.first_line + line) * s.across.tap_step;
    Vector<T, kIn> window[Shape::kWindow];
    Shape::load(window, s.x, x_offset + position * s.across.x_stride, s.window_stride,
                s.across.is_input(position) ? mask : 0);
    // Taps beyond the patch's are summed too, and never stored. Places beyond the strip's must be
    // skipped, because their zeros might meet a NaN in x.
#pragma unroll
    for (int i = 0; i < kStrip; ++i) {
      if ((places >> i & 1) == 0) continue;
#pragma unroll
      for (int n = 0; n < Shape::kChunk; ++n) {
#pragma unroll
        for (int v = 0; v < kOut; ++v) sums[line][n][v] += window[i + n][v % kIn] * gy[i][v];
      }
    }
  }
}

// Adds up the sums of each channel's threads, and stores them in `gw`, the block's part.
template <class Shape, class T>
CONVOPS_DEVICE void reduce_and_store(const PatchSums<Shape>& sums, const Stencil& s,
                                     const Patches& p, const Patch& patch, int first_channel,
                                     T* gw) {
  constexpr int kOut = Shape::kOut, kChunk = Shape::kChunk, kSums = kPatchSums<Shape>;
  const int width = static_cast<int>(p.width.value), slices = p.width.quotient(Stencil::kThreads);
  T* const shared = shared_memory<T>();
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    shared[i * kPitch + threadIdx.x] = sums[i / kOut / kChunk][i / kOut % kChunk][i % kOut];
  }
  __syncthreads();
#pragma unroll 1
  for (int item = static_cast<int>(threadIdx.x); item < kSums * width; item += Stencil::kThreads) {
    const int i = item % kSums, column = item / kSums;
    const int v = i % kOut, n = i / kOut % kChunk, line = i / kOut / kChunk;
    const Channel channel = channel_of<Shape>(s, p, first_channel + column);
    if (first_channel + column >= p.channels || v >= channel.outputs || n >= patch.taps ||
        line >= patch.lines) {
      continue;
    }
    T sum = 0;
#pragma unroll 8
    for (int slice = 0; slice < slices; ++slice) sum += shared[i * kPitch + slice * width + column];
    const int tap = patch.first_tap + n * static_cast<int>(s.tap_spacing.value);
    gw[(channel.y + v) * p.w_output_stride + channel.input * p.w_input_stride +
       patch.plane * s.outer.w_tap_stride + (patch.first_line + line) * s.across.w_tap_stride +
       tap * s.along.w_tap_stride] = sum;
  }
}

// With one output a thread has a long strip of gy beside its window, and needs more registers.
template <class Shape>
__global__ void __launch_bounds__(Stencil::kThreads, Shape::kResident - (Shape::kOut == 1))
    stencil_weight_kernel(const __grid_constant__ Stencil s, const __grid_constant__ Patches p,
                          typename Shape::T* parts, Index part_stride) {
  int index = static_cast<int>(blockIdx.x);
  Patch patch;
  patch.first_tap = p.residues.take(index);
  patch.first_tap += p.chunks.take(index) * Shape::kChunk * static_cast<int>(s.tap_spacing.value);
  patch.first_line = p.line_groups.take(index) * kLines<Shape>;
  patch.plane = p.planes.take(index);
  const int first_channel = p.channel_blocks.take(index) * static_cast<int>(p.width.value);
  const int part = index;
  if (patch.first_tap >= s.along.taps) return;
  patch.taps = s.chunk_taps(patch.first_tap, Shape::kChunk);
  patch.lines = static_cast<int>(lesser(kLines<Shape>, s.across.taps - patch.first_line));

  // The threads of one channel are its slices. They take the part's strips in turn.
  int slice = static_cast<int>(threadIdx.x);
  const int column = p.width.take(slice), slices = p.width.quotient(Stencil::kThreads);
  const Channel channel = channel_of<Shape>(s, p, first_channel + column);
  const bool is_spare = slice >= slices || first_channel + column >= p.channels;
  const int end =
      is_spare ? 0 : static_cast<int>(lesser(p.all_strips, Index{part + 1} * p.part_strips));
  PatchSums<Shape> sums = {};
#pragma unroll 1
  for (int strip = part * p.part_strips + slice; strip < end; strip += slices) {
    add_strip<Shape>(sums, s, p, patch, channel, strip);
  }
  admit_next_kernel();
  reduce_and_store<Shape>(sums, s, p, patch, first_channel, parts + part * part_stride);
}

// All but the split of the strips, and the strides of the target.
Patches cut_into_patches(const Stencil& s, const Array& gy, int lines) {
  const Index channels = s.all_vectors * s.inputs, spacing = s.tap_spacing.value;
  const Index width = s.channels_last ? even_part(channels, kWarp) : 1;
  const Index sample_strips = Index{s.outer.places.value} * s.strips.value * s.across.places.value;
  return {.gy = Floats(gy),
          .loads_vectors = has_channel_vectors(gy, kVectorLength) && s.outputs % kVectorLength == 0,
          .width = Divisor(width),
          .inputs = Divisor(s.inputs),
          .channels = to_int(channels),
          .residues = Divisor(lesser(spacing, s.along.taps)),
          .chunks = Divisor(ceil_div(s.along.taps, spacing * s.chunk)),
          .line_groups = Divisor(ceil_div(s.across.taps, lines)),
          .planes = Divisor(s.outer.taps),
          .channel_blocks = Divisor(ceil_div(channels, width)),
          .all_strips = to_int(s.batch * sample_strips)};
}

template <class Shape>
void launch_patches(Stream& stream, const Correlation& c, Stencil s, const Array& gw,
                    const Epilogue& epilogue) {
  using T = typename Shape::T;
  Patches p = cut_into_patches(s, c.y, kLines<Shape>);
  const Index part_blocks = Index{p.residues.value} * p.chunks.value * p.line_groups.value *
                            p.planes.value * p.channel_blocks.value;
  const Index slices = Stencil::kThreads / p.width.value;
  const Index blocks_each =
      s.channels_last ? tuned::kStencilGradientBlocksChannelsLast : tuned::kStencilGradientBlocks;
  const Index preferred_parts = lesser(blocks_each * stream.device.multiprocessors / part_blocks,
                                       p.all_strips / (slices * tuned::kStencilGradientMinStrips));
  p.part_strips =
      to_int(round_up(ceil_div(p.all_strips, wanted_parts(preferred_parts, c, gw)), slices));
  // The kernel has no epilogue, so even one part goes through scratch.
  const SplitK split{.parts = ceil_div(p.all_strips, p.part_strips), .always_in_scratch = true};
  report_choice(kStencil.name, split.parts);

  const auto launch_parts = [&](const Array& first_part, const KernelEpilogue& store_only) {
    assert(first_part.dtype == kDTypeOf<T>);
    s.set_weight_strides(c, Weights(first_part, c.w.groups));
    p.w_output_stride = first_part.strides[0];
    p.w_input_stride = first_part.strides[1];
    const Grid grid{.blocks = part_blocks * split.parts,
                    .threads = Stencil::kThreads,
                    .shared_bytes = kPatchSums<Shape> * kPitch * sizeof(T)};
    launch<stencil_weight_kernel<Shape>>(stream, grid, s, p, static_cast<T*>(first_part.data),
                                         store_only.part_stride);
  };
  launch_split_k(stream, c.arithmetic, split, gw, epilogue, launch_parts);
}

}  // namespace

void stencil_weight_gradient(Stream& stream, const Correlation& c, const Array& gw,
                             const Epilogue& epilogue) {
  assert(c.phases() == 1 && only_accumulates(epilogue));
  const Stencil s(c, /*reads_y=*/true);
  with_stencil_shape(s, c.arithmetic, [&]<class Shape>(Shape) {
    launch_patches<Shape>(stream, c, s, gw, epilogue);
  });
}

}  // namespace convops::cuda
