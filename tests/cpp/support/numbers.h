// The stored number formats by their definitions, and comparisons of results.
#pragma once

#include <cstdint>
#include <vector>

#include "core/problem.h"

namespace convops::test {

using Values = std::vector<double>;

constexpr DType kFloatTypes[] = {DType::f32, DType::f64, DType::f16, DType::bf16};

const char* name(DType dtype);

double read_number(const void* p, DType dtype);
void write_number(void* p, DType dtype, double value);  // rounds to nearest, ties to even

double rounded(double value, DType dtype);
Values rounded(Values values, DType dtype);

// The distance from 1 to the next number of a float type.
double epsilon(DType dtype);

double activated(double x, Activation activation);
double derivative(double y,
                  Activation activation);  // from its output, or if it needs that its input

// NaN and infinities must match exactly. A finite value may be off by `absolute`, and by
// `relative` times its own size.
bool close(double actual, double expected, double absolute = 0, double relative = 0);

// Fails unless all values are close, and names the first that is not by its place in `shape`.
void check_close(const Values& actual, const Values& expected, double absolute = 0,
                 double relative = 0, const std::vector<Index>& shape = {});

}  // namespace convops::test
