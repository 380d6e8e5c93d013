#pragma once

#include "core/integers.h"
#include "core/problem.h"

namespace convops {

constexpr Index kZeroPadding = -1;

// The element that stands at `position` of a padded axis of `length` elements, or kZeroPadding.
static constexpr Index padded_source(Index position, Index length, PaddingMode mode, Index before,
                                     Index after) {
  if (position >= 0 && position < length) return position;
  if (position < -before || position >= length + after || length == 0) return kZeroPadding;
  switch (mode) {
    case PaddingMode::reflect: {
      const Index period = greater(2 * length - 2, 1), phase = floor_mod(position, period);
      return phase < length ? phase : period - phase;
    }
    case PaddingMode::symmetric: {
      const Index phase = floor_mod(position, 2 * length);
      return phase < length ? phase : 2 * length - 1 - phase;
    }
    case PaddingMode::replicate:
      return position < 0 ? 0 : length - 1;
    case PaddingMode::circular:
      return floor_mod(position, length);
    default:
      return kZeroPadding;
  }
}

}  // namespace convops
