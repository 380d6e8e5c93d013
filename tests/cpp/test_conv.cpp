// The three primitives against their definition. For one algorithm in one pass:
//
//   test_conv --isa=avx2 --only=algorithm=gemm_pixels --only=pass=forward
#include <algorithm>

#include "support/conv_case.h"
#include "support/harness.h"

namespace convops::test {
namespace {

// Counts on either side of every vector width and register tile.
constexpr Index kEdges[] = {1,  2,  3,  4,  5,  6,  7,  8,  9,  11, 12, 13, 15, 16,
                            17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 97};

// In both orders. Every third geometry runs in float64 as well.
void sweep(const Geometry& geometry) {
  std::string shapes;
  for (const Shape& shape : {geometry.x_shape(), geometry.w_shape(), geometry.y_shape()}) {
    for (const Index length : shape) shapes += text(length, " ");
  }
  if (!sampled(shapes)) return;
  for (const Layout layout : {Layout::c_order, Layout::channels_last}) {
    check_conv(plain_case(geometry, DType::f32, layout));
    if (Random(shapes).one_in(3)) check_conv(plain_case(geometry, DType::f64, layout));
  }
}

double products(const Geometry& g) {
  double count = static_cast<double>(g.batch * g.groups * g.in * g.out);
  for (const Axis& a : g.axes) count *= static_cast<double>(std::max(a.outputs(), a.size) * a.taps);
  return count;
}

void draw_channels(Random& random, Geometry& g) {
  const Index kind = random.between(0, 5);
  g.batch = random.between(1, 3);
  if (kind == 0) {  // depthwise, perhaps with a channel multiplier
    g.groups = random.between(1, 40);
    g.out = random.pick<Index>({1, 1, 2, 3});
  } else if (kind == 1) {  // narrow groups
    g.groups = random.between(2, 9);
    g.in = random.pick<Index>({2, 3, 4, 8, 9});
    g.out = random.one_in(2) ? g.in : random.between(1, 17);
  } else {
    g.in = random.between(1, kind == 2 ? 3 : 40);
    g.out = random.between(1, kind == 3 ? 3 : 40);
  }
}

// Anything that a problem can describe, however unlikely.
Geometry odd_geometry(Random& random, Index axes) {
  while (true) {
    Geometry g;
    draw_channels(random, g);
    if (random.one_in(3)) g.mode = static_cast<PaddingMode>(random.between(1, 4));
    const Index least_padding = g.mode == PaddingMode::zeros && random.one_in(4) ? -2 : 0;
    const Index longest = axes <= 1 ? 70 : axes == 2 ? 20 : axes == 3 ? 9 : 4;
    for (Index i = 0; i < axes; ++i) {
      const Index padding = random.one_in(8) ? 7 : 2;
      Axis axis{random.between(1, longest),
                random.between(1, axes > 3 ? 2 : 5),
                random.between(least_padding, padding),
                random.between(0, padding),
                random.pick<Index>({1, 1, 1, 2, 2, 3, 5}),
                random.pick<Index>({1, 1, 1, 2, 3}),
                random.one_in(4) ? random.between(-2, 3) : 0};
      if (axis.outputs() == 0) axis.extra = 1;
      g.axes.push_back(axis);
    }
    if (products(g) < 2e5) return g;
  }
}

// A layer that a network might hold, of between a tenth of `work` products and all of them.
Geometry likely_geometry(Random& random, double work) {
  while (true) {
    Geometry g;
    draw_channels(random, g);
    if (random.one_in(8)) g.mode = static_cast<PaddingMode>(random.between(1, 4));
    const Index axes = random.pick<Index>({0, 1, 1, 2, 2, 2, 2, 2, 3});
    const Index taps = random.pick<Index>({1, 2, 3, 3, 3, 3, 4, 5, 7, axes == 1 ? 40 : 11});
    const Index stride = random.pick<Index>({1, 1, 1, 2});
    const Index dilation = stride == 1 ? random.pick<Index>({1, 1, 1, 2}) : 1;
    const bool padded = !random.one_in(4);
    if (axes == 0) g = {random.between(1, 70), random.between(1, 600), random.between(1, 300)};
    for (Index i = 0; i < axes; ++i) {
      const Index size = random.between(1, axes == 1 ? 900 : axes == 2 ? 60 : 16);
      g.axes.push_back(padded ? same(size, taps, stride, dilation)
                              : valid(size + taps - 1, taps, stride));
    }
    if (products(g) > work / 10 && products(g) < work) return g;
  }
}

Geometry any_geometry(Random& random) {
  return random.one_in(3) ? odd_geometry(random, random.between(0, 3))
                          : likely_geometry(random, 2e5);
}

ConvCase in_either_order(Random& random, const Geometry& geometry) {
  const DType dtype = random.one_in(4) ? DType::f64 : DType::f32;
  return plain_case(geometry, dtype, random.pick({Layout::c_order, Layout::channels_last}));
}

Storage any_storage(Random& random, DType arithmetic) {
  return {random.pick({arithmetic, DType::f32, DType::f16, DType::bf16}),
          kLayouts[random.between(0, std::ssize(kLayouts) - 1)]};
}

void draw_epilogue(Random& random, ConvCase& c) {
  if (!random.one_in(3)) c.bias = random.one_in(3) ? any_storage(random, DType::f64) : c.w;
  if (random.one_in(2)) c.residual = random.one_in(3) ? any_storage(random, c.arithmetic) : c.y;
  c.activation = {static_cast<Activation::Kind>(random.between(0, kActivationCount - 1)), 0.25};
  c.accumulate = random.one_in(3);
}

TEST(linear_around_the_tiles) {
  for (const Index n : kEdges) {
    sweep({n, 19, 21});
    for (const Index rows : {1, 3, 14}) {
      sweep({rows, n, 18});
      sweep({rows, 37, n});
    }
  }
}

TEST(channels_around_the_tiles) {
  for (const Index n : kEdges) {
    for (const Index taps : {1, 3}) {
      sweep({1, n, 9, 1, {same(5, taps), same(6, taps)}});
      sweep({2, 9, n, 1, {same(3, taps), same(5, taps)}});
    }
    sweep({1, 3, n, 1, {same(7, 3, 2), same(9, 3, 2)}});
  }
}

TEST(widths_around_the_tiles) {
  for (const Index n : kEdges) {
    sweep({2, 8, 9, 1, {same(n, 1)}});
    sweep({1, 8, 9, 1, {same(n, 3)}});
    sweep({1, 8, 8, 1, {same(3, 3), same(n, 3)}});
    sweep({1, 8, 8, 1, {same(n, 3), same(3, 3)}});
    sweep({1, 5, 3, 1, {same(4, 3, 2), same(n, 3, 2)}});
    sweep({1, 2, 7, 1, {valid(2 * n, 2, 2)}});
  }
}

TEST(depthwise_around_the_tiles) {
  for (const Index n : kEdges) {
    for (const Index stride : {1, 2}) {
      sweep({1, 1, 1, n, {same(5, 3, stride), same(7, 3, stride)}});
      for (const Index taps : {3, 5, 7}) {
        sweep({1, 1, 1, 3, {same(n % 9 + 1, taps, stride), same(n, taps, stride)}});
      }
    }
    sweep({2, 1, 2, n, {same(9, 4)}});
    sweep({1, 1, 1, 9, {same(n, 3), same(n % 7 + 1, 3)}});
  }
}

TEST(narrow_groups) {
  for (const Index width : {2, 3, 4, 8, 16}) {
    for (const Index groups : {2, 3, 4, 5, 8}) {
      for (const Index stride : {1, 2}) {
        sweep({1, width, width, groups, {same(5, 3, stride), same(9, 3, stride)}});
      }
      sweep({2, width, 1, groups, {same(11, 3)}});
    }
  }
  // Pixels that are a kilobyte apart, and rows for the stencil's longest blocks.
  for (const Index width : {4, 8}) {
    sweep({1, width, width, 256 / width, {same(2, 3), same(19, 3)}});
  }
}

TEST(filter_lengths) {
  for (const Index taps : kEdges) {
    sweep({2, 1, 1, 1, {same(150, taps)}});
    sweep({1, 3, 2, 2, {valid(taps + 40, taps)}});
    sweep({1, 1, 1, 2, {same(9, taps % 6 + 1), same(33, taps)}});
    if (taps < 18) sweep({1, 1, 1, 1, {same(21, taps), same(37, taps)}});
    if (taps < 8) sweep({1, 2, 1, 1, {same(7, taps), same(6, taps), same(9, taps)}});
  }
}

// So that no kind of algorithm drops out of these tests unnoticed.
TEST(each_kind_of_algorithm_applies) {
  const Geometry dense{1, 16, 16, 1, {same(14, 3), same(15, 3)}};
  for (const auto& [kind, geometry] : {std::pair{"gemm", dense},
                                       {"winograd", dense},
                                       {"stencil", {1, 1, 1, 16, dense.axes}},
                                       {"dot_windows", {1, 1, 1, 1, {same(500, 99, 7)}}},
                                       {"fft", {1, 1, 1, 1, {same(500, 99)}}}}) {
    ConvCase c = plain_case(geometry, DType::f32, Layout::channels_last);
    c.only_algorithm = kind;
    check_conv(c);
  }
}

// As PyTorch has them. The sources are few, a whole block, or blocks and a rest, and the widest
// layers have weights that are fetched ahead.
TEST(channels_last_weights) {
  Random random("channels-last weights");
  const Geometry geometries[] = {{2, 3, 40, 1, {same(9, 7, 2), same(10, 7, 2)}},
                                 {1, 4, 70, 1, {valid(16, 8, 8), valid(24, 8, 8)}},
                                 {3, 16, 33, 2, {same(6, 3), same(7, 3)}},
                                 {2, 37, 18, 1, {same(40, 5)}},
                                 {1, 32, 16, 1, {same(4, 3), same(5, 3), same(6, 3, 2)}},
                                 {1, 20, 20, 1, {same(1, 3), same(9, 3)}},
                                 {1, 144, 80, 1, {same(5, 3), same(6, 3)}}};
  for (int i = 0; const Geometry& geometry : geometries) {
    for (const DType stored : {DType::f32, DType::bf16}) {
      ConvCase c = plain_case(geometry, DType::f32, Layout::channels_last);
      c.w = {stored, Layout::channels_last};
      c.accumulate = random.one_in(3);
      c.constant_weights = random.one_in(2);
      c.threads = {1, 3};
      if (sampled(text("weights ", ++i))) check_conv(c);
    }
  }
}

TEST(far_apart_positions) {
  for (const Index far : {Index{1500}, Index{1} << 31, Index{1} << 45}) {
    const Axis lone_output{9, 3, 1, 1, far}, lone_tap{9, 3, far, far, 1, far};
    const Axis mostly_padding{9, 3, 2 * far + 1, far, far}, both{9, 3, 2 * far - 4, far, far, far};
    for (const Axis& axis : {lone_output, lone_tap, mostly_padding, both}) {
      sweep({2, 5, 6, 1, {axis}});
      sweep({1, 8, 8, 1, {same(7, 3), axis}});
      sweep({1, 1, 1, 5, {axis, same(20, 5)}});
      sweep({1, 1, 1, 1, {axis, same(50, 30)}});
    }
  }
}

TEST(layers_that_run_in_parts) {
  sweep({1, 2, 3, 1, {valid(4300, 4200)}});                   // too many taps
  sweep({1, 1, 2, 2, {valid(72, 66), valid(75, 67, 2)}});     // on two axes
  sweep({2, 3, 2, 1, {valid(5000, 1300, 1100)}});             // too many phases
  sweep({1, 2, 2, 1, {same(90, 3, 35), same(100, 41, 37)}});  // on two axes
  for (const auto mode : {PaddingMode::reflect, PaddingMode::circular}) {
    sweep({1, 1, 1, 5, {same(400, 3), same(330, 2)}, mode});  // several stages to fold
  }
}

// An input gradient from the source's side: each is cut along something else, or has taps or pixels
// that reach nothing.
TEST(few_pixels_under_many_taps) {
  const std::vector<Geometry> geometries{
      {1, 1, 210, 1, {valid(6000, 300, 290)}},
      {2, 2, 130, 2, {valid(20, 9, 11), valid(150, 70, 40)}},
      {1, 1, 140, 1, {valid(6000, 1200, 400)}},
      {2, 1, 9, 1, {valid(90000, 64, 48)}},
      {40, 2, 3, 1, {valid(2100, 40, 9)}},
      {1, 2, 3, 1, {valid(300, 9, 20), valid(330, 17, 6)}},
      {1, 1, 4, 1, {valid(60, 5, 7), valid(50, 4, 3), valid(70, 18, 16)}},
      {3, 3, 5, 3, {{102, 31, 4, 4, 40, 3}, {40, 31, 0, 0, 4}}},
      {2, 20, 2, 1, {{40, 7, 0, 0, 4}, {102, 11, 30, 2, 40, 7}}},
      {1, 1, 1, 70, {{50, 6, -9, 0, 11, 2}, {50, 20, 0, 0, 11, 1, -1}}},
      {4, 6, 5, 1, {valid(280, 257)}},
  };
  Random random("few pixels");
  for (int i = 0; const Geometry& geometry : geometries) {
    for (const Data data : {Data::whole, Data::normal, Data::non_finite}) {
      ConvCase c = in_either_order(random, geometry);
      if (random.one_in(3)) c.w = any_storage(random, c.arithmetic);
      if (random.one_in(4)) c.x = c.y = any_storage(random, c.arithmetic);
      if (data == Data::whole) draw_epilogue(random, c);
      c.data = data;
      c.threads = {1, 5};
      c.only_algorithm = "gemm_taps";
      if (sampled(text("few pixels ", ++i))) check_conv(c);
    }
  }
}

// From padding that fits one buffer with its samples, to padding that takes several.
TEST(wide_padding_modes) {
  for (const auto mode : {PaddingMode::reflect, PaddingMode::symmetric, PaddingMode::replicate,
                          PaddingMode::circular}) {
    sweep({3, 4, 5, 1, {same(16, 129)}, mode});
    sweep({2, 2, 3, 1, {same(5, 21), {6, 17, 20, 3, 2}}, mode});
    sweep({3, 1, 1, 40, {{3, 2, 40, 40, 9}, {4, 2, 40, 40, 9}}, mode});
    sweep({1, 1, 1, 40, {{3, 2, 90, 70, 13}, {4, 2, 10, 130, 11}}, mode});
  }
}

// Fortran order transposes a linear layer's weights, and has the data of the others copied.
TEST(permuted_operands) {
  const Geometry geometries[] = {{1, 70, 130},
                                 {9, 33, 50},
                                 {80, 21, 17},
                                 {2, 19, 35, 1, {same(9, 1), same(10, 1)}},
                                 {3, 5, 4, 1, {same(41, 3), same(30, 3, 2)}},
                                 {1, 1, 1, 1, {same(150, 3), same(290, 2)}},
                                 {1, 1, 2, 1, {same(20, 5), same(9, 1), same(33, 1)}}};
  Random random("permuted");
  for (int i = 0; const Geometry& geometry : geometries) {
    for (const Layout data : {Layout::c_order, Layout::fortran}) {
      for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
        ConvCase c = plain_case(geometry, dtype == DType::f64 ? dtype : DType::f32, data);
        c.w = {dtype, Layout::fortran};
        c.x.dtype = c.y.dtype = dtype;
        if (random.one_in(2)) draw_epilogue(random, c);
        c.constant_weights = random.one_in(2);
        if (sampled(text("permuted ", ++i))) check_conv(c);
      }
    }
  }
}

TEST(strides_dilations_and_paddings) {
  for (const Index taps : {1, 2, 3, 4}) {
    for (const Index stride : {1, 2, 3, 4}) {
      for (const Index dilation : {1, 2, 3}) {
        for (const Index before : {0, 1, 5}) {
          const Axis axis{13, taps, before, (before + taps) % 3, stride, dilation};
          sweep({1, 4, 5, 1, {axis, axis}});
        }
      }
    }
  }
}

TEST(padding_modes) {
  for (const auto mode : {PaddingMode::reflect, PaddingMode::symmetric, PaddingMode::replicate,
                          PaddingMode::circular}) {
    for (const Index size : {1, 2, 3, 18}) {
      for (const Index padding : {1, 7}) {
        sweep({2, 8, 8, 1, {same(4, 3), {size, 3, padding, padding}}, mode});
        sweep({1, 1, 1, 5, {{size, 3, 0, padding, 2, 1, 1}, same(10, 3)}, mode});
      }
    }
  }
}

TEST(empty_axes) {
  const Axis nothing_but_padding{0, 3, 2, 2}, no_outputs{4, 3, 0, 0, 1, 1, -2};
  for (const Geometry& geometry : std::vector<Geometry>{{0, 3, 4},
                                                        {2, 0, 4},
                                                        {2, 3, 0},
                                                        {0, 3, 4, 2, {same(5, 3)}},
                                                        {2, 0, 4, 1, {same(5, 3), same(5, 3)}},
                                                        {2, 3, 0, 1, {same(5, 3)}},
                                                        {2, 3, 4, 1, {nothing_but_padding}},
                                                        {2, 3, 4, 1, {same(5, 3), no_outputs}}}) {
    for (const bool accumulate : {false, true}) {
      ConvCase c = plain_case(geometry, DType::f32, Layout::c_order);
      c.bias = c.w;
      c.accumulate = accumulate;
      check_conv(c);
    }
  }
}

TEST(odd_geometries) {
  Random random("odd");
  for (int i = 0; i < repeats(500); ++i) {
    const Index axes = i % 5 == 0 ? random.between(0, kMaxSpatial) : random.between(1, 3);
    check_conv(in_either_order(random, odd_geometry(random, axes)));
  }
}

TEST(likely_layers) {
  Random random("likely");
  for (int i = 0; i < repeats(150); ++i) {
    check_conv(in_either_order(random, likely_geometry(random, 1e6)));
  }
}

TEST(types_and_strides) {
  Random random("storage");
  for (int i = 0; i < repeats(300); ++i) {
    ConvCase c = in_either_order(random, any_geometry(random));
    const DType all = random.pick({c.arithmetic, DType::f16, DType::bf16});
    for (Storage* storage : {&c.x, &c.w, &c.y}) {
      storage->dtype = all;
      if (random.one_in(2)) *storage = any_storage(random, c.arithmetic);
    }
    if (random.one_in(10)) c.y.dtype = DType::f64;  // an `out` wider than the arithmetic
    c.accumulate = random.one_in(4);
    check_conv(c);
  }
}

TEST(epilogues) {
  Random random("epilogue");
  for (int i = 0; i < repeats(250); ++i) {
    ConvCase c = in_either_order(random, any_geometry(random));
    if (random.one_in(4)) c.x = c.y = any_storage(random, c.arithmetic);
    draw_epilogue(random, c);
    check_conv(c);
  }
}

TEST(long_rows_of_taps) {
  Random random("rows of taps");
  for (int i = 0; i < repeats(60); ++i) {
    const Index taps = random.between(32, 70), stride = random.between(1, taps + 1);
    const Axis row{random.between(taps, 900), taps, random.between(0, 9), 3, stride};
    const Axis column{9, random.between(1, 3), 1, 2, random.between(1, 4), random.between(1, 2)};
    Geometry geometry{2, random.between(1, 3), random.between(1, 5), random.between(1, 2), {row}};
    if (random.one_in(2)) geometry.axes = {column, row};
    geometry.mode = static_cast<PaddingMode>(random.between(0, 4));
    ConvCase c = in_either_order(random, geometry);
    if (random.one_in(2)) c.w = any_storage(random, c.arithmetic);
    c.data = random.pick({Data::whole, Data::normal, Data::non_finite});
    c.threads = {1, 3};
    if (c.data == Data::whole) draw_epilogue(random, c);
    check_conv(c);
  }
}

TEST(quantized_operands) {
  Random random("quantized");
  for (int i = 0; i < repeats(80); ++i) {
    const Geometry linear{random.between(1, 40), random.between(1, 300), random.between(1, 90)};
    ConvCase c = in_either_order(random, i % 4 == 0 ? any_geometry(random) : linear);
    if (random.one_in(3)) c.x = c.y = any_storage(random, c.arithmetic);
    if (random.one_in(3)) c.w = any_storage(random, c.arithmetic);
    if (random.one_in(3)) draw_epilogue(random, c);
    c.data = Data::normal;
    c.log_quantize = true;
    check_conv(c);
  }
}

TEST(constant_weights) {
  Random random("prepared");
  for (int i = 0; i < repeats(80); ++i) {
    ConvCase c = in_either_order(random, any_geometry(random));
    if (random.one_in(3)) c.w = any_storage(random, c.arithmetic);
    if (random.one_in(3)) draw_epilogue(random, c);
    if (random.one_in(4)) c.data = Data::non_finite;
    c.constant_weights = true;
    check_conv(c);
  }
}

TEST(non_finite_values_stay_local) {
  Random random("non-finite");
  for (int i = 0; i < repeats(300); ++i) {
    ConvCase c = in_either_order(random, any_geometry(random));
    c.data = i % 4 == 3 ? Data::non_finite_weights : Data::non_finite;
    if (random.one_in(3)) draw_epilogue(random, c);
    check_conv(c);
  }
}

TEST(error_and_same_bits_on_any_threads) {
  Random random("threads");
  for (int i = 0; i < repeats(24); ++i) {
    ConvCase c = in_either_order(random, likely_geometry(random, 6e6));
    c.data = Data::normal;
    c.threads = {1, 2, random.pick({3, 5, 16})};
    if (random.one_in(4)) draw_epilogue(random, c);
    check_conv(c);
  }
}

// Each is large along one dimension, so that the drivers must cut it into several blocks.
TEST(several_cache_blocks) {
  const std::vector<Geometry> geometries{
      {3, 5000, 70},
      {1, 700, 1500},
      {700, 130, 90},
      {1, 1100, 20, 1, {same(9, 1), same(10, 1)}},
      {1, 20, 1100, 1, {same(9, 1), same(10, 1)}},
      {1, 530, 18, 1, {same(9, 3), same(9, 3)}},
      {1, 18, 530, 1, {same(9, 3), same(9, 3)}},
      {1, 150, 140, 1, {same(6, 3), same(7, 3)}},
      {2, 9, 10, 1, {same(75, 3), same(83, 3)}},
      {70, 8, 16, 1, {same(7, 3), same(7, 3)}},
      {1, 3, 20, 1, {same(90, 7, 2), same(101, 7, 2)}},
      {1, 9, 8, 1, {same(13, 3), same(18, 3), same(21, 3)}},
      {1, 5, 9, 1, {same(21000, 3)}},
      {1, 1, 1, 20, {same(90, 3), same(85, 3)}},
      {1, 1, 1, 1100, {same(7, 3, 2), same(9, 3, 2)}},
      {2, 4, 4, 9, {same(40, 3), same(43, 3)}},
      {1, 1, 1, 1, {same(3, 3), same(40000, 3)}},
      {1, 1, 1, 1, {same(210, 13), same(300, 12)}},
      {1, 1, 1, 1, {same(30000, 301)}},
      {1, 2, 2, 1, {valid(3600, 3001)}},
  };
  Random random("blocks");
  for (int i = 0; const Geometry& geometry : geometries) {
    for (const Layout layout : {Layout::c_order, Layout::channels_last}) {
      ConvCase c = plain_case(geometry, random.one_in(5) ? DType::f64 : DType::f32, layout);
      if (random.one_in(2)) draw_epilogue(random, c);
      if (random.one_in(4)) c.x.dtype = c.y.dtype = DType::bf16;
      if (random.one_in(3)) {
        c.data = Data::normal;
        c.threads = {1, 3};
      }
      if (sampled(text("block ", ++i))) check_conv(c);
    }
  }
}

}  // namespace
}  // namespace convops::test
