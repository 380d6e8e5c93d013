#include "filters/steps.h"

#include <algorithm>
#include <cmath>

#include "conv/tiles/grid.h"
#include "filters/tuning.h"

namespace convops::cpu::filters {
namespace {

template <class T>
void finish_taps(Step<T>& step, double total) {
  std::vector<double>& weights = step.exact_weights;
  step.takes_differences = !step.numerics->is_exact && !weights.empty() && std::isfinite(total);
  if (step.takes_differences) {
    const auto largest =
        std::ranges::max_element(weights, {}, [](double w) { return std::abs(w); });
    std::swap(step.offsets[0], step.offsets[largest - weights.begin()]);
    std::swap(weights[0], *largest);
  }
  step.weights.resize(weights.size());
  std::ranges::transform(weights, step.weights.begin(), as_arithmetic<T>);
  step.total = as_arithmetic<T>(total);
}

// The first window that is neither of these.
Index window_besides(Index a, Index b, const Tiling& tiling) {
  Index window = 0;
  while (window == a || window == b) window += tiling.window_size;
  return window;
}

// A sum cannot run along the line, where the vectors lie. There a mean of 4m + r values joins four
// means of m values and r single ones, in a time that grows with the logarithm of its length.
template <class T>
void add_mean_steps(std::vector<Step<T>>& steps, const Step<T>& whole, Index length,
                    const Tiling& tiling, bool divides_last) {
  const Span& span = whole.pass->spans[0];
  const Index pitch = tiling.axes[tiling.axis_of(span)].pitch;
  const Index part = length > tuning::kLongestPlainMean ? length / tuning::kMeanRadix : 0;
  if (part > 0) add_mean_steps(steps, whole, part, tiling, divides_last);
  const Index parts_window = part > 0 ? steps.back().target : whole.source;

  Step<T> step = whole;
  step.is_first = part == 0;
  step.taps_left = span.taps - length;
  step.target = window_besides(whole.source, parts_window, tiling);
  step.offsets.reserve(tuning::kLongestPlainMean);
  step.exact_weights.reserve(tuning::kLongestPlainMean);
  const auto add_tap = [&](Index window, Index position, Index values) {
    step.offsets.push_back(window - whole.source + position * pitch);
    step.exact_weights.push_back(divides_last ? 1.0 : 1.0 * values / length);
  };
  const Index joined = part * tuning::kMeanRadix;
  for (Index i = 0; i < joined; i += part) add_tap(parts_window, i, part);
  for (Index i = joined; i < length; ++i) add_tap(whole.source, i, 1);
  finish_taps(step, divides_last ? count_of(step.offsets) : 1);
  if (divides_last && step.is_last()) step.divisor = length;
  steps.push_back(std::move(step));
}

}  // namespace

template <class T>
void list_taps(Step<T>& step, const Tiling& tiling) {
  const Pass& pass = *step.pass;
  std::vector<Index>& offsets = step.offsets;
  offsets.reserve(pass.weights.shape[0]);
  offsets.push_back(0);
  for (const Span& span : pass.spans) {
    const Index pitch = tiling.axes[tiling.axis_of(span)].pitch;
    add_axis(offsets, span.taps, [pitch](Index at, Index i) { return at + i * pitch; });
  }
  step.exact_weights.reserve(step.numerics->taps);
  for (Index tap = 0; tap < count_of(offsets); ++tap) {
    if (weight_of(pass, tap) == 0 && (pass.skips_zeros || step.numerics->is_exact)) continue;
    offsets[step.exact_weights.size()] = offsets[tap];
    step.exact_weights.push_back(weight_of(pass, tap));
  }
  offsets.resize(step.exact_weights.size());
  finish_taps(step, step.numerics->total);
}

template <class T>
std::vector<Step<T>> make_steps(std::span<const Pass> passes, const Numerics& numerics,
                                const Tiling& tiling, DType target) {
  std::vector<Step<T>> steps;
  steps.reserve(passes.size());
  for (std::size_t p = 0; p < passes.size(); ++p) {
    const Index source = steps.empty() ? 0 : steps.back().target;
    Step<T> step{.pass = &passes[p],
                 .numerics = &numerics.passes[p],
                 .source = source,
                 .target = window_besides(source, source, tiling),
                 .offsets = {},
                 .exact_weights = {},
                 .weights = {}};
    if (is_mean(passes[p])) {
      const Span& span = passes[p].spans[0];
      const bool divides_last = !is_floating(target);  // which is exact for integers
      if (span.taps <= tuning::kLongestPlainMean || tiling.axis_of(span) == tiling.line()) {
        add_mean_steps(steps, step, span.taps, tiling, divides_last);
        continue;
      }
      step.is_running = true;
      // In float64, no wider type would hide the error of a reciprocal.
      step.divisor = divides_last || target == DType::f64 ? span.taps : 1;
    } else if (!step.numerics->is_long) {
      list_taps(step, tiling);
    }
    steps.push_back(std::move(step));
  }
  return steps;
}

template std::vector<Step<std::uint16_t>> make_steps(std::span<const Pass>, const Numerics&,
                                                     const Tiling&, DType);
template std::vector<Step<float>> make_steps(std::span<const Pass>, const Numerics&, const Tiling&,
                                             DType);
template std::vector<Step<double>> make_steps(std::span<const Pass>, const Numerics&, const Tiling&,
                                              DType);
template void list_taps(Step<double>&, const Tiling&);

}  // namespace convops::cpu::filters
