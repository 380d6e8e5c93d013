// Whatever the compiler makes of 16-byte vectors. simd/vec.h says what a path provides.
#pragma once

#include "simd/vector.h"

namespace convops::CONVOPS_ISA {

constexpr int kVectorBytes = 16;
constexpr int kRegisters = 16;

using Floats = Vector<float, 16>;
using Doubles = Vector<double, 16>;
using Halves = Vector<std::uint16_t, 8>;
using Words = Vector<std::uint32_t, 16>;
using Shorts = Vector<std::int16_t, 16>;
using Bytes = Vector<std::int8_t, 16>;

CONVOPS_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
CONVOPS_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return a * b + c; }

CONVOPS_INLINE Floats sqrt(Floats v) {
  for (int i = 0; i < 4; ++i) v[i] = __builtin_sqrtf(v[i]);
  return v;
}

CONVOPS_INLINE Doubles sqrt(Doubles v) {
  return Doubles{__builtin_sqrt(v[0]), __builtin_sqrt(v[1])};
}

template <class T>
CONVOPS_INLINE Vector<T, 16> load_first(const T* p, Index count) {
  return load_by_lane<Vector<T, 16>>(p, count);
}

template <class T>
CONVOPS_INLINE void store_first(T* p, Vector<T, 16> v, Index count) {
  store_by_lane(p, v, count);
}

CONVOPS_INLINE Floats load_quads(const void* p, Index /*byte_stride*/) {
  return load_as<Floats>(p);
}

CONVOPS_INLINE Floats widen_half(Halves half) {
  using Bits = Vector<std::uint32_t, 16>;
  const Bits bits = __builtin_convertvector(half, Bits);
  const Bits magnitude = (bits & 0x7FFF) << 13;
  // One multiplication moves the exponent's bias, and normalises subnormals.
  const Bits finite = reinterpret_cast<Bits>(reinterpret_cast<Floats>(magnitude) * 0x1p112F);
  const Bits widened = magnitude >= (0x7C00U << 13) ? magnitude | 0x7F800000 : finite;
  return reinterpret_cast<Floats>(widened | (bits & 0x8000) << 16);
}

CONVOPS_INLINE Halves narrow_half(Floats v) {
  using Bits = Vector<std::uint32_t, 16>;
  const Bits bits = reinterpret_cast<Bits>(v), magnitude = bits & 0x7FFFFFFF;
  // Beside 0.5, a float's last place is that of a subnormal half: the addition does the rounding.
  const Bits subnormal =
      reinterpret_cast<Bits>(reinterpret_cast<Floats>(magnitude) + 0.5F) - 0x3F000000;
  const Bits normal = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  Bits half = magnitude < (113U << 23) ? subnormal : normal;
  half = magnitude >= (143U << 23) ? Bits{} + 0x7C00 : half;
  half = magnitude > 0x7F800000U ? Bits{} + 0x7E00 : half;
  return __builtin_convertvector(half | (bits >> 16 & 0x8000), Halves);
}

constexpr DType kQuadData = DType::u8;
constexpr double kSlotsPerPair = 4;

CONVOPS_INLINE Words add_pairs(Words sums, Words a, Words b) {
  const auto high = [](Words v) {
    return reinterpret_cast<Words>(reinterpret_cast<Vector<std::int32_t, 16>>(v) >> 16);
  };
  return sums + high(a) * high(b) + high(a << 16) * high(b << 16);
}

CONVOPS_INLINE Bytes round_to_bytes(const Floats (&v)[4], Shorts offset) {
  // Beside this number, a float's last place is 1: the addition does the rounding.
  constexpr float kWhole = 0x1.8p23F;
  Bytes bytes{};
  for (int i = 0; i < 4; ++i) {
    Floats whole = (v[i] + kWhole - kWhole) + static_cast<float>(offset[0]);
    whole = whole > -128 ? whole : Floats{} - 128;  // also for a NaN in a spare lane
    whole = whole > 127 ? Floats{} + 127 : whole;
    for (int lane = 0; lane < 4; ++lane)
      bytes[4 * i + lane] = static_cast<std::int8_t>(whole[lane]);
  }
  return bytes;
}

}  // namespace convops::CONVOPS_ISA
