#include "cuda/ops/quantize.h"

#include <cassert>
#include <limits>

#include "cuda/frame/power_of_two.h"
#include "cuda/frame/walk.h"

namespace convops::cuda {
namespace {

template <class T>
struct Quantize {
  T least, cap;

  template <int W>
  CONVOPS_DEVICE void operator()(const Run<W> (&runs)[2]) const {
    const auto& [out, x] = runs;
    Vector<T, W> values = x.template load<T>();
#pragma unroll
    for (int i = 0; i < W; ++i) {
      const T power = nearest_power_of_two(values[i], cap);
      values[i] = std::abs(power) < least ? std::copysign(T(0), power) : power;
    }
    out.store(values);
  }
};

template <class T>
struct MaskSaturated {
  T cap;
  bool accumulate;

  template <int W>
  CONVOPS_DEVICE void operator()(const Run<W> (&runs)[3]) const {
    const auto& [out, gy, x] = runs;
    Vector<T, W> gradient = gy.template load<T>();
    const Vector<T, W> values = x.template load<T>();
#pragma unroll
    for (int i = 0; i < W; ++i) gradient[i] = std::abs(values[i]) > cap ? T(0) : gradient[i];
    out.store(gradient, accumulate);
  }
};

// 2^exponent, or the zero or infinity that it rounds to. No rounding mode of the host changes it.
template <class T>
T saturated_power(int exponent) {
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  const int above_least = exponent - (Limits::min_exponent - Limits::digits);
  if (above_least < 0) return 0;
  if (above_least < Limits::digits) return std::bit_cast<T>(Bits{1} << above_least);
  return exponent < Limits::max_exponent ? std::ldexp(T(1), exponent) : Limits::infinity();
}

}  // namespace

void log_quantize(Stream& stream, DType arithmetic, const Array& x, const Array& out,
                  int min_exponent, int max_exponent) {
  assert(min_exponent <= max_exponent);
  with_arithmetic(arithmetic, [&]<class T>(T) {
    const Quantize<T> quantize{saturated_power<T>(min_exponent), saturated_power<T>(max_exponent)};
    for_each_run<2>(stream, {out, x}, quantize);
  });
}

void mask_saturated(Stream& stream, DType arithmetic, const Array& gy, const Array& x,
                    const Array& out, int max_exponent, bool accumulate) {
  with_arithmetic(arithmetic, [&]<class T>(T) {
    // Infinity lies beyond every cap, even one that T cannot hold.
    const T cap = std::min(saturated_power<T>(max_exponent), std::numeric_limits<T>::max());
    for_each_run<3>(stream, {out, gy, x}, MaskSaturated<T>{cap, accumulate});
  });
}

}  // namespace convops::cuda
