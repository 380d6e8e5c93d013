// Filters and polyphase resampling against plain loops, between guard pages.
#include <cmath>
#include <vector>

#include "core/padding.h"
#include "core/threads.h"
#include "filters/filter.h"
#include "filters/polyphase.h"
#include "support/harness.h"
#include "support/tensor.h"

namespace convops::test {
namespace {

namespace filters = cpu::filters;

constexpr Index kFar = Index{1} << 40;

filters::Samples samples_of(const Array& a) {
  return {a.data, a.dtype, {a.shape, a.shape + a.rank}, {a.strides, a.strides + a.rank}};
}

Array array_of(Values& values) { return {values.data(), DType::f64, 1, {std::ssize(values)}, {1}}; }

// Truncated toward zero and wrapped, if the type holds integers.
double stored_as(double value, DType dtype) {
  if (is_floating(dtype)) return value;
  const double count = std::ldexp(1.0, 8 * item_size(dtype));
  const double least = dtype >= DType::u8 ? 0 : -count / 2;
  value = std::trunc(value);
  return item_size(dtype) == 8 ? value : value - count * std::floor((value - least) / count);
}

// Without weights it is the mean.
Values filtered(const Values& x, const Shape& shape, const std::vector<filters::Span>& spans,
                const Values& weights, double fill, DType dtype) {
  Index taps = 1;
  for (const filters::Span& span : spans) taps *= span.taps;
  Values y(x.size());
  for (Index o = 0; o < std::ssize(y); ++o) {
    double sum = 0;
    for (Index tap = 0; tap < taps; ++tap) {
      Index source = o, rest = tap;
      bool is_filled = false;
      for (auto span = spans.rbegin(); span != spans.rend(); rest /= span++->taps) {
        const Index pitch = size_of({shape.begin() + span->axis + 1, shape.end()});
        const Index length = shape[span->axis], at = o / pitch % length;
        const Index read =
            padded_source(at + rest % span->taps - span->before, length, span->mode, kFar, kFar);
        is_filled |= read == kZeroPadding;
        source += (read - at) * pitch;
      }
      sum += (weights.empty() ? 1 : weights[tap]) * (is_filled ? fill : x[source]);
    }
    y[o] = stored_as(weights.empty() ? sum / taps : sum, dtype);
  }
  return y;
}

Shape random_shape(Random& random) {
  while (true) {
    Shape shape(random.between(2, 4));
    for (Index& side : shape) side = random.pick<Index>({1, 1, 2, 3, 7, 16, 33, 70, 131, 600});
    if (size_of(shape) < 15000) return shape;
  }
}

Values random_data(Random& random, Index count, DType dtype) {
  Values values(count);
  const Index least = dtype >= DType::u8 ? 0 : -128;
  for (double& value : values) value = random.between(least, least + 255);
  return values;
}

DType random_type(Random& random) {
  return random.pick({DType::f32, DType::f32, DType::f64, DType::u8, DType::u8, DType::i8,
                      DType::u16, DType::i16, DType::i32, DType::i64});
}

filters::Span random_span(Random& random, int axis, Index taps) {
  return {axis, taps, random.between(0, taps - 1), static_cast<PaddingMode>(random.between(0, 4))};
}

TEST(filters) {
  Random random("filters");
  const int threads = num_threads();
  for (int i = 0; i < repeats(400); ++i) {
    const Context context(text("case ", i));
    const Shape shape = random_shape(random);
    const DType source = random_type(random),
                target = random.one_in(2) ? source : random_type(random);
    Values expected = random_data(random, size_of(shape), source);
    const Guard guard = random.pick({Guard::before, Guard::after});
    const auto layout = [&] { return kLayouts[random.one_in(2) ? 0 : random.between(0, 5)]; };
    Tensor x(shape, source, layout(), guard);
    x.assign(expected).make_read_only();

    // Means, passes along one axis each, or one pass along them all.
    const Index kind = random.between(0, 2);
    filters::Filter filter{.passes = {}, .fill = 1.0 * random.between(0, 9), .merge = {}};
    std::vector<Values> weights;
    Index work = size_of(shape);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const Index taps = random.pick<Index>({1, 2, 3, 3, 3, 5, 9, 20, 140});
      if (random.one_in(3) || work * taps > 400'000) continue;
      if (kind < 2 || filter.passes.empty()) filter.passes.emplace_back();
      filter.passes.back().spans.push_back(random_span(random, axis, taps));
      if (kind == 2) work *= taps;
    }
    double size = 255;
    for (filters::Pass& pass : filter.passes) {
      Index taps = 1;
      for (const filters::Span& span : pass.spans) taps *= span.taps;
      Values& own = weights.emplace_back(random.whole_numbers(kind == 0 ? 0 : taps));
      if (kind > 0) pass.weights = array_of(own), size *= 3 * std::sqrt(taps);
      pass.skips_zeros = random.one_in(2);
      expected = filtered(expected, shape, pass.spans, own, filter.fill, target);
    }
    for (double& value : expected) value = stored_as(value, target);

    Values results[2];
    const Layout result_layout = layout();
    for (Values& result : results) {
      const Tensor y(shape, target, result_layout, guard);
      set_num_threads(&result == results ? 1 : 5);
      filters::run_filter(filter, samples_of(x), samples_of(y));
      result = y.values();
    }
    set_num_threads(threads);
    check_close(results[0], expected, is_floating(target) ? 20 * epsilon(target) * size : 0, 0,
                shape);
    check_close(results[1], results[0]);
  }
}

TEST(non_finite_values_stay_in_their_windows) {
  Random random("non-finite");
  for (int i = 0; i < repeats(100); ++i) {
    const Context context(text("case ", i));
    const Shape shape{random.between(1, 60), random.between(1, 200)};
    const DType dtype = random.pick({DType::f32, DType::f64});
    Values data = random_data(random, size_of(shape), dtype);
    for (double& value : data) {
      if (random.one_in(1000)) value = random.pick<double>({NAN, INFINITY, -INFINITY});
    }
    const filters::Span span = random_span(random, i % 2, random.pick<Index>({3, 5, 30}));
    Values weights = random.whole_numbers(random.one_in(2) ? span.taps : 0);
    const filters::Pass pass{{span}, weights.empty() ? Array{} : array_of(weights)};
    Tensor x(shape, dtype), y(shape, dtype);
    filters::run_filter({{pass}, 0, {}}, samples_of(x.assign(data)), samples_of(y));
    check_close(y.values(), filtered(data, shape, {span}, weights, 0, dtype), 1e-4, 0, shape);
  }
}

TEST(polyphase) {
  Random random("polyphase");
  for (int i = 0; i < repeats(300); ++i) {
    const Context context(text("case ", i));
    const Index up = random.pick<Index>({1, 1, 2, 3, 6, 20}),
                down = random.pick<Index>({1, 2, 3, 4, 21, 500});
    const Index outer = random.pick<Index>({1, 1, 2, 20}),
                inner = random.pick<Index>({1, 1, 2, 17, 140});
    const Index n = random.between(1, greater(6000 / (outer * inner * up), 2));
    Values h = random.whole_numbers(random.between(1, 70));
    const Index m = ((n - 1) * up + std::ssize(h) - 1) / down + 1;
    const filters::Polyphase problem{up, down, random.between(0, std::ssize(h) - 1),
                                     static_cast<filters::Extension>(random.between(0, 4)), 2};
    const DType source = random_type(random);
    const DType target = source == DType::f32 || item_size(source) <= 2 ? DType::f32 : DType::f64;
    const Guard guard = random.pick({Guard::before, Guard::after});
    const Values data = random_data(random, outer * n * inner, source);
    Tensor x({outer, n, inner}, source, kLayouts[random.between(0, 5)], guard);
    Tensor taps({std::ssize(h)}, target), y({outer, m, inner}, target, Layout::c_order, guard);
    filters::run_polyphase(problem, taps.assign(h), x.assign(data), y);

    Values expected(outer * m * inner);
    for (Index o = 0; o < std::ssize(expected); ++o) {
      const Index position = o / inner % m * down + problem.shift;
      for (Index tap = position % up; tap < std::ssize(h); tap += up) {
        const Index read = padded_source((position - tap) / up, n,
                                         static_cast<PaddingMode>(problem.extension), kFar, kFar);
        expected[o] +=
            h[tap] * (read == kZeroPadding ? problem.fill
                                           : data[(o / inner / m * n + read) * inner + o % inner]);
      }
    }
    check_close(y.values(), expected);
  }
}

}  // namespace
}  // namespace convops::test
