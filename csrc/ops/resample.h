// Resizing and its gradient: along each spatial axis, every output is a weighted sum of a few
// inputs.
#pragma once

#include <memory>
#include <vector>

#include "core/array.h"

namespace convops::cpu {

// Output o is the sum of weights[i] * input[sources[i]], for i from starts[o] up to starts[o + 1].
// No weight is zero.
struct AxisMap {
  std::vector<Index> starts, sources;
  std::vector<double> weights;
};

// It is immutable, and its copies share their tables.
class Resampling {
 public:
  // There is a map for each spatial axis.
  explicit Resampling(std::vector<AxisMap> axes)
      : axes_(std::make_shared<const std::vector<AxisMap>>(std::move(axes))) {}

  const std::vector<AxisMap>& axes() const { return *axes_; }

 private:
  std::shared_ptr<const std::vector<AxisMap>> axes_;
};

// x (N, C, *n) and y (N, C, *m) have any float types, are not empty, and do not overlap. It is
// fast where both are in C order or both channels-last.
void resample(DType arithmetic, const Resampling& resampling, const Array& x, const Array& y);

}  // namespace convops::cpu
