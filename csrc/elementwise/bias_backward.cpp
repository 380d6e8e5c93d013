// The gradient of a bias: the sum of each channel over all its pixels.
//
// Short stretches are summed in T, and those sums in double. The pixels are cut into parts by their
// number alone, and the parts are added in order, so the bits do not depend on the threads.
#include <algorithm>
#include <cstdlib>

#include "elementwise/elementwise.h"
#include "elementwise/pieces.h"

namespace convops::cpu {
namespace {

constexpr Index kStretch = 64;  // rows that are added in T
constexpr Index kMostParts = 64, kMostTotals = 1 << 18;
constexpr Index kFewestAcross = 4;  // channels that are worth a vector

template <class T>
class ChannelSums {
 public:
  explicit ChannelSums(const Array& gy)
      : gy_(gy),
        plane_(gy.slice(1, 0, 1)),
        walk_({&plane_}),
        channels_(gy.shape[1]),
        pixels_(plane_.size()),
        pixel_stride_(walk_.strides()[0]),
        row_pixels_(choose_row_pixels()),
        across_channels_((channels_ >= kFewestAcross || row_pixels_ > 1) &&
                         (pixels_ == 1 || std::abs(gy.strides[1]) < pixel_stride_)),
        block_(across_channels_ ? lesser(channels_, kPiece)
                                : ceil_div(kTaskSize, greater(pixels_, 1))),
        parts_(choose_parts()),
        totals_(parts_ * channels_) {}

  void write(const Array& gb, bool accumulate) const {
    std::fill_n(totals_.data(), parts_ * channels_, 0.0);
    parallel_for(ceil_div(channels_, block_) * parts_, static_cast<double>(gy_.size()),
                 [&](Index task) { sum_part(task % parts_, task / parts_ * block_); });
    const Scratch<T> rounded(channels_);
    for (Index c = 0; c < channels_; ++c) {
      for (Index part = 1; part < parts_; ++part) totals_[c] += totals_[part * channels_ + c];
      rounded[c] = static_cast<T>(totals_[c]);
    }
    rows_.store(rounded.data(), channels_, gb.data, gb.dtype, gb.strides[0], accumulate);
  }

 private:
  // Where pixels of few channels follow each other, enough to fill half a piece make one row.
  Index choose_row_pixels() const {
    const bool dense = gy_.strides[1] == 1 && pixel_stride_ == channels_;
    const Index fit = kPiece / 2 / channels_;
    return dense && fit > 1 ? std::clamp<Index>(pixels_, 1, fit) : 1;
  }

  Index choose_parts() const {
    const Index tasks = pixels_ * lesser(block_, channels_) / kTaskSize;
    return std::clamp<Index>(lesser(tasks, kMostTotals / channels_), 1, kMostParts);
  }

  // For the block of channels that starts at `first`.
  void sum_part(Index part, Index first) const {
    const Index width = lesser(block_, channels_ - first), size = ceil_div(pixels_, parts_);
    const Index start = first * gy_.strides[1], end = lesser(pixels_, (part + 1) * size);
    double* totals = &totals_[part * channels_ + first];
    for (Index from = part * size; from < end; from += kTaskSize) {
      check_interrupt();
      walk_.for_each(from, lesser(end, from + kTaskSize),
                     across_channels_ ? kStretch * row_pixels_ : kPiece,
                     [&](const auto& offsets, Index count) {
                       across_channels_ ? add_pixels(start + offsets[0], count, width, totals)
                                        : add_planes(start + offsets[0], count, width, totals);
                     });
    }
  }

  // These add `count` pixels of `width` channels, with vectors along the channels or the pixels.
  void add_pixels(Index offset, Index count, Index width, double* totals) const {
    alignas(kCacheLine) T buffer[kPiece], sums[kPiece];
    for (Index i = 0; i < count; i += row_pixels_) {
      const Index length = lesser(row_pixels_, count - i) * width;
      const T* row = read_row(gy_, offset + i * pixel_stride_, gy_.strides[1], length, buffer);
      rows_.store(row, length, sums, kArithmeticType<T>, 1, /*accumulate=*/i > 0);
    }
    for (Index i = 0; i < lesser(row_pixels_, count); ++i) {
      rows_.store(sums + i * width, width, totals, DType::f64, 1, /*accumulate=*/true);
    }
  }
  void add_planes(Index offset, Index count, Index width, double* totals) const {
    alignas(kCacheLine) T buffer[kPiece];
    for (Index c = 0; c < width; ++c) {
      const T* row = read_row(gy_, offset + c * gy_.strides[1], pixel_stride_, count, buffer);
      totals[c] += rows_.sum(row, count);
    }
  }

  const RowKernels<T>& rows_ = kernels<RowKernels<T>>();
  const Array& gy_;
  const Array plane_;
  const RowWalk<1> walk_;
  const Index channels_, pixels_, pixel_stride_, row_pixels_;
  const bool across_channels_;
  const Index block_, parts_;     // the channels of a task, and the parts of the pixels
  const Scratch<double> totals_;  // by part and channel
};

}  // namespace

void bias_backward(DType arithmetic, const Array& gy, const Array& gb, bool accumulate) {
  if (gb.size() == 0) return;
  with_arithmetic(arithmetic, [&]<class T>(T) { ChannelSums<T>(gy).write(gb, accumulate); });
}

}  // namespace convops::cpu
