#include "kernels/quantize.h"

#include <cassert>

#include "kernels/map.h"
#include "simd/export.h"
#include "simd/math.h"

namespace convops::CONVOPS_ISA {
namespace {

// 2^exponent in every lane, or the zero or infinity that it rounds to.
template <class T>
CONVOPS_INLINE Vec<T> saturated_power(int exponent) {
  const Index biased = lesser(Index{exponent} + kExponentBias<T>, 2 * kExponentBias<T> + 1);
  const Mask<T> one = Mask<T>{} + 1;
  if (biased <= -kMantissaBits<T>) return Vec<T>{};
  if (biased <= 0) return from_bits<T>(one << static_cast<int>(biased + kMantissaBits<T> - 1));
  return from_bits<T>((one * static_cast<int>(biased)) << kMantissaBits<T>);
}

// For zero, infinity and positive normal numbers. A significand above the square root of two
// carries into the exponent.
template <class T>
CONVOPS_INLINE Vec<T> round_normal(Vec<T> magnitude) {
  using Bits = Vec<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;
  constexpr auto threshold = sizeof(T) == 4 ? 0x3504F4 : 0x6A09E667F3BCD;
  constexpr auto unit = 1L << kMantissaBits<T>;
  const Bits carried = reinterpret_cast<Bits>(magnitude) + (unit - threshold);
  return reinterpret_cast<Vec<T>>(carried & ~(Bits{} + (unit - 1)));
}

// A subnormal's bits are a whole number. Rounding that as a float does no arithmetic on
// subnormals, which some CPUs take a hundred cycles for.
template <class T>
CONVOPS_INLINE Vec<T> round_subnormal(Vec<T> magnitude) {
  const Vec<T> unit = saturated_power<T>(kMantissaBits<T>);
  const Vec<T> whole = from_bits<T>(to_bits<T>(magnitude) | to_bits<T>(unit)) - unit;
  return from_bits<T>(to_bits<T>(round_normal<T>(whole) + unit) - to_bits<T>(unit));
}

template <class T>
void log_quantize(const T* src, Index count, T* dst, int min_exponent, int max_exponent) {
  assert(min_exponent <= max_exponent);
  using V = Vec<T>;
  const V least = saturated_power<T>(min_exponent), cap = saturated_power<T>(max_exponent);
  const V least_normal = saturated_power<T>(1 - kExponentBias<T>);
  map(src, src, count, dst, [&](V x, V) __attribute__((always_inline)) {
    const V magnitude = abs<T>(x);
    V power = magnitude < least_normal ? round_subnormal<T>(magnitude) : round_normal<T>(magnitude);
    power = power < least ? V{} : power;
    power = cap < power ? cap : power;
    // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
    return x == x ? flip_sign<T>(power, sign_bits<T>(x)) : x;
  });
}

template <class T>
void mask_saturated(const T* gradient, const T* x, Index count, T* dst, int max_exponent) {
  using V = Vec<T>;
  // Infinity lies beyond every cap, even one that T cannot hold.
  const bool overflows = max_exponent > kExponentBias<T>;
  const V cap = from_bits<T>(to_bits<T>(saturated_power<T>(max_exponent)) - int{overflows});
  map(gradient, x, count, dst, [&](V g, V value) { return abs<T>(value) > cap ? V{} : g; });
}

}  // namespace

template <class T>
static constexpr QuantizeKernels<T> make_table(Tag<QuantizeKernels<T>>) {
  return {log_quantize<T>, mask_saturated<T>};
}

template const QuantizeKernels<float>& table();
template const QuantizeKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
