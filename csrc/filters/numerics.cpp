#include "filters/numerics.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "filters/tuning.h"

namespace convops::cpu::filters {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Float holds every whole number below the first. Below the second, a sum of whole numbers can be
// divided exactly, and below the third any sum errs by much less than 1.
constexpr double kExactFloatSum = 0x1p24, kExactFloatMean = 0x1p21, kCloseFloatSum = 0x1p17;
constexpr Index kExactShortMean = 1 << 15;
// Weights within this factor of 1 neither overflow nor underflow in float.
constexpr double kModerate = 0x1p60;
// Weights that were meant to sum to 1 miss it by at most these shares, in float64 and in float32.
constexpr double kDoubleSlip = 0x1p-50, kFloatSlip = 0x1p-21;

struct Interval {
  double least, most;

  double magnitude() const { return std::max(-least, most); }
};

Interval range_of(DType dtype) {
  if (is_floating(dtype)) return {-kInfinity, kInfinity};
  const double count = std::ldexp(1.0, 8 * static_cast<int>(item_size(dtype)));
  return dtype >= DType::u8 ? Interval{0, count - 1} : Interval{-count / 2, count / 2 - 1};
}

bool is_whole(double value) { return value == std::trunc(value); }

bool fits_float(DType dtype) { return dtype == DType::f32 || item_size(dtype) <= 2; }

bool is_filled(const Pass& pass) {
  return std::ranges::any_of(pass.spans,
                             [](const Span& s) { return s.mode == PaddingMode::zeros; });
}

PassNumerics measure(const Pass& pass, DType target) {
  if (is_mean(pass)) {
    return {.taps = pass.spans[0].taps, .positive = 1, .total = 1, .has_whole_weights = false};
  }
  PassNumerics measured;
  double lost = 0;  // by the additions to the total
  for (Index tap = 0; tap < pass.weights.shape[0]; ++tap) {
    const double weight = weight_of(pass, tap);
    if (weight == 0 && pass.skips_zeros) {
      measured.has_holes = true;
      continue;
    }
    ++measured.taps;
    (weight < 0 ? measured.negative : measured.positive) += weight;
    measured.has_whole_weights &= is_whole(weight);
    const double sum = measured.total + weight, added = sum - measured.total;
    lost += (measured.total - (sum - added)) + (weight - added);
    measured.total = sum;
  }
  measured.total += lost;
  // The wider slip moves an 8-bit or 16-bit result by much less than 1.
  const double slip = item_size(target) <= 2 ? kFloatSlip : kDoubleSlip;
  if (!measured.has_whole_weights) {
    if (std::abs(measured.total) <= kDoubleSlip * measured.gain()) measured.total = 0;
    if (std::abs(measured.total - 1) <= slip) measured.total = 1;
  }
  return measured;
}

// Sums that wrap at 16 bits serve any result that does, but a mean needs the whole of its sum.
bool shorts_will_do(std::span<const Pass> passes, const Numerics& numerics, double fill,
                    DType source, DType target) {
  const auto is_short = [](DType dtype) { return item_size(dtype) <= 2; };
  if (!is_short(source) || !is_short(target) || !is_whole(fill)) return false;
  if (std::ranges::any_of(passes, is_mean)) {
    const auto fits = [&](const Pass& pass) {
      return is_mean(pass) && UINT8_MAX * pass.spans[0].taps < kExactShortMean;
    };
    return source == DType::u8 && target != DType::i8 && fill >= 0 && fill <= UINT8_MAX &&
           std::ranges::all_of(passes, fits);
  }
  return std::abs(fill) < kExactFloatSum && std::ranges::all_of(
                                                numerics.passes,
                                                [](const PassNumerics& pass) {
                                                  return pass.has_whole_weights &&
                                                         pass.gain() < kExactFloatSum &&
                                                         pass.taps <= tuning::kMostShortTaps;
                                                });
}

bool float_will_do(std::span<const Pass> passes, const Numerics& numerics, double fill,
                   DType source, DType target) {
  if (!fits_float(source) || !fits_float(target)) return false;
  const auto suits_float = [](double size) {
    return size == 0 || (size > 1 / kModerate && size < kModerate);
  };
  if (std::isfinite(fill) && !suits_float(std::abs(fill))) return false;
  double largest = range_of(source).magnitude();
  for (std::size_t p = 0; p < passes.size(); ++p) {
    const PassNumerics& pass = numerics.passes[p];
    const bool mean = is_mean(passes[p]);
    if (!suits_float(pass.gain()) || (!mean && pass.taps > tuning::kMostFloatTaps)) return false;
    // Where terms cancel, rounding the fill would cost as many digits as rounding the data.
    if (pass.negative < 0 && std::isfinite(fill) && static_cast<float>(fill) != fill) return false;
    if (is_floating(target)) continue;
    if (!is_whole(fill)) return false;
    largest = std::max(largest, std::abs(fill)) * pass.gain();
    const double limit = mean                     ? kExactFloatMean / pass.taps
                         : pass.has_whole_weights ? kExactFloatSum
                                                  : kCloseFloatSum;
    if (!(largest < limit)) return false;
    largest = std::max(largest, range_of(target).magnitude());  // if it has wrapped
  }
  return true;
}

// Follows the range of the values through the passes, to round only where that changes them.
void choose_roundings(std::span<const Pass> passes, Numerics& numerics, double fill, DType source,
                      DType target) {
  const Interval stored = range_of(target);
  Interval values = range_of(source);
  bool are_whole = !is_floating(source);
  // Whole weights give the same result whether values wrap after each pass or after the last.
  const bool wraps_once = numerics.arithmetic == DType::f32 &&
                          std::ranges::all_of(numerics.passes, &PassNumerics::has_whole_weights);
  for (std::size_t p = 0; p < passes.size(); ++p) {
    PassNumerics& pass = numerics.passes[p];
    if (is_filled(passes[p])) {
      values = {std::min(values.least, fill), std::max(values.most, fill)};
      are_whole &= is_whole(fill);
    }
    if (is_floating(target)) {
      // Float's sums of whole numbers may be too large to be exact, and then differences do better.
      are_whole &= pass.has_whole_weights && values.magnitude() * pass.gain() < kExactFloatSum;
      pass.is_exact = are_whole;
    } else {
      pass.is_exact = are_whole && (pass.has_whole_weights || is_mean(passes[p]));
    }
    values = {pass.positive * values.least + pass.negative * values.most,
              pass.positive * values.most + pass.negative * values.least};
    if (is_floating(target) || wraps_once || p + 1 == passes.size()) continue;
    // The kernel that truncates takes no value beyond an int64.
    if (values.least > stored.least - 1 && values.most < std::min(stored.most + 1, 0x1p63)) {
      pass.rounding = are_whole && pass.has_whole_weights ? Rounding::none : Rounding::truncate;
    } else {
      pass.rounding = Rounding::wrap;
      values = stored;
    }
    are_whole = true;
  }
}

}  // namespace

bool Numerics::has_long_pass() const { return std::ranges::any_of(passes, &PassNumerics::is_long); }

Numerics choose_numerics(std::span<const Pass> passes, double fill, const Samples& x, DType target,
                         Merge merge) {
  const DType source = x.dtype;
  Numerics numerics;
  numerics.passes.reserve(passes.size());
  for (const Pass& pass : passes) numerics.passes.push_back(measure(pass, target));
  if (std::ranges::none_of(passes, is_filled)) fill = 0;
  // No kernel transposes 16-bit values, so they are for data whose rows are dense.
  const bool has_dense_rows = x.strides.empty() || std::abs(x.strides.back()) <= 1;
  if (has_dense_rows && !merge.takes_root &&
      shorts_will_do(passes, numerics, fill, source, target)) {
    numerics.arithmetic = DType::u16;
    for (PassNumerics& pass : numerics.passes) pass.is_exact = true;
    return numerics;
  }
  if (float_will_do(passes, numerics, fill, source, target)) {
    numerics.arithmetic = DType::f32;
  } else {
    for (std::size_t p = 0; p < passes.size(); ++p) {
      PassNumerics& pass = numerics.passes[p];
      pass.is_long = !is_mean(passes[p]) && pass.taps > tuning::kMostDoubleTaps;
    }
  }
  choose_roundings(passes, numerics, fill, source, target);
  return numerics;
}

}  // namespace convops::cpu::filters
