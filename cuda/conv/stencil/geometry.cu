#include "cuda/conv/stencil/geometry.h"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "cuda/conv/stencil/stencil.h"

namespace convops::cuda {
namespace {

// The kernels count in 32 bits. These limits leave room for what they add to each number.
constexpr Index kMaxWindowStep = 1 << 24;  // A window has fewer than 32 elements.
constexpr Index kMaxPosition = (1 << 29) + (1 << 28);
constexpr Index kMaxThreads = 1 << 30;

struct Range {
  Index first, length;
};

// The part of an axis of x that is read.
Range inputs_read(const CorrelationAxis& axis, Index length) {
  const Index first = std::clamp<Index>(axis.in_origin, 0, length);
  return {.first = first,
          .length = std::clamp<Index>(axis.last_input() + 1, first, length) - first};
}

bool fits_32_bits(const CorrelationAxis& axis, Index length) {
  const double window_step = static_cast<double>(axis.in_step) * axis.out_step * axis.tap_step;
  const Index first = inputs_read(axis, length).first;
  bool fits = window_step * kWarp < kMaxWindowStep;
  for (const Index position :
       {axis.in_origin - first, axis.last_input() - first, axis.out_origin, axis.last_output()}) {
    fits &= std::abs(position) < kMaxPosition;
  }
  return fits;
}

}  // namespace

bool fits_stencil(const Correlation& c) {
  if (c.rank() < 1 || c.rank() > Stencil::kAxes || c.log_quantize) return false;
  const double threads = static_cast<double>(c.pixels() * c.phases()) * c.y.shape[1];
  bool fits = c.w.bytes(DType::f32) < Stencil::kMaxWeightSpan && threads < kMaxThreads;
  for (int axis = 0; axis < c.rank(); ++axis) {
    fits &= fits_32_bits(c.axes[axis], c.x.shape[2 + axis]);
  }
  return fits;
}

Stencil::Stencil(const Correlation& c, bool reads_y)
    : x(c.x),
      x_batch_stride(c.x.strides[0]),
      x_channel_stride(c.x.strides[1]),
      y_batch_stride(c.y.strides[0]),
      y_channel_stride(c.y.strides[1]),
      batch(to_int(c.x.shape[0])),
      inputs(to_int(c.w.inputs())),
      outputs(to_int(c.w.outputs())),
      channels_last(is_channels_last(c.y.shape[1] > 1 ? c.y : c.x)) {
  assert(fits_stencil(c));
  assign_axes(c);
  choose_vectors(c, reads_y);
  space_strips();
}

void Stencil::assign_axes(const Correlation& c) {
  // Axes of one place come first, so that the longer ones are `across` and `along`.
  int role = kAxes - c.rank();
  for (const bool is_long : {false, true}) {
    for (int axis = 0; axis < c.rank(); ++axis) {
      if ((c.axes[axis].places > 1) == is_long) spatial_axes[role++] = axis;
    }
  }
  // In C order the last axis is contiguous, so the lanes take it, unless no other axis is long.
  const bool is_line = spatial_axes[1] < 0 || c.axes[spatial_axes[1]].places == 1;
  if (!channels_last && !is_line) std::swap(spatial_axes[1], spatial_axes[2]);

  for_each_axis([&](StencilAxis& target, int axis) {
    const CorrelationAxis& source = c.axes[axis];
    const Range read = inputs_read(source, c.x.shape[2 + axis]);
    x_origin += read.first * c.x.strides[2 + axis];
    target = {.places = Divisor(source.places),
              .phases = Divisor(source.phases),
              .taps = to_int(source.taps),
              .full_phases = to_int(source.full_phases),
              .inputs = to_int(read.length),
              .in_origin = to_int(source.in_origin - read.first),
              .in_step = to_int(source.in_step),
              .tap_step = to_int(source.tap_step),
              .outputs = to_int(lesser(c.y.shape[2 + axis], source.last_output() + 1)),
              .out_origin = to_int(source.out_origin),
              .out_step = to_int(source.out_step),
              .phase_step = to_int(source.phase_step),
              .x_stride = c.x.strides[2 + axis],
              .y_stride = c.y.strides[2 + axis]};
  });
}

void Stencil::choose_vectors(const Correlation& c, bool reads_y) {
  has_static_type =
      c.arithmetic == DType::f32 && c.x.dtype != DType::f64 && (!reads_y || c.y.dtype == c.x.dtype);
  const bool is_depthwise = inputs == 1 && outputs == 1;
  const bool has_vectors_of_groups = is_depthwise && c.w.groups % kVectorLength == 0 &&
                                     has_channel_vectors(c.x, kVectorLength) &&
                                     has_channel_vectors(c.y, kVectorLength);
  vector_inputs = has_static_type && has_vectors_of_groups ? kVectorLength : 1;
  vector_outputs = has_static_type && (has_vectors_of_groups || outputs > 1) ? kVectorLength : 1;
  vectors = Divisor(ceil_div(outputs, vector_outputs));
  all_vectors = c.w.groups / vector_inputs * vectors.value;
}

void Stencil::space_strips() {
  // The nearest places, and the nearest taps, that lie equally far apart in x.
  const Index common = std::gcd(along.in_step, along.tap_step);
  const Index nearest_places = along.tap_step / common, nearest_taps = along.in_step / common;
  // On a line in C order, the lanes have no other axis to take. So their strips interleave, up to a
  // warp of them, and neighbouring lanes read neighbouring memory.
  const bool interleaves = !channels_last && across.places.value == 1;
  const Index places = along.places.value, strip = strip_length(vector_outputs);
  const Index spread = interleaves ? std::clamp<Index>(places / strip / nearest_places, 1,
                                                       ceil_div(kWarp, nearest_places))
                                   : 1;
  const Index spacing = nearest_places * spread;
  place_spacing = Divisor(spacing);
  tap_spacing = Divisor(nearest_taps * spread);
  strips = Divisor(ceil_div(places, spacing * strip) * lesser(spacing, places));
  window_spacing = Divisor(spacing * along.in_step);
  output_spacing = Divisor(spacing * along.out_step);
  window_stride = window_spacing.value * along.x_stride;
  strip_stride = output_spacing.value * along.y_stride;
  const bool has_many_taps = ceil_div(along.taps, tap_spacing.value) > kShortChunk;
  chunk = has_static_type && has_many_taps ? kLongChunk : kShortChunk;
}

void Stencil::set_weight_strides(const Correlation& c, const Weights& w) {
  for_each_axis([&](StencilAxis& target, int axis) {
    target.w_phase_stride = static_cast<int>(w.strides[2 + axis]);
    target.w_tap_stride = static_cast<int>(w.strides[2 + axis] * c.axes[axis].w_step);
  });
}

}  // namespace convops::cuda
