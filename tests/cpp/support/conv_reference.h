// Convolution by its definition, in double. It shares no code with the library.
#pragma once

#include <vector>

#include "conv/conv.h"
#include "support/tensor.h"

namespace convops::test {

struct Axis {
  Index size = 1, taps = 1;
  Index before = 0, after = 0;
  Index stride = 1, dilation = 1;
  Index extra = 0;  // outputs beyond those that the padding implies; may be negative

  Index outputs() const;
};

inline Axis same(Index size, Index taps, Index stride = 1, Index dilation = 1) {
  const Index padding = dilation * (taps - 1);
  return {size, taps, padding / 2, padding - padding / 2, stride, dilation};
}

inline Axis valid(Index size, Index taps, Index stride = 1) { return {size, taps, 0, 0, stride}; }

struct Geometry {
  Index batch = 1;
  Index in = 1, out = 1;  // channels of one group
  Index groups = 1;
  std::vector<Axis> axes;
  PaddingMode mode = PaddingMode::zeros;

  Shape x_shape() const;
  Shape w_shape() const;
  Shape y_shape() const;
  bool reads_zero_padding() const;
};

// Computes one of x, w and y from the other two. It is their gradient in a backward pass.
Values reference_conv(const Geometry& geometry, Pass pass, const Values& x, const Values& w,
                      const Values& y);

}  // namespace convops::test
