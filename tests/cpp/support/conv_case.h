// Checks one convolution in all three passes, under every algorithm that applies.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/conv_reference.h"

namespace convops::test {

struct Storage {
  DType dtype = DType::f32;
  Layout layout = Layout::c_order;
};

enum class Data {
  whole,               // small whole numbers: a direct algorithm must be exact
  normal,              // the documented error bounds apply
  non_finite,          // whole numbers, with a few NaNs and infinities in the data
  non_finite_weights,  // the same in the weights, or in gy for the weight gradient
};

struct ConvCase {
  Geometry geometry;
  DType arithmetic = DType::f32;
  Storage x, w, y;  // each also of its gradient
  Data data = Data::whole;
  bool log_quantize = false;

  // Each pass takes the parts of the epilogue that it can.
  std::optional<Storage> bias, residual;
  Activation activation;
  bool accumulate = false;

  bool constant_weights = false;  // also run twice through a plan with SharedWeights
  std::vector<int> threads{2};    // each count must give the same bits
  std::string only_algorithm;     // only those whose names start so, of which one must apply
};

// All in one arithmetic type, with the data in `layout` and the weights in C order.
ConvCase plain_case(const Geometry& geometry, DType dtype, Layout layout);

ConvProblem problem_of(const ConvCase& conv_case, bool direct);

// The values follow from the case, so that a filter leaves them as they were. The pass and the
// algorithm are part of the description that --only filters.
void check_conv(const ConvCase& conv_case);

}  // namespace convops::test
