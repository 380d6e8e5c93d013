// What other extensions pass in: the C++ side of pyconvops/cython_api.pxd.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

#include "core/problem.h"

namespace convops::client {

enum Status : int { kOk, kBadArgument, kBadShape, kOutOfMemory, kFailed };

struct RawArray {
  void* data;
  int dtype, ndim;
  std::ptrdiff_t shape[8], strides[8];
};

// A field may be added at the end if zero is its default.
struct RawProblem {
  std::size_t size;
  std::ptrdiff_t groups, stride[6], dilation[6], pad_before[6], pad_after[6];
  int padding_mode, activation;
  double slope;
  int direct, accumulate;
};

// The checks below throw this.
struct Refusal : std::invalid_argument {
  Refusal(Status status, const std::string& message) : invalid_argument(message), status(status) {}
  Status status;
};

struct Problem {
  ConvProblem conv;
  Epilogue epilogue;
};

Problem checked_problem(const RawProblem* raw);
Array checked_array(const char* name, const RawArray& raw);
// Also refuses an array whose elements may share memory.
Array checked_result(const char* name, const RawArray& raw);

struct Named {
  const char* name;
  const Array& array;
};

void check_rank(Named operand, int least, int most);
void check_same_shape(Named operand, const Array& expected);
void check_conv_shapes(const ConvProblem& problem, Named x, Named w, Named y);

}  // namespace convops::client
