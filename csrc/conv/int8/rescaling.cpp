#include "conv/int8/rescaling.h"

#include <algorithm>
#include <cmath>

#include "conv/tiles/reader.h"
#include "elementwise/pieces.h"
#include "kernels/word.h"

namespace convops::cpu {
namespace {

constexpr double kLargestProduct = 255 * 255;
// A result of eight bits may be off only within 1e-3 steps of a tie. The few roundings in float32
// stay well below that while no term has more steps than this.
constexpr double kLargestTerm = 2048;
constexpr double kLargestBend = 4;  // a curve may come back to zero from a value as large as this
constexpr double kLargestSteps = 0x1p30;  // which the kernels round by way of int32
// Between these, float32 neither overflows on the way nor loses digits.
constexpr double kLeastFactor = 0x1p-80, kLargestFactor = 0x1p80;

template <class T>
T only_entry(const Array& entries) {
  return *static_cast<const T*>(entries.data);
}

// One that lies outside its type gives a wrong result, but cannot overflow.
int only_zero_point(const Quantization& quantization) {
  return static_cast<std::int16_t>(only_entry<std::int32_t>(quantization.zero_point));
}

// The first `count` values repeat over the channels, and the spare ones after those become zero.
template <class T>
void repeat(T* values, Index count, Index channels) {
  for (; count < channels; count *= 2) {
    std::copy_n(values, lesser(count, channels - count), values + count);
  }
  std::fill_n(values + channels, kSlack, T{0});
}

// All but the scales and the shifts, which like the residual are in units of `unit`.
Rescaling without_factors(DType dtype, const Epilogue& epilogue, const Quantizations& quantizations,
                          double to_steps, double unit) {
  const ActivationTraits& activation = traits_of(epilogue.activation);
  Rescaling rescaling{
      .residual_scale = unit, .low = activation.low * unit, .high = activation.high * unit};
  if (const Quantization& residual = quantizations.residual; residual.scale.data != nullptr) {
    rescaling.residual_scale *= only_entry<float>(residual.scale);
    rescaling.residual_zero_point = only_zero_point(residual);
  }
  if (!activation.is_clamp) {
    rescaling.curve = epilogue.activation;
    rescaling.gain = to_steps;
  }
  if (item_size(dtype) == 1) {
    // Rounding keeps the order of values, so it does not matter whether it or the clamp comes
    // first.
    const auto whole = [](double steps) {
      return static_cast<int>(std::nearbyint(std::fmin(std::fmax(steps, -255), 255)));
    };
    rescaling.rounding = byte_rounding(dtype, only_zero_point(quantizations.result),
                                       whole(rescaling.low), whole(rescaling.high));
  }
  return rescaling;
}

bool is_moderate(double factor) { return kLeastFactor <= factor && factor <= kLargestFactor; }

// Float32 will not do where a scale is extreme, nor for eight bits where large terms could cancel.
bool suits_float32(const Rescaling& rescaling, Extent<double> scales, Extent<double> shifts,
                   const Array& result, const Array& residual, Index longest_sum) {
  const bool to_bytes = item_size(result.dtype) == 1;
  const double largest_sum = kLargestProduct * greater(longest_sum, 1);
  const double largest_scale =
      to_bytes ? kLargestSteps / (largest_sum * rescaling.gain) : kLargestFactor;
  const double largest_term = to_bytes ? kLargestTerm / rescaling.gain : kLargestFactor;
  if (rescaling.curve.kind != Activation::none && kLargestBend > largest_term) return false;
  if (residual.data != nullptr) {
    const bool is_bounded = item_size(residual.dtype) == 1;
    if (is_bounded ? 255 * rescaling.residual_scale > largest_term : to_bytes) return false;
  }
  return scales.least >= kLeastFactor && scales.greatest <= largest_scale &&
         shifts.greatest <= largest_term;
}

}  // namespace

bool are_centered(const Array& weights, const Quantization& quantization) {
  const Array& zero_points = quantization.zero_point;
  const auto* first = static_cast<const std::int32_t*>(zero_points.data);
  const int center = flipped(0, DType::i8, weights.dtype);
  int differences = 0;
  for (Index i = 0, count = zero_points.size(); i < count; ++i) {
    differences |= first[i * zero_points.strides[0]] ^ center;
  }
  return differences == 0;
}

Int8Call::Int8Call(const ConvArrays& arrays, const Epilogue& epilogue,
                   const Quantizations& quantizations, Index longest_sum)
    : channels_(arrays.result.shape[1]),
      pitch_(round_up(channels_, tuning::kChannelUnit) + kSlack),
      source_zero_point_(only_zero_point(quantizations.first)),
      weight_zero_points_(are_centered(arrays.second, quantizations.second) ? 0 : pitch_),
      room_(2 * pitch_) {
  if (weight_zero_points_.data() != nullptr) {
    const Array& entries = quantizations.second.zero_point;
    const Index count = lesser(entries.size(), channels_);
    for (Index c = 0; c < count; ++c) {
      weight_zero_points_[c] =
          static_cast<const std::int32_t*>(entries.data)[c * entries.strides[0]];
    }
    repeat(weight_zero_points_.data(), count, channels_);
  }
  const Array& result = arrays.result;
  if (result.dtype == DType::i32) return;

  // A clamp works in steps as well as in real units, so under one the result's scale joins the
  // rest.
  const double to_steps =
      item_size(result.dtype) == 1 ? 1.0 / only_entry<float>(quantizations.result.scale) : 1;
  const double unit = traits_of(epilogue.activation).is_clamp ? to_steps : 1;
  const double factor = unit * only_entry<float>(quantizations.first.scale);
  const Array& weight_scales = quantizations.second.scale;
  rescaling_ = without_factors(result.dtype, epilogue, quantizations, to_steps, unit);
  if (result.dtype != DType::f64 && is_moderate(to_steps) && is_moderate(factor)) {
    const auto [scales, shifts] = list_factors<float>(weight_scales, factor, epilogue.bias, unit);
    if (suits_float32(rescaling_, scales, shifts, result, epilogue.residual, longest_sum)) return;
  }
  list_factors<double>(weight_scales, factor, epilogue.bias, unit);
}

void Int8Call::describe_operands(Layer& layer) const {
  layer.source.zero_point = source_zero_point_;
  layer.filter.zero_points = weight_zero_points_.data();
}

template <class T>
Int8Call::Extents Int8Call::list_factors(const Array& scales, double factor, const Array& bias,
                                         double unit) {
  const auto list = [&](const Array& entries, double multiplier, T* values) {
    const Index count = entries.data != nullptr ? lesser(entries.size(), channels_) : 0;
    values[0] = 0;
    kernels<RowKernels<T>>().load(entries.data, entries.dtype, entries.strides[0], count, values);
    const Extent<T> extent =
        kernels<RescaleKernels<T>>().multiply(values, count, static_cast<T>(multiplier));
    repeat(values, greater(count, 1), channels_);
    return Extent<double>{extent.least, extent.greatest};
  };
  T* const room = reinterpret_cast<T*>(room_.data());
  rescaling_.real = kArithmeticType<T>;
  rescaling_.scale = room;
  rescaling_.shift = room + pitch_;
  return {list(scales, factor, room), list(bias, unit, room + pitch_)};
}

void rescale_totals(const Array& sums, const Array& residual, const Array& target,
                    const Rescaling& rescaling, bool accumulate) {
  // Walking this gives the channel of each value.
  const Array channels{.strides = {0, 1}};
  enum { kTarget, kSum, kResidual, kChannel, kArrays };
  const RowWalk<kArrays> walk({&target, &sums, &residual, &channels});
  const auto& strides = walk.strides();
  for_each_piece(walk, target.size(), [&](const auto& offsets, Index count) {
    alignas(kCacheLine) double row[kPiece + kSlack];
    kernels<RowKernels<double>>().load(sums.at(offsets[kSum]), DType::f64, strides[kSum], count,
                                       row);
    std::fill_n(row + count, kSlack, 0.0);
    const Index start = 0;
    kernels<RescaleKernels<double>>().rescale(
        {.sums = row,
         .sum_lines = &start,
         .target = target.at(offsets[kTarget]),
         .dtype = target.dtype,
         .target_lines = &start,
         .line_count = 1,
         .length = count,
         .target_step = strides[kTarget],
         .channel = offsets[kChannel],
         .runs_along_channels = strides[kChannel] != 0,
         .residual = residual.data != nullptr ? residual.at(offsets[kResidual]) : nullptr,
         .residual_dtype = residual.dtype,
         .residual_step = strides[kResidual],
         .accumulate = accumulate},
        rescaling);
  });
}

}  // namespace convops::cpu
