// A convolution as the algorithms see it: with the batch as one more axis, and with no more axes
// than it needs.
#pragma once

#include <array>
#include <memory>

#include "conv/types.h"
#include "core/integers.h"
#include "core/problem.h"
#include "kernels/rescale.h"

namespace convops::cpu {

constexpr int kMaxAxes = kMaxSpatial + 1;
using Point = std::array<Index, kMaxAxes>;

// Tap t joins position o of y with position o * stride + t * dilation + origin of x.
struct Axis {
  Index source = 1, target = 1;  // lengths
  Index taps = 1, stride = 1, dilation = 1, origin = 0;
  Index before = 0, after = 0;  // how far a padding mode reaches
};

struct Tensor {
  void* data = nullptr;
  DType dtype = DType::f32;
  Index channel_stride = 0;
  Point strides = {};
  bool interleaved = false;  // a pixel's channels lie together, and are worth a vector
  int zero_point = 0;        // of a source of eight bits

  void* at(Index offset) const { return static_cast<char*>(data) + offset * item_size(dtype); }
  template <class T>
  bool holds() const {
    return is_stored_as<T>(dtype);
  }
};

struct Filter {
  void* data = nullptr;
  DType dtype = DType::f32;
  Index group_stride = 0, target_stride = 0, source_stride = 0;
  Point strides = {};
  // Of weights of eight bits, for each target channel and with spare vectors. It is null if they
  // are centered: if every zero point is 0 for i8, or 128 for u8.
  const std::int32_t* zero_points = nullptr;

  void* at(Index offset) const { return static_cast<char*>(data) + offset * item_size(dtype); }
  // The most that a weight of eight bits can differ from its zero point.
  Index reach() const { return zero_points == nullptr ? 128 : 255; }
};

class SharedWeights;
struct Algorithm;

// Weights whose values never change, and which may therefore be packed once.
struct ConstantWeights {
  std::shared_ptr<SharedWeights> forms;
  Filter stored;  // as the caller has them, where the layer may have a converted copy
};

// The forward pass reads x and writes y. The input gradient is `transposed`: its source is gy and
// its target gx. The weight gradient reads x as its source and gy as its target, and writes the
// filter. No length is zero.
struct Layer {
  Pass pass = Pass::forward;
  DType arithmetic = DType::f32;
  PaddingMode padding_mode = PaddingMode::zeros;  // zeros, if transposed
  bool direct = false, log_quantize = false;
  Index groups = 1, source_channels = 1, target_channels = 1;  // the channels of one group
  int rank = 0;
  Axis axes[kMaxAxes];
  Tensor source, target;
  Filter filter;

  // An algorithm may see the source channels of an eight-bit layer as words, each of which holds so
  // many of a group's `stored_channels`. The strides remain those of single channels.
  Index channels_per_word = 1, stored_channels = 0;

  // The sums start from `bias`, which is of the arithmetic type and ends in a spare vector.
  const void* bias = nullptr;
  // It has the strides of the target. For floats it has its type too, and only a clamp follows it.
  const void* residual = nullptr;
  DType residual_dtype = DType::f32;
  Rescaling rescaling;  // An eight-bit layer has this in place of a bias and an activation.
  Activation activation;
  bool accumulate = false;
  const ConstantWeights* constant = nullptr;  // null in a slice, which is scheduled for one run
  const Algorithm* in_a_task = nullptr;       // if set, this one runs it, on the calling thread
  // The memory that docs/api.md grants a long filter, less what the layers that this is a part of
  // are holding.
  Index spare_bytes = 0;

  bool transposed() const { return pass == Pass::backward_input; }
  bool is_weight_gradient() const { return pass == Pass::backward_weight; }
  bool is_eight_bit() const { return item_size(source.dtype) == 1; }
  // Of a buffer in which the sums of several parts meet. A double holds any exact one.
  DType total_type() const { return is_eight_bit() ? DType::f64 : arithmetic; }
  bool is_in_words() const { return channels_per_word > 1; }
  Index stored_sources() const { return is_in_words() ? stored_channels : source_channels; }
  int inner() const { return rank - 1; }
  Index product(Index Axis::* length) const {
    Index total = 1;
    for (int a = 0; a < rank; ++a) total *= axes[a].*length;
    return total;
  }
  Point lengths(Index Axis::* length) const {
    Point all = {};
    for (int a = 0; a < rank; ++a) all[a] = axes[a].*length;
    return all;
  }
  Index taps() const { return product(&Axis::taps); }
  // docs/api.md holds groups with fewer than 16 pairs of channels to a stricter bound on error.
  bool is_plain_filter() const { return source_channels * target_channels < 16; }
  Index weights() const { return groups * source_channels * target_channels * taps(); }

  // The same layer, for `count` positions of the target's axis `a` from `begin` on.
  Layer slice_target(int a, Index begin, Index count) const;
  // The same layer, for `count` taps of axis `a` from `begin` on.
  Layer slice_taps(int a, Index begin, Index count) const;
  // The same transposed layer, for every `period`th position of the target's axis `a` from `first`
  // on. The period divides the stride. If no tap reaches those positions, the axis has none.
  Layer slice_phases(int a, Index first, Index period) const;
  // The same layer, for `count` target channels of one group.
  Layer slice_channels(Index group, Index begin, Index count) const;
  // The same layer of one group, for `count` source channels from `begin` on.
  Layer slice_sources(Index begin, Index count) const;
  // The same layer, with plain sums going into another target.
  Layer sums_into(const Tensor& sums) const;
};

// x, w and y are the convolution's operands or their gradients, whichever the pass has. Except in
// a weight gradient, the layer lacks the outer taps that meet only zero padding. A pointwise
// layer with transposed weights may get the other one of the two passes that read them.
Layer make_layer(const ConvProblem& problem, Pass pass, const Array& x, const Array& w,
                 const Array& y);

// The most products that one sum has.
Index longest_sum(const Layer& layer);

// The addresses that the source spans.
AddressRange source_range(const Layer& layer);

// The filter as the caller gave it, but without its axes of one tap.
Array filter_array(const Layer& layer);

// Whether the filter has several taps, and the channels of its axis 1 lie together at each. PyTorch
// keeps the weights of a channels-last model so.
bool has_channels_last_filter(const Layer& layer);

// The same layer, with a filter of the arithmetic type at `data`, which has no gaps.
Layer with_dense_filter(Layer layer, void* data, bool channels_last);

// An array of this shape in C order.
Array dense_like(const Array& array, void* data, DType dtype);

}  // namespace convops::cpu
