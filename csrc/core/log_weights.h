// Weights that are powers of two, in 4 or 8 bits each. docs/quantization.md has the format.
#pragma once

#include "core/integers.h"

namespace convops {

// Nothing smaller is stored, so every weight is a float.
constexpr int kLeastPackedExponent = -149;

// A code's top bit is the sign and the others are a level. Level 0 is zero, the highest level is
// 2^top_exponent, and each level below it is half of the one above.
struct LogWeights {
  Array codes;        // u8 (M, ceil(K * bits / 8)), in C order; a byte's low half comes first
  Index columns = 0;  // K
  int bits = 4;
  int top_exponent = 0;

  constexpr int top_level() const { return (1 << (bits - 1)) - 1; }
  constexpr int exponent_of(int level) const { return top_exponent - top_level() + level; }
  constexpr int min_exponent() const {
    return static_cast<int>(greater(exponent_of(1), kLeastPackedExponent));
  }

  // `bits_of_double` is zero or a power of two from 2^min_exponent() to 2^top_exponent.
  constexpr unsigned encode(std::uint64_t bits_of_double) const {
    const int biased = static_cast<int>(bits_of_double >> 52 & 0x7FF);
    const auto sign = static_cast<unsigned>(bits_of_double >> 63) << (bits - 1);
    return biased == 0 ? 0 : sign | (biased - 1023 - exponent_of(0));
  }

  // A level that is shifted into a float's exponent field reads as 2^(level - 127), or as zero.
  // The weight is that times 2^field_exponent().
  constexpr int field_exponent() const { return exponent_of(127); }
};

}  // namespace convops
