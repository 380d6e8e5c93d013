#include "conv/underflow.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/threads.h"
#include "core/walk.h"
#include "kernels/magnitudes.h"
#include "kernels/rows.h"

namespace convops::cpu {
namespace {

// The product of the operands' peaks must be at least this. It leaves room for all the digits of a
// value that a transform has shrunk, before another magnifies it.
template <class T>
constexpr T kLeastProduct = std::numeric_limits<T>::min() * T{0x1p34};

// A search stops at a value this large, which ordinary data has at once. The cap also keeps a huge
// operand from excusing a tiny one, which is transformed alone and would underflow by itself.
constexpr double kAmplePeak = 0x1p-20;

// Finds the peaks of arrays that differ only in where they start.
template <class T>
class PeakSearch {
 public:
  explicit PeakSearch(const Array& array)
      : array_(array), size_(array.size()), walk_({&array_}), stride_(walk_.strides()[0]) {
    Index* place = first_places_.data();
    walk_.for_each(0, lesser(size_, kGlance), 1,
                   [&](const RowWalk<1>::Offsets& at, Index) { *place++ = at[0]; });
  }

  // The largest absolute value, or `ample` if that is less.
  T peak_up_to(T ample, Index offset) const {
    if (is_at_least_at_a_glance(ample, offset)) return ample;
    Magnitude<T> magnitude;
    T values[kPiece];
    const auto measure = [&](const RowWalk<1>::Offsets& at, Index count) {
      rows_.load(array_.at(offset + at[0]), array_.dtype, stride_, count, values);
      magnitudes_.measure(values, count, magnitude);
    };
    for (Index done = 0, count = kGlance; done < size_;
         done += count, count = lesser(done, kPiece)) {
      walk_.for_each(done, lesser(done + count, size_), kPiece, measure);
      if (magnitude.peak >= ample) return ample;
      if (count == kPiece) check_interrupt();
    }
    return magnitude.peak;
  }

  // Whether its products with an operand of this peak are too small. All zeros are exact, not
  // faint.
  bool is_faint(T other_peak, Index offset) const {
    if (other_peak == 0) return false;
    const T least = kLeastProduct<T> / other_peak;
    const T peak = peak_up_to(std::min<T>(least, kAmplePeak), offset);
    return peak > 0 && peak < least;
  }

 private:
  static constexpr Index kGlance = 8, kPiece = 1024;

  // A sample may be small, and its search should then take only a few instructions. One value would
  // often be a zero that a ReLU has left.
  bool is_at_least_at_a_glance(T least, Index offset) const {
    if (array_.dtype != kArithmeticType<T>) return false;
    const T* values = static_cast<const T*>(array_.at(offset));
    T peak = 0;
    for (const Index place : first_places_) peak = std::max(peak, std::abs(values[place]));
    return peak >= least;
  }

  const Array array_;
  const Index size_;
  const RowWalk<1> walk_;
  const Index stride_;
  std::array<Index, kGlance> first_places_ = {};
  const RowKernels<T>& rows_ = kernels<RowKernels<T>>();
  const MagnitudeKernels<T>& magnitudes_ = kernels<MagnitudeKernels<T>>();
};

// The channels of the first group, over a grid of these lengths.
Array first_group(const Tensor& tensor, Index channels, const Point& lengths, int rank) {
  Array array{.data = tensor.data,
              .dtype = tensor.dtype,
              .rank = rank + 1,
              .shape = {channels},
              .strides = {tensor.channel_stride}};
  std::copy_n(lengths.begin(), rank, array.shape + 1);
  std::copy_n(tensor.strides.begin(), rank, array.strides + 1);
  return array;
}

// The source position that the target's first one reads, along an axis of one tap.
Index first_sample(const Layer& layer) {
  return layer.transposed() ? -layer.axes[0].origin : layer.axes[0].origin;
}

bool starts_with_batch(const Layer& layer) {
  const Axis& axis = layer.axes[0];
  return axis.taps == 1 && axis.stride == 1 && first_sample(layer) >= 0 &&
         first_sample(layer) + axis.target <= axis.source;
}

}  // namespace

bool has_faint_gradient(const Layer& layer) {
  const Index sources = layer.source_channels, targets = layer.target_channels;
  return with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    const PeakSearch<T> x(
        first_group(layer.source, sources, layer.lengths(&Axis::source), layer.rank));
    const PeakSearch<T> gy(
        first_group(layer.target, targets, layer.lengths(&Axis::target), layer.rank));
    for (Index g = 0; g < layer.groups; ++g) {
      const T peak = x.peak_up_to(kAmplePeak, g * sources * layer.source.channel_stride);
      if (gy.is_faint(peak, g * targets * layer.target.channel_stride)) return true;
    }
    return false;
  });
}

FaintSamples::FaintSamples(const Layer& layer)
    : groups_(layer.groups), has_batch_(starts_with_batch(layer)) {
  if (layer.is_eight_bit()) return;
  const Tensor& source = layer.source;
  const Index samples = has_batch_ ? layer.axes[0].target : 1;
  const Index first = has_batch_ ? first_sample(layer) : 0;
  Point lengths = layer.lengths(&Axis::source);
  if (has_batch_) lengths[0] = 1;
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    const PeakSearch<T> weights(filter_array(layer.slice_channels(0, 0, layer.target_channels)));
    const PeakSearch<T> data(first_group(source, layer.source_channels, lengths, layer.rank));
    for (Index g = 0; g < groups_; ++g) {
      const T peak = weights.peak_up_to(kAmplePeak, g * layer.filter.group_stride);
      const Index group_offset = g * layer.source_channels * source.channel_stride;
      for (Index n = 0; n < samples; ++n) {
        if (!data.is_faint(peak, group_offset + (first + n) * source.strides[0])) continue;
        faint_.resize(samples * groups_);
        faint_[n * groups_ + g] = true;
      }
    }
  });
}

bool FaintSamples::any(Range groups, Range positions) const {
  if (faint_.empty()) return false;
  const Range samples = has_batch_ ? positions : Range{0, 1};
  for (Index n = samples.begin; n < samples.end(); ++n) {
    for (Index g = groups.begin; g < groups.end(); ++g) {
      if (faint_[n * groups_ + g]) return true;
    }
  }
  return false;
}

}  // namespace convops::cpu
