#include "elementwise/elementwise.h"

#include <utility>

#include "elementwise/pieces.h"

namespace convops::cpu {
namespace {

// An array of shape (C,), with the strides that spread it over (N, C, ...).
Array along_channels(Array values) {
  values.strides[1] = std::exchange(values.strides[0], 0);
  return values;
}

template <class T>
void run_epilogue(const Array& x, const Array& out, const Epilogue& epilogue) {
  const auto& rows = kernels<RowKernels<T>>();
  const Array bias = along_channels(epilogue.bias), scale = along_channels(epilogue.scale);
  enum { kOut, kSum, kBias, kResidual, kScale, kArrays };
  const std::array arrays{&out, &x, &bias, &epilogue.residual, &scale};
  const RowWalk<kArrays> walk(arrays);
  const auto& strides = walk.strides();
  for_each_piece(walk, out.size(), [&](const auto& offsets, Index count) {
    alignas(kCacheLine) T values[kPiece], other[kPiece];
    const auto load = [&](int i, T* row) {
      rows.load(arrays[i]->at(offsets[i]), arrays[i]->dtype, strides[i], count, row);
    };
    load(kSum, values);
    if (scale.data != nullptr) {
      load(kScale, other);
      rows.rescale(values, count, other, nullptr, 1);
    }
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

// Sums short stretches in T, and those sums in double. The pixels are cut into parts by their
// number alone, and the parts are added in order.
template <class T>
void sum_channels(const Array& gy, const Array& gb, bool accumulate) {
  constexpr Index kStretch = 64, kMaxParts = 64, kMaxTotals = 1 << 18;
  const auto& rows = kernels<RowKernels<T>>();
  const Array plane = gy.slice(1, 0, 1);
  const RowWalk<1> walk({&plane});
  const Index channels = gy.shape[1], pixels = plane.size(), pixel_stride = walk.strides()[0];
  // Where pixels follow each other, several make one row.
  const bool dense = gy.strides[1] == 1 && pixel_stride == channels;
  const Index fold = dense && channels <= kPiece / 4 ? lesser(pixels, kPiece / 2 / channels) : 1;
  const bool across =
      (channels >= 4 || fold > 1) && (pixels == 1 || std::abs(gy.strides[1]) < pixel_stride);
  const Index block = across ? lesser(channels, kPiece) : ceil_div(kTaskSize, greater(pixels, 1));
  const Index parts = std::clamp<Index>(
      lesser(pixels * lesser(block, channels) / kTaskSize, kMaxTotals / channels), 1, kMaxParts);
  const Index part_size = ceil_div(pixels, parts);

  const Scratch<double> totals(parts * channels);
  std::fill_n(totals.data(), parts * channels, 0.0);
  parallel_for(ceil_div(channels, block) * parts, static_cast<double>(gy.size()), [&](Index task) {
    const Index first = task / parts * block, width = lesser(block, channels - first);
    const Index begin = task % parts * part_size, end = lesser(pixels, begin + part_size);
    double* total = &totals[task % parts * channels + first];
    alignas(kCacheLine) T buffer[kPiece], sums[kPiece];
    const auto read = [&](Index offset, Index stride, Index count) {
      return read_row(gy, first * gy.strides[1] + offset, stride, count, buffer);
    };
    const auto add_pixels = [&](const auto& offsets, Index count) {
      for (Index i = 0; i < count; i += fold) {
        const Index length = lesser(fold, count - i) * width;
        const T* row = read(offsets[0] + i * pixel_stride, gy.strides[1], length);
        rows.store(row, length, sums, kArithmeticType<T>, 1, i > 0);
      }
      for (Index i = 0; i < lesser(fold, count); ++i)
        rows.store(sums + i * width, width, total, DType::f64, 1, true);
    };
    const auto add_rows = [&](const auto& offsets, Index count) {
      for (Index c = 0; c < width; ++c) {
        total[c] += rows.sum(read(offsets[0] + c * gy.strides[1], pixel_stride, count), count);
      }
    };
    for (Index from = begin; from < end; from += kTaskSize) {
      check_interrupt();
      const Index to = lesser(end, from + kTaskSize);
      across ? walk.for_each(from, to, kStretch * greater(fold, 1), add_pixels)
             : walk.for_each(from, to, kPiece, add_rows);
    }
  });

  const Scratch<T> rounded(channels);
  for (Index c = 0; c < channels; ++c) {
    for (Index part = 1; part < parts; ++part) totals[c] += totals[part * channels + c];
    rounded[c] = static_cast<T>(totals[c]);
  }
  rows.store(rounded.data(), channels, gb.data, gb.dtype, gb.strides[0], accumulate);
}

}  // namespace

void apply_epilogue(DType arithmetic, const Array& x, const Array& out, const Epilogue& epilogue) {
  with_arithmetic(arithmetic, [&]<class T>(T) { run_epilogue<T>(x, out, epilogue); });
}

void activation_backward(DType arithmetic, Activation activation, const Array& gy, const Array& y,
                         const Array& out) {
  with_arithmetic(arithmetic, [&]<class T>(T) { run_derivative<T>(activation, gy, y, out); });
}

void bias_backward(DType arithmetic, const Array& gy, const Array& gb, bool accumulate) {
  if (gb.size() == 0) return;
  with_arithmetic(arithmetic, [&]<class T>(T) { sum_channels<T>(gy, gb, accumulate); });
}

}  // namespace convops::cpu
