#include "conv/layer.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "conv/tuning.h"

namespace convops::cpu {
namespace {

bool is_pointwise(const Axis& axis) {
  return axis.taps == 1 && axis.stride == 1 && axis.origin == 0 && axis.source == axis.target;
}

Tensor make_tensor(const Array& array) {
  return {.data = array.data, .dtype = array.dtype, .channel_stride = array.strides[1]};
}

void find_order(Tensor& tensor, Index channels, Index inner_length, int inner) {
  tensor.interleaved =
      channels >= tuning::kFewestInterleaved &&
      (inner_length == 1 || std::abs(tensor.channel_stride) < std::abs(tensor.strides[inner]));
}

// Adds an axis to the layer, or merges it with the last if no filter spans either.
void append_axis(Layer& layer, const Axis& axis, Index x_stride, Index y_stride, Index w_stride) {
  if (is_pointwise(axis) && axis.source == 1) return;
  int a = layer.rank;
  Index outer_length = 1;
  if (a > 0 && is_pointwise(axis) && is_pointwise(layer.axes[a - 1]) &&
      layer.source.strides[a - 1] == x_stride * axis.source &&
      layer.target.strides[a - 1] == y_stride * axis.target) {
    outer_length = layer.axes[--a].source;
  }
  layer.axes[a] = axis;
  layer.axes[a].source *= outer_length;
  layer.axes[a].target *= outer_length;
  layer.source.strides[a] = x_stride;
  layer.target.strides[a] = y_stride;
  layer.filter.strides[a] = w_stride;
  layer.rank = a + 1;
}

// Drops the taps at either end of an axis that meet only zero padding.
void drop_idle_taps(Layer& layer, int a) {
  const Axis axis = layer.axes[a];
  if (axis.taps == 1) return;
  const Index x_length = layer.transposed() ? axis.target : axis.source;
  const Index y_length = layer.transposed() ? axis.source : axis.target;
  const Index last_origin = axis.origin + (y_length - 1) * axis.stride;
  const Index first = greater(0, ceil_div(-last_origin, axis.dilation));
  const Index end = lesser(axis.taps, ceil_div(x_length - axis.origin, axis.dilation));
  if (first >= end || end - first == axis.taps) return;
  layer = layer.slice_taps(a, first, end - first);
  if (end - first == 1) layer.axes[a].dilation = 1;
}

// A pointwise layer's input gradient is its forward pass with the weights transposed. The
// algorithms expect C order, so weights that are stored transposed take the other pass's part.
void follow_transposed_weights(Layer& layer) {
  const Array filter = filter_array(layer);
  const bool is_transposed = filter.shape[0] > 1 && filter.shape[1] > 1 &&
                             std::abs(filter.strides[0]) < std::abs(filter.strides[1]);
  if (!is_transposed || layer.groups > 1 || !std::ranges::all_of(layer.axes, is_pointwise)) return;
  layer.pass = layer.transposed() ? Pass::forward : Pass::backward_input;
  layer.padding_mode = PaddingMode::zeros;
}

const void* advance(const void* data, Index count, DType dtype) {
  return data == nullptr ? nullptr : static_cast<const char*>(data) + count * item_size(dtype);
}

}  // namespace

Layer make_layer(const ConvProblem& problem, Pass pass, const Array& x, const Array& w,
                 const Array& y) {
  Layer layer;
  layer.pass = pass;
  layer.arithmetic = problem.arithmetic;
  layer.padding_mode = problem.padding_mode;
  layer.direct = problem.direct;
  layer.log_quantize = problem.log_quantize;
  layer.groups = problem.groups;
  layer.source_channels = w.shape[1];
  layer.target_channels = w.shape[0] / problem.groups;
  layer.source = make_tensor(x);
  layer.target = make_tensor(y);
  layer.filter = {.data = w.data,
                  .dtype = w.dtype,
                  .group_stride = layer.target_channels * w.strides[0],
                  .target_stride = w.strides[0],
                  .source_stride = w.strides[1]};

  append_axis(layer, {.source = x.shape[0], .target = x.shape[0]}, x.strides[0], y.strides[0], 0);
  for (int a = 2; a < x.rank; ++a) {
    const Index stride = y.shape[a] > 1 ? problem.stride[a - 2] : 1;
    const Index dilation = w.shape[a] > 1 ? problem.dilation[a - 2] : 1;
    const Index before = problem.before[a - 2], after = problem.after[a - 2];
    Axis axis{.source = x.shape[a],
              .target = y.shape[a],
              .taps = w.shape[a],
              .stride = stride,
              .dilation = dilation,
              .origin = -before,
              .before = before,
              .after = after};
    // With one position of y, the stride is free to choose. A stride of `taps` gives each phase of
    // an input gradient a single tap. The other passes keep 1, so that they read whole rows.
    if (layer.transposed() && axis.target == 1 && dilation == 1) axis.stride = axis.taps;
    append_axis(layer, axis, x.strides[a], y.strides[a], w.strides[a]);
  }
  if (layer.rank == 0) layer.rank = 1;

  const int inner = layer.inner();
  find_order(layer.source, x.shape[1], layer.axes[inner].source, inner);
  find_order(layer.target, y.shape[1], layer.axes[inner].target, inner);
  if (layer.transposed()) {
    std::swap(layer.source, layer.target);
    std::swap(layer.source_channels, layer.target_channels);
    std::swap(layer.filter.source_stride, layer.filter.target_stride);
    for (Axis& axis : layer.axes) std::swap(axis.source, axis.target);
  }
  if (layer.padding_mode == PaddingMode::zeros && !layer.is_weight_gradient()) {
    for (int a = 0; a < layer.rank; ++a) drop_idle_taps(layer, a);
  }
  if (!layer.is_weight_gradient()) follow_transposed_weights(layer);
  // Of the 32 copies that a long filter may take, the rest are for converting it and for the parts
  // of its gradient.
  constexpr Index kLongFilter = 4096, kSpareCopies = 26;
  if (layer.taps() > kLongFilter) {
    layer.spare_bytes = kSpareCopies * layer.weights() * item_size(layer.arithmetic);
  }
  return layer;
}

Layer Layer::slice_target(int a, Index begin, Index count) const {
  Layer part = *this;
  part.axes[a].target = count;
  part.axes[a].origin += transposed() ? -begin : begin * axes[a].stride;
  part.target.data = target.at(begin * target.strides[a]);
  part.residual = advance(residual, begin * target.strides[a], residual_dtype);
  part.constant = nullptr;
  return part;
}

Layer Layer::slice_taps(int a, Index begin, Index count) const {
  Layer part = *this;
  part.axes[a].taps = count;
  part.axes[a].origin += begin * axes[a].dilation;
  part.filter.data = filter.at(begin * filter.strides[a]);
  part.constant = nullptr;
  return part;
}

Layer Layer::slice_phases(int a, Index first, Index period) const {
  Layer part = slice_target(a, first, ceil_div(axes[a].target - first, period));
  Axis& axis = part.axes[a];
  const Index common = std::gcd(period, axis.dilation), spacing = period / common;
  Index tap = 0;
  while (tap < axis.taps && (tap * axis.dilation + axis.origin) % period != 0) ++tap;
  if (tap < axis.taps) part.filter.data = filter.at(tap * filter.strides[a]);
  axis.origin = (tap * axis.dilation + axis.origin) / period;
  axis.taps = ceil_div(axis.taps - tap, spacing);
  axis.stride /= period;
  axis.dilation = axis.taps > 1 ? axis.dilation / common : 1;
  part.filter.strides[a] *= spacing;
  part.target.strides[a] *= period;
  return part;
}

Layer Layer::sums_into(const Tensor& sums) const {
  Layer part = *this;
  part.target = sums;
  part.bias = part.residual = nullptr;
  part.rescaling = {};
  part.activation = {};
  part.accumulate = false;
  return part;
}

Layer Layer::slice_channels(Index group, Index begin, Index count) const {
  const Index channel = group * target_channels + begin;
  const Index weight = group * filter.group_stride + begin * filter.target_stride;
  Layer part = *this;
  part.groups = 1;
  part.target_channels = count;
  part.source.data = source.at(group * stored_sources() * source.channel_stride);
  part.target.data = target.at(channel * target.channel_stride);
  part.filter.data = filter.at(weight);
  part.bias = advance(bias, channel, arithmetic);
  part.residual = advance(residual, channel * target.channel_stride, residual_dtype);
  part.rescaling.scale = advance(rescaling.scale, channel, rescaling.real);
  part.rescaling.shift = advance(rescaling.shift, channel, rescaling.real);
  if (filter.zero_points != nullptr) part.filter.zero_points += channel;
  part.constant = nullptr;
  return part;
}

Layer Layer::slice_sources(Index begin, Index count) const {
  Layer part = *this;
  part.source_channels = count;
  part.source.data = source.at(begin * source.channel_stride);
  part.filter.data = filter.at(begin * filter.source_stride);
  part.constant = nullptr;
  return part;
}

Index longest_sum(const Layer& layer) {
  Index products = layer.stored_sources();
  for (int a = 0; a < layer.rank; ++a) {
    const Axis& axis = layer.axes[a];
    const Index phases =
        layer.transposed() ? axis.stride / std::gcd(axis.stride, axis.dilation) : 1;
    products *= ceil_div(axis.taps, phases);
  }
  return products;
}

AddressRange source_range(const Layer& layer) {
  Index shape[kMaxAxes + 1] = {layer.groups * layer.stored_sources()};
  Index strides[kMaxAxes + 1] = {layer.source.channel_stride};
  for (int a = 0; a < layer.rank; ++a) {
    shape[a + 1] = layer.axes[a].source;
    strides[a + 1] = layer.source.strides[a];
  }
  const Index item = item_size(layer.source.dtype);
  return AddressRange::of(layer.source.data, item, layer.rank + 1, shape, strides, item);
}

Array filter_array(const Layer& layer) {
  const Filter& filter = layer.filter;
  Array array{.data = filter.data,
              .dtype = filter.dtype,
              .rank = 2,
              .shape = {layer.target_channels, layer.stored_sources()},
              .strides = {filter.target_stride, filter.source_stride}};
  if (layer.transposed()) array = array.swap_axes(0, 1);
  array.shape[0] *= layer.groups;
  for (int a = 0; a < layer.rank; ++a) {
    if (layer.axes[a].taps == 1) continue;
    array.shape[array.rank] = layer.axes[a].taps;
    array.strides[array.rank++] = filter.strides[a];
  }
  return array;
}

bool has_channels_last_filter(const Layer& layer) {
  const Array filter = filter_array(layer);
  return filter.rank > 2 && filter.shape[1] > 1 && filter.strides[1] == 1;
}

Layer with_dense_filter(Layer layer, void* data, bool channels_last) {
  const Array given = filter_array(layer);
  const Index taps = layer.taps(), channels = given.shape[1];
  layer.filter = {.data = data,
                  .dtype = layer.arithmetic,
                  .group_stride = layer.weights() / layer.groups,
                  .target_stride = channels * taps,
                  .source_stride = channels_last ? 1 : taps};
  Index stride = channels_last ? channels : 1;
  for (int a = layer.inner(); a >= 0; stride *= layer.axes[a--].taps) {
    layer.filter.strides[a] = stride;
  }
  if (layer.transposed()) std::swap(layer.filter.source_stride, layer.filter.target_stride);
  return layer;
}

Array dense_like(const Array& array, void* data, DType dtype) {
  Array dense = array;
  dense.data = data;
  dense.dtype = dtype;
  Index stride = 1;
  for (int a = array.rank - 1; a >= 0; stride *= array.shape[a--]) dense.strides[a] = stride;
  return dense;
}

}  // namespace convops::cpu
