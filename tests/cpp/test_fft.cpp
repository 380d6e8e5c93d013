// The Fourier kernels against their definition, and convolutions that reach each branch of the
// FFT's planning.
#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

#include "conv/fft/transform.h"
#include "support/conv_case.h"
#include "support/harness.h"

namespace convops::test {
namespace {

using cpu::Fft;
using cpu::Point;
using cpu::TileRow;
using Complex = std::complex<double>;

// A spectrum holds the tile, as a polynomial, at roots of unity. They come in an order of their
// own, which one impulse on each axis reveals: its spectrum holds that axis's roots.
template <class T>
void check_transform(const Point& tile, int rank) {
  const Context context(text("tile ", tile[0], "x", tile[1], "x", tile[2], " of ", sizeof(T)));
  const Fft<T> fft(tile, rank);
  const Index n = fft.points;
  const TileRow<T> row(1, n);
  const Tensor memory({row.imaginary + n}, kArithmeticType<T>);
  T* data = memory.data<T>();
  const auto transformed = [&](const Values& values) {
    for (Index i = 0; i < 2 * n; ++i) data[row.place(i)] = values[i];
    fft.forward(row, data);
    std::vector<Complex> spectrum(n);
    for (Index i = 0; i < n; ++i) spectrum[i] = {data[i], data[row.imaginary + i]};
    return spectrum;
  };

  // In half turns over the side, of which the twist leaves an odd number.
  const Point pitch = cpu::dense_strides(tile, rank);
  std::vector<Point> frequencies(n);
  for (int a = 0; a < rank; ++a) {
    if (tile[a] == 1) continue;
    Values impulse(2 * n);
    impulse[pitch[a]] = 1;
    for (Index i = 0; const Complex root : transformed(impulse)) {
      const Index frequency = std::lround(std::arg(root) / std::numbers::pi * tile[a]);
      CHECK(floor_mod(frequency, 2) == (a == fft.halved_axis));
      frequencies[i++][a] = frequency;
    }
  }

  Random random("transform");
  const Values values = rounded(random.normals(2 * n), kArithmeticType<T>);
  const std::vector<Complex> spectrum = transformed(values);
  const double tolerance = 40 * epsilon(kArithmeticType<T>);
  for (int sample = 0; sample < 6; ++sample) {
    const Index k = random.between(0, n - 1);
    Complex sum;
    cpu::for_each_position(tile, rank, [&](const Point& p) {
      double half_turns = 0;
      for (int a = 0; a < rank; ++a) {
        half_turns += 1.0 * (p[a] * frequencies[k][a] % (2 * tile[a])) / tile[a];
      }
      sum += values[cpu::dot(p, pitch, rank)] * std::polar(1.0, std::numbers::pi * half_turns);
    });
    CHECK(std::abs(spectrum[k] - sum) < 4 * tolerance * std::sqrt(n));
  }
  const T bias = 0.5;
  fft.inverse(row, data, T{1} / n, bias);
  for (Index i = 0; i < 2 * n; ++i)
    CHECK(std::abs(data[row.place(i)] - bias - values[i]) < tolerance);
}

template <class T>
void check_transforms() {
  const Index lanes = kernels<FftKernels<T>>().lanes;
  for (Index n = cpu::kSmallestTile; n <= 1 << 15; n *= 2) check_transform<T>({n}, 1);
  for (Index outer = cpu::kShortestHalvedSide; outer <= 256; outer *= 2) {
    for (const Index inner : {lanes, 2 * lanes, 8 * lanes}) check_transform<T>({outer, inner}, 2);
    check_transform<T>({4, outer / 2, lanes}, 3);
    check_transform<T>({outer, 1, 2 * lanes}, 3);
    check_transform<T>({1, outer, 2 * lanes}, 3);
  }
  for (const Index odd : {3, 5}) {
    for (const Index twos : {4 * lanes, Index{4096}}) check_transform<T>({odd * twos}, 1);
    check_transform<T>({4 * odd, lanes}, 2);
    check_transform<T>({64, 2 * odd * lanes}, 2);
    check_transform<T>({8 * odd, 2 * (8 - odd), 2 * odd * lanes}, 3);
  }
}

TEST(transforms) {
  check_transforms<float>();
  check_transforms<double>();
}

void check_fft(ConvCase c) {
  c.only_algorithm = "fft";
  check_conv(c);
}

Geometry long_filter(Random& random) {
  while (true) {
    Geometry g{random.between(1, 3), 1, 1, random.pick<Index>({1, 1, 2, 5})};
    if (random.one_in(2)) g.in = random.between(1, 9), g.out = random.between(1, 19);
    if (random.one_in(3)) g.mode = static_cast<PaddingMode>(random.between(1, 4));
    const Index axes = random.between(1, 3), reach = axes == 1 ? 200 : axes == 2 ? 14 : 6;
    double products = 1.0 * g.batch * g.groups * g.in * g.out;
    Index taps = 1, longest = 1;
    for (Index a = 0; a < axes; ++a) {
      Axis axis{random.between(1, 8 * reach),
                random.between(1, reach),
                random.between(0, reach),
                random.between(0, reach),
                random.pick<Index>({1, 1, 1, 1, 2, 3}),
                random.pick<Index>({1, 1, 1, 1, 2, 19})};
      if (axis.outputs() == 0) axis.extra = 1;
      products *= 1.0 * std::max(axis.outputs(), axis.size) * axis.taps;
      // The outer taps do not count where they meet only padding.
      Index busy = 0;
      for (Index t = 0; t < axis.taps; ++t) {
        const Index first = t * axis.dilation - axis.before;
        busy += first < axis.size && first + (axis.outputs() - 1) * axis.stride >= 0;
      }
      taps *= busy;
      longest = std::max(longest, busy);
      g.axes.push_back(axis);
    }
    if (taps >= 28 && longest >= 5 && products < 2e6) return g;
  }
}

TEST(long_filters) {
  Random random("long");
  for (int i = 0; i < repeats(200); ++i) {
    const DType dtype = random.one_in(4) ? DType::f64 : DType::f32;
    ConvCase c = plain_case(long_filter(random), dtype, kLayouts[random.between(0, 5)]);
    c.data = random.pick({Data::normal, Data::normal, Data::non_finite, Data::non_finite_weights});
    if (random.one_in(4)) c.x.dtype = c.w.dtype = c.y.dtype = DType::f16;
    if (random.one_in(2)) c.bias = c.w;
    if (random.one_in(4)) c.residual = c.y;
    if (random.one_in(3))
      c.activation = {static_cast<Activation::Kind>(random.between(0, kActivationCount - 1)), 0.5};
    c.accumulate = random.one_in(4);
    c.constant_weights = random.one_in(4);
    check_fft(c);
  }
}

// Stretches of very different levels, some silent, with a few stars.
Values uneven_values(Random& random, Index count, DType dtype) {
  Values values = random.normals(count);
  double level = 0;
  for (double& value : values) {
    if (random.one_in(count / 8 + 1)) level = random.pick({0.0, 0.0, 1e-9, 1e-4, 1.0, 1e15});
    value *= random.one_in(500) ? 1e7 : level;
  }
  return rounded(values, dtype);
}

// Every vector path must keep the local bound that tests/functions/test_local_error.py checks in
// full.
void check_local_error(const Geometry& g, Pass pass, DType dtype, Random& random) {
  const bool forward = pass == Pass::forward;
  const Layout layout = random.pick({Layout::c_order, Layout::channels_last});
  Tensor x(g.x_shape(), dtype, layout), w(g.w_shape(), dtype), y(g.y_shape(), dtype, layout);
  Values data = uneven_values(random, size_of(forward ? g.x_shape() : g.y_shape()), dtype);
  Values weights(size_of(g.w_shape()));
  for (double& weight : weights) weight = random.pick({-1.0, 1.0});
  (forward ? x : y).assign(data);
  w.assign(weights);
  const ConvProblem problem = problem_of(plain_case(g, dtype, layout), false);
  cpu::force_conv_algorithm("fft");
  forward ? cpu::conv_forward(problem, x, w, y, {})
          : cpu::conv_backward_input(problem, y, w, x, {});
  cpu::force_conv_algorithm("");
  const Values actual = (forward ? y : x).values();
  const Values exact = reference_conv(g, pass, data, weights, data);

  // A high norm of a window is a little above its peak, and is itself a convolution.
  constexpr double kPower = 16;
  for (double& value : data) value = std::pow(value, kPower);
  const Values norms = reference_conv(g, pass, data, Values(weights.size(), 1), data);
  const double sum_of_weights = weights.size() / (g.groups * (forward ? g.out : g.in));
  const double share = (dtype == DType::f32 ? 5e-5 : 1e-12) * sum_of_weights;
  for (Index i = 0; i < std::ssize(exact); ++i) {
    CHECK(close(actual[i], exact[i], share * std::pow(norms[i], 1 / kPower)));
  }
}

TEST(uneven_data) {
  Random random("uneven");
  for (int i = 0; i < repeats(100);) {
    const Geometry geometry = long_filter(random);
    if (geometry.in * geometry.out >= 16) continue;
    const Context context(text("case ", i++));
    const DType dtype = random.one_in(3) ? DType::f64 : DType::f32;
    check_local_error(geometry, Pass::forward, dtype, random);
    check_local_error(geometry, Pass::backward_input, dtype, random);
  }
}

// Under full padding, one tile may hold the outputs of an axis but not all the zeros of its window.
TEST(windows_that_wrap_around) {
  Random random("wrap");
  for (int i = 0; i < repeats(40); ++i) {
    const Context context(text("case ", i));
    Geometry g{1, 1, 1, 1};
    const Index axes = 1 + i % 3, reach = axes == 1 ? 400 : axes == 2 ? 24 : 9;
    for (Index a = 0; a < axes; ++a) {
      const Index taps = random.between(reach / 2 + 1, reach);
      g.axes.push_back({random.between(reach / 2 + 1, reach), taps, taps - 1 - i % 2, taps - 1});
    }
    ConvCase c = plain_case(g, i % 4 == 0 ? DType::f64 : DType::f32, Layout::c_order);
    c.data = random.pick({Data::normal, Data::non_finite});
    check_fft(c);
    check_local_error(g, Pass::forward, c.arithmetic, random);
  }
}

TEST(many_tiles_and_rounds) {
  const std::vector<Geometry> geometries{
      {1, 1, 1, 1, {same(150, 15), same(170, 15)}},
      {1, 1, 1, 1, {same(40, 5), same(30, 5), same(50, 6)}},
      {3, 1, 1, 1, {same(20000, 101)}},
      {1, 1, 1, 1, {{6000, 5000}}},        // more taps than a direct algorithm takes at once
      {1, 1, 1, 300, {{1030, 1000}}},      // the spectra of the groups take several rounds
      {1, 50, 60, 1, {{14, 7}, {15, 7}}},  // so do those of one group
      {2, 9, 21, 2, {same(700, 31)}},      // bundles and chunks with a remainder
      {1, 5, 6, 1, {same(2000, 64, 4)}}};
  for (int i = 0; const Geometry& geometry : geometries) {
    for (const Data data : {Data::normal, Data::non_finite}) {
      const Layout layout = ++i % 4 < 2 ? Layout::c_order : Layout::channels_last;
      ConvCase c = plain_case(geometry, i % 5 == 0 ? DType::f64 : DType::f32, layout);
      c.data = data;
      c.bias = c.w;
      c.threads = {1, 3};
      if (sampled(text("tiles ", i))) check_fft(c);
    }
  }
}

TEST(a_huge_filter) {
  ConvCase c = plain_case({1, 1, 1, 1, {{70100, 70000}}}, DType::f32, Layout::c_order);
  c.data = Data::normal;
  c.bias = c.w;
  check_fft(c);
}

// The sum of a tile overflows here, though no window's does. An infinite bias must not become NaN.
TEST(huge_values) {
  const Index n = 3000, taps = 200;
  for (const auto& [value, bias] : {std::pair{1e36, 0.0}, {1.0, INFINITY}}) {
    Tensor x({1, 1, n}, DType::f32), w({1, 1, taps}, DType::f32), b({1}, DType::f32);
    const Tensor y({1, 1, n - taps + 1}, DType::f32);
    x.assign(Values(n, value));
    w.assign(Values(taps, 0.5));
    cpu::force_conv_algorithm("fft");
    cpu::conv_forward({}, x, w, y, {b.assign({bias})});
    cpu::force_conv_algorithm("");
    check_close(y.values(), Values(n - taps + 1, value * taps / 2 + bias), 0, 1e-5);
  }
}

}  // namespace
}  // namespace convops::test
