#include "elementwise/affine.h"

#include "elementwise/pieces.h"
#include "kernels/affine.h"

namespace convops::cpu {
namespace {

// With the strides that spread its entries along an axis of other arrays.
Array along(int axis, const Array& entries) {
  Array spread{.data = entries.data, .dtype = entries.dtype};
  if (entries.size() > 1) spread.strides[axis] = entries.strides[0];
  return spread;
}

// Calls `body(row of the values, offset in x, stride in x)` in parallel.
template <class Body>
void for_each_row(const Array& x, const Array& values, const Quantization& quantization, int axis,
                  const Body& body) {
  const Array scale = along(axis, quantization.scale), zero = along(axis, quantization.zero_point);
  enum { kReal, kValue, kScale, kZero, kArrays };
  const RowWalk<kArrays> walk({&x, &values, &scale, &zero});
  const auto& strides = walk.strides();
  for_each_piece(walk, x.size(), [&](const auto& offsets, Index count) {
    const ByteRow row{.values = static_cast<std::uint8_t*>(values.at(offsets[kValue])),
                      .dtype = values.dtype,
                      .stride = strides[kValue],
                      .count = count,
                      .scales = static_cast<const float*>(scale.at(offsets[kScale])),
                      .zero_points = static_cast<const std::int32_t*>(zero.at(offsets[kZero])),
                      .scale_step = strides[kScale],
                      .zero_point_step = strides[kZero]};
    body(row, offsets[kReal], strides[kReal]);
  });
}

}  // namespace

void quantize(DType arithmetic, const Array& x, const Quantization& quantization, int axis,
              const Array& values) {
  with_arithmetic(arithmetic, [&]<class T>(T) {
    for_each_row(
        x, values, quantization, axis, [&](const ByteRow& row, Index offset, Index stride) {
          alignas(kCacheLine) T buffer[kPiece];
          kernels<AffineKernels<T>>().quantize(read_row(x, offset, stride, row.count, buffer), row);
        });
  });
}

void dequantize(DType arithmetic, const Array& values, const Quantization& quantization, int axis,
                const Array& x) {
  with_arithmetic(arithmetic, [&]<class T>(T) {
    for_each_row(x, values, quantization, axis,
                 [&](const ByteRow& row, Index offset, Index stride) {
                   alignas(kCacheLine) T buffer[kPiece];
                   write_row(x, offset, stride, row.count, false, buffer,
                             [&](T* reals) { kernels<AffineKernels<T>>().dequantize(row, reals); });
                 });
  });
}

}  // namespace convops::cpu
