// The spectra of the filters of one round: some target channels of some groups.
#pragma once

#include <memory>
#include <vector>

#include "conv/fft/blocking.h"
#include "conv/fft/transform.h"
#include "conv/tiles/sweep.h"
#include "conv/weights/shared.h"

namespace convops::cpu {

// The exponent of a power of two near `value`. Both the power and its reciprocal are normal.
template <class T>
int exponent_of(T value);

// The weights that join two channels of a group.
template <class T>
const T* filter_of(const Layer& layer, Index group, Index target, Index source) {
  const Filter& filter = layer.filter;
  return static_cast<const T*>(filter.at(
      group * filter.group_stride + target * filter.target_stride + source * filter.source_stride));
}

// A column is one phase of one target channel, and has a filter for each source channel. Each
// column is brought to a peak near 1, so that its transform neither overflows nor underflows.
template <class T>
class FilterSpectra {
 public:
  // The form in which plans share the spectra of constant weights. It is null unless the layer has
  // those, and one round takes them all.
  static std::shared_ptr<PackedWeights<T>> shared_form(const Layer& layer,
                                                       const FftBlocking& blocking);

  // With `shared`, the spectra are kept there.
  FilterSpectra(const Layer& layer, const Sweep& sweep, const Fft<T>& fft, Range groups,
                Range targets, PackedWeights<T>* shared, double cycles);

  // The columns from a target channel on, by their source channels.
  Spectra<T> columns_from(Index group, Index target) const {
    return row_.matrix(data_, column(group, target) * sources_, sources_, 1);
  }
  // For the same columns, the powers of two by which they were divided.
  const T* scales_from(Index group, Index target) const { return scales() + column(group, target); }

  // The largest ratio of a column's 2-norm to its 1-norm. NaN if a weight is not finite.
  T sharpness(Index group) const { return group_sharpness_[group - groups.begin]; }

  const Range groups, targets;

 private:
  Index column(Index group, Index target) const {
    return ((group - groups.begin) * targets.count + target - targets.begin) * phases_;
  }
  // A scale and a sharpness for each column follow the spectra, so that a shared form has all
  // three.
  static Index room(const TileRow<T>& row, Index columns) { return row.room() + 2 * columns; }
  T* scales() const { return data_ + row_.room(); }
  T* sharpnesses() const { return scales() + columns_; }

  void fill(T* data, double cycles);
  void measure_column(Index column) const;
  void transform_filter(Index column, Index source) const;
  template <class Body>
  void for_each_line(Index column, Index source, const Body& body) const;

  const Layer& layer_;
  const Sweep& sweep_;
  const Fft<T>& fft_;
  const Index phases_, sources_, columns_;
  const TileRow<T> row_;
  const Scratch<T> scratch_;
  T* data_ = nullptr;
  std::vector<T> group_sharpness_;
};

}  // namespace convops::cpu
