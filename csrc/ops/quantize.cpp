#include "ops/quantize.h"

#include "elementwise/pieces.h"
#include "kernels/quantize.h"

namespace convops::cpu {

void log_quantize(DType arithmetic, const Array& x, const Array& out, int min_exponent,
                  int max_exponent) {
  const RowWalk<2> walk({&out, &x});
  const auto& strides = walk.strides();
  with_arithmetic(arithmetic, [&]<class T>(T) {
    const auto& quantize = kernels<QuantizeKernels<T>>();
    for_each_piece(walk, out.size(), [&](const auto& offsets, Index count) {
      alignas(kCacheLine) T buffer[kPiece];
      const T* values = read_row(x, offsets[1], strides[1], count, buffer);
      write_row(out, offsets[0], strides[0], count, false, buffer, [&](T* result) {
        quantize.log_quantize(values, count, result, min_exponent, max_exponent);
      });
    });
  });
}

void mask_saturated(DType arithmetic, const Array& gy, const Array& x, const Array& out,
                    int max_exponent, bool accumulate) {
  const RowWalk<3> walk({&out, &gy, &x});
  const auto& strides = walk.strides();
  with_arithmetic(arithmetic, [&]<class T>(T) {
    const auto& quantize = kernels<QuantizeKernels<T>>();
    for_each_piece(walk, out.size(), [&](const auto& offsets, Index count) {
      alignas(kCacheLine) T gy_buffer[kPiece], x_buffer[kPiece];
      const T* gradient = read_row(gy, offsets[1], strides[1], count, gy_buffer);
      const T* values = read_row(x, offsets[2], strides[2], count, x_buffer);
      write_row(out, offsets[0], strides[0], count, accumulate, gy_buffer, [&](T* result) {
        quantize.mask_saturated(gradient, values, count, result, max_exponent);
      });
    });
  });
}

}  // namespace convops::cpu
