// The tests in this folder hold for every device. A program includes that device's ops, defines
// RUN(function, arguments...) to call one, and then includes the tests.
#pragma once

#include "core/integers.h"
#include "support/harness.h"
#include "support/tensor.h"

namespace convops::test {

// The type and layout of an operand: mostly the fast ones.
struct Storage {
  DType dtype;
  Layout layout;

  explicit Storage(Random& random)
      : dtype(kFloatTypes[random.between(0, random.one_in(2) ? 0 : 3)]),
        layout(kLayouts[random.between(0, random.one_in(2) ? 1 : std::ssize(kLayouts) - 1)]) {}
  Storage(DType dtype, Layout layout) : dtype(dtype), layout(layout) {}

  // Mostly the same, as the operands of one call are.
  Storage or_another(Random& random) const { return random.one_in(4) ? Storage(random) : *this; }
};

// An array, and the values that it was given, as it holds them.
struct Operand : Tensor {
  Operand(Random& random, const Shape& shape, Storage storage, const Values& values)
      : Tensor(shape, storage.dtype, storage.layout, random.pick({Guard::after, Guard::before})),
        given(assign(values).values()),
        context(text("an operand of ", given.size(), " ", name(storage.dtype), " ",
                     name(storage.layout))) {}
  Operand(Random& random, const Shape& shape, Storage storage)
      : Operand(random, shape, storage, random.whole_numbers(size_of(shape))) {}

  DType dtype() const { return array().dtype; }

  // Fails unless the array now holds `result`, added to what it was given if `accumulate`.
  void check(Values result, bool accumulate = false, double tolerance = 0) const {
    for (Index i = 0; accumulate && i < std::ssize(result); ++i) result[i] += given[i];
    const Shape shape(array().shape, array().shape + array().rank);
    if (tolerance == 0) return check_close(values(), rounded(result, dtype()), 0, 0, shape);
    check_close(values(), result, tolerance, epsilon(dtype()), shape);
  }

  Values given;
  Context context;
};

inline DType any_arithmetic(Random& random) { return random.one_in(3) ? DType::f64 : DType::f32; }

}  // namespace convops::test
