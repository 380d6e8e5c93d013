// The elements in which an eight-bit layer multiplies. Each is a word of 32 bits with the values of
// several source channels, so a tile of them has the shape and the size of one of floats.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/array.h"

namespace convops {

// Two int16, from which the zero point has been subtracted.
enum class Pair : std::uint32_t {};
// Four bytes, for a CPU with dot products. Weights are signed and have the zero point 0. Data is of
// the path's kQuadData, and keeps its zero point.
enum class Quad : std::uint32_t {};

// Sums of their products wrap, and are read as int32 in the end.
using WordSum = std::uint32_t;

template <class T>
concept IsWord = std::is_same_v<T, Pair> || std::is_same_v<T, Quad>;

// The channels that one element holds.
template <class T>
constexpr int kChannelsIn = std::is_same_v<T, Pair>   ? 2
                            : std::is_same_v<T, Quad> ? 4
                                                      : 1;

// The exclusive or that turns a byte of one type into the other, and adds or subtracts 128.
static constexpr std::uint8_t flip_between(DType a, DType b) { return a == b ? 0 : 0x80; }

// The value of a zero point once its array has been flipped into the type `to`.
static constexpr int flipped(int zero_point, DType from, DType to) {
  return zero_point + (from == to ? 0 : to == DType::u8 ? 128 : -128);
}

}  // namespace convops
