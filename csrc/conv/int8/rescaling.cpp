#include "conv/int8/rescaling.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "conv/tiles/reader.h"
#include "elementwise/pieces.h"
#include "kernels/word.h"

namespace convops::cpu {
namespace {

constexpr double kLargestProduct = 255 * 255;
// A result of eight bits may be off only within 1e-3 steps of a tie. The few roundings in float32
// stay well below that while no term has more steps than this.
constexpr double kLargestTerm = 2048;
// Between these, float32 neither overflows on the way nor loses digits.
constexpr double kLeastFactor = 0x1p-80, kLargestFactor = 0x1p80;

template <class T>
T only_entry(const Array& entries) {
  return *static_cast<const T*>(entries.data);
}

// Sets values[c] to `convert(entry for channel c)`, and the spare ones to zero.
template <class Entry, class T, class Convert>
void list_by_channel(const Array& entries, Index channels, T* values, const Convert& convert) {
  const Entry* first = static_cast<const Entry*>(entries.data);
  const Index count = entries.size(), stride = entries.strides[0];
  for (Index c = 0; c < lesser(count, channels); ++c) values[c] = convert(first[c * stride]);
  if (count == 1) std::fill_n(values, channels, values[0]);
  for (Index c = count; count > 1 && c < channels; ++c) values[c] = values[c - count];
  std::fill_n(values + channels, kSlack, T{0});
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
      source_zero_point_(only_entry<std::int32_t>(quantizations.first.zero_point)),
      weight_zero_points_(are_centered(arrays.second, quantizations.second) ? 0 : pitch_),
      doubles_(2 * pitch_),
      floats_(2 * pitch_) {
  if (weight_zero_points_.data() != nullptr) {
    list_by_channel<std::int32_t>(quantizations.second.zero_point, channels_,
                                  weight_zero_points_.data(), std::identity{});
  }
  if (arrays.result.dtype == DType::i32) return;
  fold_scales(arrays.result.dtype, epilogue, quantizations);
  if (!is_safe_in_float32(arrays.result, epilogue.residual, longest_sum)) return;
  for (const Index start : {Index{0}, pitch_}) {
    kernels<RowKernels<double>>().store(&doubles_[start], channels_ + kSlack, &floats_[start],
                                        DType::f32, 1, false);
  }
  rescaling_.real = DType::f32;
  rescaling_.scale = &floats_[0];
  rescaling_.shift = &floats_[pitch_];
}

void Int8Call::describe_operands(Layer& layer) const {
  layer.source.zero_point = source_zero_point_;
  layer.filter.zero_points = weight_zero_points_.data();
}

// A clamp works in steps as well as in real units, so under one the result's scale joins the
// others.
void Int8Call::fold_scales(DType dtype, const Epilogue& epilogue,
                           const Quantizations& quantizations) {
  const auto& [source, weights, result, residual] = quantizations;
  const ActivationTraits& activation = traits_of(epilogue.activation);
  const double to_steps = result.scale.data != nullptr ? 1.0 / only_entry<float>(result.scale) : 1;
  const double unit = activation.is_clamp ? to_steps : 1;

  double *const scale = &doubles_[0], *const shift = &doubles_[pitch_];
  const double factor = unit * only_entry<float>(source.scale);
  list_by_channel<float>(weights.scale, channels_, scale, [=](float w) { return factor * w; });
  std::fill_n(shift, channels_ + kSlack, 0.0);
  if (const Array& bias = epilogue.bias; bias.data != nullptr) {
    kernels<RowKernels<double>>().load(bias.data, bias.dtype, bias.strides[0], channels_, shift);
    for (Index c = 0; c < channels_; ++c) shift[c] *= unit;
  }

  rescaling_ = {.real = DType::f64, .scale = scale, .shift = shift, .residual_scale = unit};
  if (residual.scale.data != nullptr) {
    rescaling_.residual_scale *= only_entry<float>(residual.scale);
    rescaling_.residual_zero_point = only_entry<std::int32_t>(residual.zero_point);
  }
  if (activation.is_clamp) {
    rescaling_.low = activation.low * unit;
    rescaling_.high = activation.high * unit;
  } else {
    rescaling_.curve = epilogue.activation;
    rescaling_.gain = to_steps;
  }
  if (result.scale.data == nullptr) return;
  // Rounding keeps the order of values, so it does not matter whether it or the clamp comes first.
  const auto whole = [](double steps) {
    return static_cast<int>(std::nearbyint(std::fmin(std::fmax(steps, -255), 255)));
  };
  rescaling_.rounding =
      byte_rounding(dtype, static_cast<std::int16_t>(only_entry<std::int32_t>(result.zero_point)),
                    whole(rescaling_.low), whole(rescaling_.high));
}

// It is not where a large bias cancels a large sum, or a scale is extreme.
bool Int8Call::is_safe_in_float32(const Array& result, const Array& residual,
                                  Index longest_sum) const {
  const double gain = rescaling_.gain;
  if (result.dtype == DType::f64 || gain < kLeastFactor || gain > kLargestFactor) return false;
  const bool to_bytes = item_size(result.dtype) == 1;
  const double largest_sum = kLargestProduct * greater(longest_sum, 1);
  const double largest_scale = to_bytes ? 0x1p30 / (largest_sum * gain) : kLargestFactor;
  const double largest_term = to_bytes ? kLargestTerm / gain : kLargestFactor;
  if (residual.data != nullptr) {
    const bool is_bounded = item_size(residual.dtype) == 1;
    if (is_bounded ? 255 * rescaling_.residual_scale > largest_term : to_bytes) return false;
  }
  bool is_safe = true;
  for (Index c = 0; c < channels_; ++c) {
    const double scale = doubles_[c], shift = doubles_[pitch_ + c];
    is_safe &=
        (scale >= kLeastFactor) & (scale <= largest_scale) & (std::abs(shift) <= largest_term);
  }
  return is_safe;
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
