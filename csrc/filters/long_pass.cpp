#include "filters/long_pass.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "conv/conv.h"
#include "core/isa.h"
#include "kernels/taps.h"

namespace convops::cpu::filters {
namespace {

// As shares of sum|w| * max|x|: what docs/api.md allows conv in float64, and what it loses on whole
// numbers, where only a transform errs (see conv/fft/tolerance.h).
constexpr double kConvError = 1e-12, kTransformError = 2e-14;
// A result that is off by no more can be rounded to the whole number that it should be.
constexpr double kLargestError = 0.25;

// A list of a pass's taps, with an axis for each of the tiling's.
Array weights_array(const Pass& pass, const Array& list, const Tiling& tiling) {
  Array w{.data = list.data, .dtype = DType::f64, .rank = tiling.line() + 3};
  std::fill_n(w.shape, w.rank, 1);
  Index stride = list.strides[0];
  for (auto span = pass.spans.rbegin(); span != pass.spans.rend(); stride *= span++->taps) {
    w.shape[2 + tiling.axis_of(*span)] = span->taps;
    w.strides[2 + tiling.axis_of(*span)] = stride;
  }
  return w;
}

// Its channels are the samples of a batch.
Array window_array(const Tile& tile, double* window) {
  Array array{.data = window, .dtype = DType::f64, .rank = 2};
  array.shape[0] = tile.tiling.channels;
  array.shape[1] = array.strides[0] = 1;
  for (int a = 0; a <= tile.tiling.line(); ++a) {
    array.shape[array.rank] = tile.sides[a].extent;
    array.strides[array.rank++] = tile.tiling.axes[a].pitch;
  }
  return array;
}

template <class Change>
void change_values(const Tile& tile, double* window, const Change& change) {
  tile.for_each_line([&](Index line) {
    for (double& value : std::span(window + line, tile.line_length())) value = change(value);
  });
}

// Large whole weights are taken a digit at a time, from the first. Each digit's sums are then small
// enough to come out of a transform within a fraction.
void convolve_whole_numbers(const Pass& pass, const PassNumerics& numerics, double peak,
                            const Array& x, const Tile& tile, double* target) {
  const auto convolve = [&](const Array& list, bool is_direct, bool adds) {
    Epilogue epilogue;
    epilogue.accumulate = adds;
    conv_forward({.arithmetic = DType::f64, .direct = is_direct}, x,
                 weights_array(pass, list, tile.tiling), window_array(tile, target), epilogue);
    change_values(tile, target, [](double value) { return std::rint(value); });
  };
  const double most_gain = kLargestError / (kTransformError * peak);
  if (numerics.gain() <= most_gain) return convolve(pass.weights, false, false);
  const double base = std::exp2(std::floor(std::log2(most_gain / numerics.taps)));
  if (!(base >= 2) || !std::isfinite(numerics.gain())) return convolve(pass.weights, true, false);

  std::vector<double> digits(pass.weights.shape[0]);
  const Array list{.data = digits.data(), .dtype = DType::f64, .rank = 1, .strides = {1}};
  double largest = 0;
  for (Index tap = 0; tap < count_of(digits); ++tap)
    largest = std::max(largest, std::abs(weight_of(pass, tap)));
  const int bits = std::ilogb(base), first_place = std::ilogb(largest) / bits;
  for (int place = first_place; place >= 0; --place) {
    const double unit = std::ldexp(1.0, place * bits);
    const bool is_first = place == first_place;
    for (Index tap = 0; tap < count_of(digits); ++tap) {
      digits[tap] = std::fmod(std::trunc(weight_of(pass, tap) / unit), base);
    }
    if (!is_first) change_values(tile, target, [base](double value) { return value * base; });
    convolve(list, false, !is_first);
  }
}

}  // namespace

bool run_long_pass(const Pass& pass, const PassNumerics& numerics, Tile& tile, double* source,
                   double* target, DType result_type) {
  const Tiling& tiling = tile.tiling;
  if (tiling.line() >= kMaxSpatial) return false;
  Extremes<double> values;
  const auto find_extremes = kernels<TapKernels<double>>().find_extremes;
  tile.for_each_line([&](Index line) { find_extremes(source + line, tile.line_length(), values); });
  const double peak = std::max(-values.least, values.most);
  if (numerics.has_holes && (values.has_nan || std::isinf(peak))) return false;

  const Array x = window_array(tile, source);
  for (const Span& span : pass.spans) tile.sides[tiling.axis_of(span)].extent -= span.taps - 1;
  if (numerics.is_exact) {
    convolve_whole_numbers(pass, numerics, peak, x, tile, target);
    return true;
  }
  // A transform may leave a zero a little negative.
  Epilogue epilogue;
  if (values.least == 0 && numerics.negative == 0) epilogue.activation.kind = Activation::relu;
  conv_forward({.arithmetic = DType::f64}, x, weights_array(pass, pass.weights, tiling),
               window_array(tile, target), epilogue);
  if (is_floating(result_type)) return true;

  // It may also leave a whole result a little short, which truncating would make a whole 1.
  const double slip = std::abs(numerics.positive + numerics.negative - numerics.total);
  const double share = numerics.has_whole_weights ? kTransformError : kConvError;
  const double nudge = std::min((share * numerics.gain() + slip) * peak, kLargestError);
  change_values(tile, target,
                [nudge](double value) { return value + std::copysign(nudge, value); });
  return true;
}

}  // namespace convops::cpu::filters
