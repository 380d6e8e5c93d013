#include "kernels/affine.h"

#include "kernels/bytes.h"
#include "simd/export.h"

namespace convops::CONVOPS_ISA {
namespace {

// The scales or zero points of the values from number `i` on, of which there are `count`.
template <class T, class Stored>
CONVOPS_INLINE Vec<T> load_entries(const Stored* entries, Index step, Index i, Index count) {
  if (step == 0) return broadcast(static_cast<T>(*entries));
  using V = Vector<Stored, kLanes<T> * sizeof(Stored)>;
  const V v = step == 1 && count - i >= kLanes<T>
                  ? load_as<V>(entries + i)
                  : load_by_lane<V>(entries + lesser(i, count - 1) * step, count - i, step);
  return __builtin_convertvector(v, Vec<T>);
}

template <class T>
void quantize(const T* reals, const ByteRow& given) {
  constexpr int n = kLanes<T>;
  const ByteRow row = given;  // a copy, which no store can alias
  const ByteRounder rounder(byte_rounding(row.dtype, 0));
  for (Index block = 0; block < row.count; block += 4 * n) {
    Vec<T> steps[4] = {};
    CONVOPS_UNROLL
    for (int j = 0; j < 4; ++j) {
      const Index i = block + j * n;
      if (i >= row.count) continue;
      const Vec<T> x = row.count - i >= n ? load(reals + i) : load_first(reals + i, row.count - i);
      steps[j] = whole_steps<T>(x / load_entries<T>(row.scales, row.scale_step, i, row.count)) +
                 load_entries<T>(row.zero_points, row.zero_point_step, i, row.count);
    }
    store_bytes(row.values + block * row.stride, rounder(steps), lesser(row.count - block, 4 * n),
                row.stride);
  }
}

template <class T>
void dequantize(const ByteRow& given, T* reals) {
  constexpr int n = kLanes<T>;
  const ByteRow row = given;  // a copy, which no store can alias
  const auto real_of = [&](const std::uint8_t* bytes, Index i) __attribute__((always_inline)) {
    return (load_less_zero<T>(bytes, row.dtype, 0) -
            load_entries<T>(row.zero_points, row.zero_point_step, i, row.count)) *
           load_entries<T>(row.scales, row.scale_step, i, row.count);
  };
  Index i = 0;
  for (; row.stride == 1 && i + n <= row.count; i += n)
    store(reals + i, real_of(row.values + i, i));
  for (; i < row.count; i += n) {
    const Index lanes = lesser(n, row.count - i);
    std::uint8_t bytes[n] = {};
    for (Index k = 0; k < lanes; ++k) bytes[k] = row.values[(i + k) * row.stride];
    store_first(reals + i, real_of(bytes, i), lanes);
  }
}

}  // namespace

template <class T>
static constexpr AffineKernels<T> make_table(Tag<AffineKernels<T>>) {
  return {quantize<T>, dequantize<T>};
}

template const AffineKernels<float>& table();
template const AffineKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
