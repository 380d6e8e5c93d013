// Cuts a pass into regions of its result, each with counts that fit in 32 bits and copies that fit
// in the scratch. Most calls are one region.
#pragma once

#include <algorithm>
#include <array>

#include "core/problem.h"
#include "cuda/frame/tuning.h"

namespace convops::cuda {

// Some samples of an array, with all their channels, and a range along each spatial axis.
struct Region {
  Index first[kMaxRank] = {}, count[kMaxRank] = {};

  Array of(Array array) const {
    for (int axis = 0; array.data && axis < array.rank; ++axis) {
      array = array.slice(axis, first[axis], count[axis]);
    }
    return array;
  }

  Epilogue of(Epilogue epilogue) const {
    epilogue.residual = of(epilogue.residual);
    return epilogue;
  }

  Array samples_of(const Array& array) const { return array.slice(0, first[0], count[0]); }
};

using SpatialLengths = std::array<Index, kMaxSpatial>;
constexpr SpatialLengths kSinglePositions{1, 1, 1, 1, 1, 1};

// The axis along which to halve a region: the batch, or else the longest spatial axis that is
// longer than its `shortest`. It is -1 if there is none.
inline int axis_to_halve(const Region& region, int rank, const SpatialLengths& shortest) {
  if (region.count[0] > 1) return 0;
  int longest = -1;
  for (int axis = 2; axis < rank; ++axis) {
    if (region.count[axis] <= shortest[axis - 2]) continue;
    if (longest < 0 || region.count[axis] > region.count[longest]) longest = axis;
  }
  return longest;
}

// Halves `array` until `fits` holds for each region or it can be cut no more. Then it calls
// `body` with each.
template <class Fits, class Body>
void for_each_region(const Array& array, const SpatialLengths& shortest, const Fits& fits,
                     const Body& body) {
  const auto visit = [&](const auto& self, Region region) -> void {
    const int axis = axis_to_halve(region, array.rank, shortest);
    if (axis < 0 || fits(region)) return body(region);
    const Index count = region.count[axis];
    region.count[axis] = count / 2;
    self(self, region);
    region.first[axis] += count / 2;
    region.count[axis] = count - count / 2;
    self(self, region);
  };
  Region whole;
  std::copy_n(array.shape, array.rank, whole.count);
  visit(visit, whole);
}

// The size, as a double: that of a padded shape may overflow an Index.
inline double count_elements(const Array& array) {
  double count = 1;
  for (int axis = 0; axis < array.rank; ++axis) count *= static_cast<double>(array.shape[axis]);
  return count;
}

inline bool fits_one_launch(const Array& array) {
  return count_elements(array) <= static_cast<double>(tuning().max_elements);
}

inline bool fits_scratch(const Array& shape, DType dtype) {
  return count_elements(shape) * static_cast<double>(item_size(dtype)) <=
         static_cast<double>(tuning().scratch_bytes);
}

inline Index sample_bytes(const Array& data) {
  return data.size() / data.shape[0] * item_size(data.dtype);
}

}  // namespace convops::cuda
