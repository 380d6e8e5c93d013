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

// Frequencies come in an order of their own, which one impulse on each axis reveals: its spectrum
// holds that axis's rotation for one step.
template <class T>
void check_transform(const Point& tile, int rank) {
  const Context context(text("tile ", tile[0], "x", tile[1], "x", tile[2], " of ", sizeof(T)));
  const Fft<T> fft(tile, rank);
  const Index n = fft.points;
  const TileRow<T> row(1, n);
  const Tensor memory({row.imaginary + n}, kArithmeticType<T>);
  T *re = memory.data<T>(), *im = re + row.imaginary;
  const auto transformed = [&](const std::vector<Complex>& values) {
    for (Index i = 0; i < n; ++i) re[i] = values[i].real(), im[i] = values[i].imag();
    fft.forward(row, re, 0, 1);
    std::vector<Complex> spectrum(n);
    for (Index i = 0; i < n; ++i) spectrum[i] = {re[i], im[i]};
    return spectrum;
  };

  const Point pitch = cpu::dense_strides(tile, rank);
  std::vector<Point> frequencies(n);
  for (int a = 0; a < rank; ++a) {
    if (tile[a] == 1) continue;
    std::vector<Complex> impulse(n);
    impulse[pitch[a]] = 1;
    for (Index i = 0; const Complex rotation : transformed(impulse)) {
      const double turns = -std::arg(rotation) / (2 * std::numbers::pi);
      frequencies[i++][a] = floor_mod(std::lround(turns * tile[a]), tile[a]);
    }
  }
  CHECK(frequencies[0] == Point{});

  Random random("transform");
  std::vector<Complex> values(n);
  for (Complex& value : values) value = {T(random.normal()), T(random.normal())};
  const std::vector<Complex> spectrum = transformed(values);
  const double tolerance = 40 * epsilon(kArithmeticType<T>);
  for (int sample = 0; sample < 6; ++sample) {
    const Index k = random.between(0, n - 1);
    Complex sum;
    cpu::for_each_position(tile, rank, [&](const Point& p) {
      double turns = 0;
      for (int a = 0; a < rank; ++a) turns += 1.0 * (p[a] * frequencies[k][a] % tile[a]) / tile[a];
      sum += values[cpu::dot(p, pitch, rank)] * std::polar(1.0, -2 * std::numbers::pi * turns);
    });
    CHECK(std::abs(spectrum[k] - sum) < 4 * tolerance * std::sqrt(n));
  }
  fft.inverse(row, re, 0, 1);
  for (Index i = 0; i < n; ++i)
    CHECK(std::abs(Complex(re[i], im[i]) / (1.0 * n) - values[i]) < tolerance);
}

template <class T>
void check_transforms() {
  const Index lanes = Fft<T>({64}, 1).kernels.lanes;
  for (Index length = 2 * lanes; length <= 1 << 14; length *= 2) check_transform<T>({length}, 1);
  for (Index outer = 2; outer <= 128; outer *= 2) {
    for (const Index inner : {lanes, 2 * lanes, 8 * lanes}) check_transform<T>({outer, inner}, 2);
    check_transform<T>({4, outer, lanes}, 3);
    check_transform<T>({outer, 1, 2 * lanes}, 3);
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
    if (random.one_in(3)) c.activation = {static_cast<Activation::Kind>(random.between(0, 5)), 0.5};
    c.accumulate = random.one_in(4);
    c.prepared = random.one_in(4);
    check_fft(c);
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

TEST(more_taps_than_a_tile_holds) {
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
