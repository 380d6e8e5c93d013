#include "elementwise/elementwise.h"

#include <utility>

#include "elementwise/pieces.h"
#include "elementwise/reorder.h"

namespace convops::cpu {
namespace {

// An array of shape (C,), with the strides that spread it over (N, C, ...).
Array along_channels(Array values) {
  values.strides[1] = std::exchange(values.strides[0], 0);
  return values;
}

bool only_stores(const Epilogue& epilogue) {
  return epilogue.bias.data == nullptr && epilogue.residual.data == nullptr &&
         epilogue.activation.kind == Activation::none;
}

template <class T>
void run_epilogue(const Array& x, const Array& out, const Epilogue& epilogue) {
  const auto& rows = kernels<RowKernels<T>>();
  const Array bias = along_channels(epilogue.bias);
  enum { kOut, kSum, kBias, kResidual, kArrays };
  const std::array arrays{&out, &x, &bias, &epilogue.residual};
  const RowWalk<kArrays> walk(arrays);
  const auto& strides = walk.strides();
  for_each_piece(walk, out.size(), [&](const auto& offsets, Index count) {
    alignas(kCacheLine) T values[kPiece], other[kPiece];
    const auto load = [&](int i, T* row) {
      rows.load(arrays[i]->at(offsets[i]), arrays[i]->dtype, strides[i], count, row);
    };
    load(kSum, values);
    for (const int addend : {kBias, kResidual}) {
      if (arrays[addend]->data == nullptr) continue;
      load(addend, other);
      rows.store(other, count, values, kArithmeticType<T>, 1, true);
    }
    rows.activate(values, count, epilogue.activation);
    rows.store(values, count, out.at(offsets[kOut]), out.dtype, strides[kOut], epilogue.accumulate);
  });
}

template <class T>
void run_derivative(Activation activation, const Array& gy, const Array& y, const Array& out) {
  const auto& rows = kernels<RowKernels<T>>();
  const RowWalk<3> walk({&out, &gy, &y});
  const auto& strides = walk.strides();
  for_each_piece(walk, out.size(), [&](const auto& offsets, Index count) {
    alignas(kCacheLine) T gradient[kPiece], output[kPiece];
    rows.load(gy.at(offsets[1]), gy.dtype, strides[1], count, gradient);
    rows.scale_by_derivative(gradient, read_row(y, offsets[2], strides[2], count, output), count,
                             activation);
    rows.store(gradient, count, out.at(offsets[0]), out.dtype, strides[0], false);
  });
}

}  // namespace

void apply_epilogue(DType arithmetic, const Array& x, const Array& out, const Epilogue& epilogue) {
  if (only_stores(epilogue) && copy_by_transposing(arithmetic, x, out, epilogue.accumulate)) return;
  with_arithmetic(arithmetic, [&]<class T>(T) { run_epilogue<T>(x, out, epilogue); });
}

void activation_backward(DType arithmetic, Activation activation, const Array& gy, const Array& y,
                         const Array& out) {
  with_arithmetic(arithmetic, [&]<class T>(T) { run_derivative<T>(activation, gy, y, out); });
}

}  // namespace convops::cpu
