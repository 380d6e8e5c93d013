// How the passes of a filter are summed, so that a narrower type is used only where it loses
// nothing that sums in double would keep.
#pragma once

#include <span>
#include <type_traits>
#include <vector>

#include "filters/filter.h"

namespace convops::cpu::filters {

// What a pass's results go through before the next pass reads them.
enum class Rounding { none, truncate, wrap };

struct PassNumerics {
  Index taps = 0;                     // that are part of the window
  double positive = 0, negative = 0;  // the sums of the weights of either sign
  double total = 0;                   // of them all, and exactly 0 or 1 if only rounding differs
  bool has_whole_weights = true, has_holes = false;
  bool is_exact = false;  // the values are whole numbers too, so plain sums have no error
  bool is_long = false;   // it goes to conv
  Rounding rounding = Rounding::none;

  double gain() const { return positive - negative; }
};

struct Numerics {
  DType arithmetic = DType::f64;  // or f32, or u16
  std::vector<PassNumerics> passes;

  bool has_long_pass() const;
};

Numerics choose_numerics(std::span<const Pass> passes, double fill, const Samples& x, DType target,
                         Merge merge);

inline double weight_of(const Pass& pass, Index tap) {
  return static_cast<const double*>(pass.weights.data)[tap * pass.weights.strides[0]];
}

// A weight or the fill, as a kernel takes it. Integers wrap.
template <class T>
T as_arithmetic(double value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<Index>(value));
  } else {
    return static_cast<T>(value);
  }
}

inline bool is_mean(const Pass& pass) { return pass.weights.data == nullptr; }

}  // namespace convops::cpu::filters
