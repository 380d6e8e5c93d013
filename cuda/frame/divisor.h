#pragma once

#include <bit>
#include <cassert>
#include <cstdint>

#include "core/array.h"

namespace convops::cuda {

// Divides numbers below 2^31 with a multiplication and a shift. A GPU has no divider.
struct Divisor {
  std::uint32_t value = 1, multiplier = 1, shift = 0;

  Divisor() = default;
  explicit Divisor(Index divisor)
      : value(static_cast<std::uint32_t>(divisor)), shift(std::bit_width(value - 1)) {
    assert(divisor >= 1 && divisor <= Index{1} << 31);
    const std::uint64_t excess = (std::uint64_t{1} << shift) - value;
    multiplier = static_cast<std::uint32_t>((excess << 32) / value + 1);
  }

  constexpr int quotient(int n) const {
    const auto u = static_cast<std::uint32_t>(n);
    const auto high = static_cast<std::uint32_t>(std::uint64_t{u} * multiplier >> 32);
    return static_cast<int>((high + u) >> shift);
  }

  // Returns the remainder, and leaves the quotient in `n`. Kernels read a flat index as a number of
  // mixed radix, and take its digits off in this way, the fastest first.
  constexpr int take(int& n) const {
    const int rest = quotient(n), digit = n - rest * static_cast<int>(value);
    n = rest;
    return digit;
  }
};

}  // namespace convops::cuda
