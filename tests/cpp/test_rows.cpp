#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/isa.h"
#include "kernels/rows.h"
#include "support/harness.h"
#include "support/tensor.h"

namespace convops::test {
namespace {

std::vector<Activation> every_activation() {
  std::vector<Activation> all;
  for (const ActivationTraits& row : kActivations) all.push_back({row.kind, 0.25});
  return all;
}

// A gate is an exponential, whose argument's rounding grows with it as the result dies away.
double tolerance_of(Activation activation, DType arithmetic) {
  return (traits_of(activation).needs_input ? 2000 : 4) * epsilon(arithmetic);
}

// Calls `body(kernels, arithmetic type)` for float and for double.
template <class Body>
void for_each_arithmetic(const Body& body) {
  for (const DType arithmetic : {DType::f32, DType::f64}) {
    const Context context(text("arithmetic=", name(arithmetic)));
    with_arithmetic(arithmetic, [&]<class T>(T) { body(kernels<RowKernels<T>>(), arithmetic); });
  }
}

template <class Body>
void for_each_length(const Body& body) {
  for (Index count = 0; count <= 70; count += count < 34 ? 1 : 3) {
    for (const Guard guard : {Guard::after, Guard::before}) {
      const Context context(text("count=", count, " ", name(guard)));
      body(count, guard);
    }
  }
}

Values every_value(DType dtype) {
  Values values(1 << 16);
  for (std::uint16_t bits = 0; double& value : values) {
    value = read_number(&bits, dtype);
    ++bits;
  }
  return values;
}

TEST(the_reference_formats_are_right) {
  CHECK_EQ(every_value(DType::f16)[0x3C00], 1.0);
  CHECK_EQ(every_value(DType::f16)[0x0001], 0x1p-24);
  CHECK_EQ(every_value(DType::f16)[0xFBFF], -65504.0);
  CHECK_EQ(every_value(DType::bf16)[0x4049], 3.140625);
  CHECK_EQ(rounded(2049.0, DType::f16), 2048.0);
  CHECK_EQ(rounded(2051.0, DType::f16), 2052.0);
  CHECK(std::isinf(rounded(65520.0, DType::f16)));
}

TEST(load_and_store_rows_of_any_length) {
  Random random("rows");
  for_each_arithmetic([&]<class T>(const RowKernels<T>& rows, DType arithmetic) {
    for (const DType dtype : kFloatTypes) {
      for (const Layout layout : {Layout::c_order, Layout::scattered}) {
        const Context context(text(name(dtype), " ", name(layout)));
        for_each_length([&](Index count, Guard guard) {
          Values values = random.whole_numbers(count);
          Tensor source({count}, dtype, layout, guard);
          const Tensor dense({count}, arithmetic, Layout::c_order, guard);
          const Tensor target({count}, dtype, layout, guard);
          const Index stride = source.array().strides[0];
          rows.load(source.assign(values).data<void>(), dtype, stride, count, dense.data<T>());
          check_close(dense.values(), values);
          rows.store(dense.data<T>(), count, target.data<void>(), dtype, stride, false);
          check_close(target.values(), values);
          rows.store(dense.data<T>(), count, target.data<void>(), dtype, stride, true);
          for (double& value : values) value *= 2;
          check_close(target.values(), values);
        });
      }
    }
  });
}

TEST(every_16_bit_value_widens_exactly) {
  for_each_arithmetic([]<class T>(const RowKernels<T>& rows, DType) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      const Context context(name(dtype));
      std::vector<std::uint16_t> bits(1 << 16);
      std::iota(bits.begin(), bits.end(), 0);
      std::vector<T> wide(bits.size());
      rows.load(bits.data(), dtype, 1, std::ssize(bits), wide.data());
      check_close({wide.begin(), wide.end()}, every_value(dtype));
      CHECK(std::signbit(wide[0x8000]));
    }
  });
}

TEST(narrowing_rounds_to_nearest_even_around_every_value) {
  for_each_arithmetic([]<class T>(const RowKernels<T>& rows, DType) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      const Context context(name(dtype));
      const Values stored = every_value(dtype);
      std::vector<T> wide{65520.F, 65519.996F, 3.4e38F, -3.4e38F, 1e-45F};
      for (Index i = 0; i + 1 < std::ssize(stored); ++i) {
        const auto tie = static_cast<float>((stored[i] + stored[i + 1]) / 2);
        wide.insert(wide.end(), {static_cast<T>(stored[i]), tie, std::nextafter(tie, 0.F),
                                 std::nextafter(tie, tie * 2)});
      }
      const Tensor narrow({std::ssize(wide)}, dtype);
      rows.store(wide.data(), std::ssize(wide), narrow.data<void>(), dtype, 1, false);
      check_close(narrow.values(), rounded({wide.begin(), wide.end()}, dtype));
    }
  });
}

TEST(activations_are_accurate_over_the_whole_range) {
  Random random("activations");
  Values inputs = every_value(DType::bf16);
  for (const double scale : {1.0, 10.0, 300.0}) {
    for (const double value : random.normals(3000)) inputs.push_back(scale * value);
  }
  for_each_arithmetic([&]<class T>(const RowKernels<T>& rows, DType arithmetic) {
    for (const Activation activation : every_activation()) {
      const Context context(text("activation ", activation.kind));
      std::vector<T> values(inputs.begin(), inputs.end());
      Values expected;
      for (const T value : values) expected.push_back(activated(value, activation));
      rows.activate(values.data(), std::ssize(values), activation);
      const bool is_gated = traits_of(activation).needs_input;
      const T least = is_gated ? 1000 * std::numeric_limits<T>::min()
                               : 2 * std::numeric_limits<T>::denorm_min();
      check_close({values.begin(), values.end()}, expected, least,
                  tolerance_of(activation, arithmetic));
      if (is_gated)
        check_close({values.begin(), values.end()}, expected, epsilon(arithmetic),
                    4 * epsilon(arithmetic));
    }
  });
}

TEST(activations_and_derivatives_of_any_length) {
  Random random("derivatives");
  for_each_arithmetic([&]<class T>(const RowKernels<T>& rows, DType arithmetic) {
    for (const Activation activation : every_activation()) {
      const Context context(text("activation ", activation.kind));
      for_each_length([&](Index count, Guard guard) {
        Values x(count), gradient = random.whole_numbers(count);
        for (double& value : x) value = random.pick<double>({-2, 0, 0.5, 3, 6, 7, NAN});
        Tensor y({count}, arithmetic, Layout::c_order, guard);
        Tensor gy({count}, arithmetic, Layout::c_order, guard);
        rows.activate(y.assign(x).data<T>(), count, activation);
        const Values outputs = y.values();
        rows.scale_by_derivative(gy.assign(gradient).data<T>(), y.data<T>(), count, activation);
        for (Index i = 0; i < count; ++i) {
          x[i] = activated(x[i], activation);
          gradient[i] *= derivative(outputs[i], activation);
        }
        check_close(outputs, x, 0, 16 * epsilon(arithmetic));
        check_close(
            gy.values(), gradient,
            tolerance_of(activation, arithmetic) + (traits_of(activation).needs_input ? 1e-10 : 0));
      });
    }
  });
}

TEST(sums_and_finiteness_of_any_length) {
  Random random("sums");
  for_each_arithmetic([&]<class T>(const RowKernels<T>& rows, DType arithmetic) {
    for_each_length([&](Index count, Guard guard) {
      const Values values = random.whole_numbers(count);
      Tensor row({count}, arithmetic, Layout::c_order, guard);
      T* data = row.assign(values).data<T>();
      CHECK_EQ(rows.sum(data, count), std::accumulate(values.begin(), values.end(), 0.0));
      rows.fill(data, count, std::numeric_limits<T>::max());
      CHECK_EQ(std::count(data, data + count, std::numeric_limits<T>::max()), count);
      CHECK(rows.all_finite(data, count));
      for (Index i = 0; i < count; ++i) {
        data[i] = random.pick<T>({NAN, INFINITY, -INFINITY});
        CHECK(!rows.all_finite(data, count));
        data[i] = 0;
      }
    });
  });
}

}  // namespace
}  // namespace convops::test
