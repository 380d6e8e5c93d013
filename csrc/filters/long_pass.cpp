#include "filters/long_pass.h"

#include <algorithm>
#include <cmath>

#include "conv/conv.h"
#include "core/isa.h"
#include "kernels/taps.h"

namespace convops::cpu::filters {
namespace {

// What docs/api.md allows conv in float64, as a share of sum|w| * max|x|.
constexpr double kConvError = 1e-12;

// The weights, with an axis for each of the tiling's.
Array weights_array(const Pass& pass, const Tiling& tiling) {
  Array w{.data = pass.weights.data, .dtype = DType::f64, .rank = tiling.line() + 3};
  std::fill_n(w.shape, w.rank, 1);
  Index stride = pass.weights.strides[0];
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

  // A transform may leave a whole result a little short, which truncating would make a whole 1.
  constexpr double kLargestNudge = 0.25;
  const double slip = std::abs(numerics.positive + numerics.negative - numerics.total);
  const double error = (kConvError * numerics.gain() + slip) * peak;
  const bool truncates = !is_floating(result_type);
  const bool is_direct = truncates && !(error < kLargestNudge);
  // It may also leave a zero a little negative.
  Epilogue epilogue;
  if (values.least == 0 && numerics.negative == 0) epilogue.activation.kind = Activation::relu;

  const Array x = window_array(tile, source);
  for (const Span& span : pass.spans) tile.sides[tiling.axis_of(span)].extent -= span.taps - 1;
  conv_forward({.arithmetic = DType::f64, .direct = is_direct}, x, weights_array(pass, tiling),
               window_array(tile, target), epilogue);
  if (!truncates) return true;
  const double nudge = is_direct && numerics.is_exact ? 0 : std::min(error, kLargestNudge);
  tile.for_each_line([&](Index line) {
    for (double& value : std::span(target + line, tile.line_length())) {
      value += std::copysign(nudge, value);
    }
  });
  return true;
}

}  // namespace convops::cpu::filters
