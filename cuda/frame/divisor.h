#pragma once

#include <bit>
#include <cstdint>

#include "core/array.h"

namespace convops::cuda {

// Divides numbers below 2^31 with a multiplication and a shift. A GPU has no divider.
struct Divisor {
  std::uint32_t value = 1, multiplier = 1, shift = 0;

  Divisor() = default;
  // `divisor` is from 1 to 2^31.
  explicit Divisor(Index divisor)
      : value(static_cast<std::uint32_t>(divisor)), shift(std::bit_width(value - 1)) {
    const std::uint64_t excess = (std::uint64_t{1} << shift) - value;
    multiplier = static_cast<std::uint32_t>((excess << 32) / value + 1);
  }

  constexpr int quotient(int n) const {
    const auto u = static_cast<std::uint32_t>(n);
    const auto high = static_cast<std::uint32_t>(std::uint64_t{u} * multiplier >> 32);
    return static_cast<int>((high + u) >> shift);
  }

  // Takes the lowest digit off `n`, and returns it.
  constexpr int take(int& n) const {
    const int rest = quotient(n), digit = n - rest * static_cast<int>(value);
    n = rest;
    return digit;
  }
};

}  // namespace convops::cuda
