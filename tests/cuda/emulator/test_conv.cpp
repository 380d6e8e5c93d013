// The three primitives on the emulator, against the CPU's. The data is small whole numbers, so the
// two must agree exactly, unless Winograd or an activation rounds.
#include <cmath>
#include <set>

#include "against_cpu.h"
#include "conv/conv.h"
#include "cuda/conv/algorithms.h"
#include "cuda/conv/gemm/product.h"
#include "cuda/conv/primitives.h"
#include "support/conv_reference.h"

namespace convops::test {
namespace {

using emulator::kAmpere, emulator::kHopper, emulator::kHopperOnTuringCode, emulator::kTuring;
constexpr Pass kPasses[] = {Pass::forward, Pass::backward_input, Pass::backward_weight};

struct Case {
  Geometry geometry;
  DType x = DType::f32, w = x, y = x;
  Layout layout = Layout::c_order, w_layout = Layout::c_order, y_layout = layout;
  int device = kHopper;
  cuda::Tuning tuning;
  std::string expected_kernel;  // that must run in each pass, if any
  bool log_quantize = false, epilogue = false, non_finite = false;
  bool direct = true;
};

std::string describe(const Case& c, Pass pass) {
  const Geometry& g = c.geometry;
  std::string s = text("pass=", static_cast<int>(pass), " batch=", g.batch, " groups=", g.groups,
                       " in=", g.in, " out=", g.out, " mode=", static_cast<int>(g.mode));
  for (const Axis& a : g.axes) {
    s += text("\n     size=", a.size, " taps=", a.taps, " before=", a.before, " after=", a.after,
              " stride=", a.stride, " dilation=", a.dilation, " outputs=", a.outputs());
  }
  return text(s, "\n     x=", name(c.x), ":", name(c.layout), " w=", name(c.w), ":",
              name(c.w_layout), " y=", name(c.y), ":", name(c.y_layout), " device=", c.device,
              " kernel=", c.tuning.kernel, " parts=", c.tuning.parts);
}

ConvProblem problem_of(const Case& c) {
  const bool is_double = c.x == DType::f64 || c.w == DType::f64 || c.y == DType::f64;
  ConvProblem problem{is_double ? DType::f64 : DType::f32, c.geometry.groups, c.geometry.mode,
                      c.direct, c.log_quantize};
  for (int i = 0; const Axis& axis : c.geometry.axes) {
    problem.stride[i] = axis.stride;
    problem.dilation[i] = axis.dilation;
    problem.before[i] = axis.before;
    problem.after[i++] = axis.after;
  }
  return problem;
}

// The operands of one pass.
class Trial {
 public:
  Trial(const Case& c, Pass pass)
      : case_(c),
        pass_(pass),
        context_(describe(c, pass)),
        random_(describe(c, pass)),
        x_(random_, c.geometry.x_shape(), c.x, c.layout),
        w_(random_, c.geometry.w_shape(), c.w, c.w_layout),
        y_(random_, c.geometry.y_shape(), c.y, c.y_layout),
        result_(pass == Pass::forward          ? y_
                : pass == Pass::backward_input ? x_
                                               : w_),
        shape_(result_.array().shape, result_.array().shape + result_.array().rank),
        start_(result_.values()),
        bias_(random_, {shape_[1]}),
        residual_(random_, shape_, any_dtype(random_),
                  random_.one_in(4)       ? any_layout(random_)
                  : pass == Pass::forward ? c.y_layout
                                          : c.layout) {
    if (Tensor& data = pass == Pass::backward_input ? y_ : x_; c.non_finite) {
      Values values = data.values();
      for (const double odd : {NAN, INFINITY})
        values[random_.between(0, std::ssize(values) - 1)] = odd;
      values.back() = NAN;  // where spare lanes would meet it
      data.assign(values);
    }
    if (!c.epilogue) return;
    epilogue_.accumulate = random_.one_in(3);
    if (pass != Pass::forward && c.geometry.mode != PaddingMode::zeros) return;
    if (!random_.one_in(4)) epilogue_.bias = bias_;
    if (random_.one_in(3)) epilogue_.residual = residual_;
    epilogue_.activation =
        random_.one_in(6) ? Activation{Activation::relu} : any_activation(random_);
  }

  Values on_gpu() {
    HostStream stream(case_.device);
    cuda::tuning() = case_.tuning;
    const Values values = run(problem_of(case_), cuda::conv_forward, cuda::conv_backward_input,
                              cuda::conv_backward_weight, stream);
    peak_bytes = stream.peak_bytes;
    return values;
  }

  void check() {
    if (!selected()) return;
    const Values actual = on_gpu();
    const std::string choice = cuda::tuning().last_choice;
    const Context context(choice);
    const auto forward = [](const auto&... arguments) { cpu::conv_forward(arguments...); };
    const auto backward = [](const auto&... arguments) { cpu::conv_backward_input(arguments...); };
    ConvProblem direct = problem_of(case_);
    direct.direct = true;
    const Values expected = run(direct, forward, backward, cpu::conv_backward_weight);
    const bool is_exact = case_.direct && (traits_of(epilogue_.activation).is_clamp ||
                                           epilogue_.activation.kind == Activation::leaky_relu);
    check_close(actual, expected,
                is_exact       ? 0
                : case_.direct ? 1e-6
                               : 1e-4,
                is_exact ? 0 : epsilon(result_.array().dtype), shape_);
    const std::string kernel = choice.substr(0, choice.find(' '));
    if (!case_.expected_kernel.empty()) CHECK(kernel == case_.expected_kernel);
    tally(kernel);
  }

  Index peak_bytes = 0;

 private:
  template <class... Stream>
  Values run(const ConvProblem& problem, const auto& forward, const auto& backward,
             const auto& weight, Stream&... stream) {
    result_.assign(epilogue_.accumulate ? start_ : Values(start_.size(), 77));
    const Array &x = x_, &w = w_, &y = y_;
    if (pass_ == Pass::forward) forward(stream..., problem, x, w, y, epilogue_);
    if (pass_ == Pass::backward_input) backward(stream..., problem, y, w, x, epilogue_);
    if (pass_ == Pass::backward_weight) weight(stream..., problem, y, x, w, epilogue_.accumulate);
    return result_.values();
  }

  const Case case_;
  Pass pass_;
  Context context_;
  Random random_;
  Whole x_, w_, y_;
  Whole& result_;
  Shape shape_;
  Values start_;
  Whole bias_, residual_;
  Epilogue epilogue_;
};

void check(const Case& c) {
  for (const Pass pass : kPasses) Trial(c, pass).check();
}

Axis same(Index size, Index taps, Index stride = 1) {
  return {size, taps, (taps - 1) / 2, taps / 2, stride};
}

// Anything that a problem can describe, with the given channels and a bounded amount of work.
Geometry with_axes(Random& random, Geometry g, Index axes) {
  for (;; g.axes.clear()) {
    g.batch = random.between(1, 3);
    g.mode = axes > 0 && random.one_in(5) ? static_cast<PaddingMode>(random.between(1, 4))
                                          : PaddingMode::zeros;
    const Index least_padding = g.mode == PaddingMode::zeros && random.one_in(4) ? -2 : 0;
    const Index longest = axes <= 1 ? random.pick({40, 700}) : axes == 2 ? 24 : axes == 3 ? 9 : 4;
    Index work = g.batch * g.groups * (g.in + g.out);
    for (Index i = 0; i < axes; ++i) {
      const Index padding = random.one_in(8) ? 7 : 2;
      const Index taps = axes == 1 && random.one_in(4)  ? 80
                         : axes < 3 && random.one_in(3) ? 11
                         : axes > 3                     ? 2
                                                        : 3;
      Axis axis{random.between(1, longest),
                random.between(1, taps),
                random.between(least_padding, padding),
                random.between(0, padding),
                random.pick<Index>({1, 1, 1, 2, 2, 3, 4}),
                random.pick<Index>({1, 1, 1, 1, 2, 3}),
                random.one_in(4) ? random.between(-2, 3) : 0};
      if (axis.outputs() == 0) axis.extra = 1;
      g.axes.push_back(axis);
      work *= std::max(axis.size, axis.outputs()) * axis.taps;
    }
    if (work < 60000) return g;
  }
}

// Mostly what a network would pass: one type, and one of the two dense orders.
Case any_storage(Random& random, const Geometry& geometry) {
  Case c{geometry, random.pick({DType::f32, DType::f32, DType::f16, DType::bf16, DType::f64})};
  c.layout = c.y_layout = random.pick({Layout::c_order, Layout::channels_last});
  if (random.one_in(5)) c.w = any_dtype(random), c.y = any_dtype(random);
  if (random.one_in(4)) c.layout = any_layout(random), c.y_layout = any_layout(random);
  if (random.one_in(4)) c.w_layout = any_layout(random);
  c.device = random.pick({kHopper, kHopper, kTuring, kAmpere});
  c.tuning.parts = random.pick({0, 0, 1, 3});
  c.epilogue = random.one_in(2);
  c.non_finite = random.one_in(4);
  return c;
}

Index any_channels(Random& random) {
  return random.one_in(2) ? random.between(1, 20) : 8 * random.between(1, 3);
}

// Each is more than one tile along m, n and k in some pass.
TEST(every_tile) {
  const auto sweep = [](DType dtype, int device, const cuda::TileSet& set) {
    for (const cuda::Tile& tile : set.tiles) {
      if (device != kHopper && tile.shared_bytes > cuda::describe_device(device).shared_bytes)
        continue;
      for (const Layout layout : {Layout::c_order, Layout::channels_last}) {
        for (const Geometry& g : {Geometry{2, 24, 72, 1, {same(11, 3), same(13, 3)}},
                                  Geometry{3, 136, 264, 1, {same(24, 1)}}}) {
          Case c{g, dtype, dtype, dtype, layout};
          c.device = device;
          c.tuning.kernel = c.expected_kernel = name_of(tile);
          check(c);
        }
      }
    }
  };
  sweep(DType::f32, kHopper, cuda::simt_tiles(DType::f32));
  sweep(DType::f64, kHopper, cuda::simt_tiles(DType::f64));
  sweep(DType::f16, kHopper, cuda::tensor_tiles());
  sweep(DType::bf16, kAmpere, cuda::tensor_tiles());
}

TEST(each_algorithm_is_chosen_where_it_suits) {
  const auto expect = [](const Geometry& g, Pass pass, const char* algorithm) {
    const Tensor x(g.x_shape(), DType::f32), w(g.w_shape(), DType::f32), y(g.y_shape(), DType::f32);
    cuda::tuning() = {};
    const cuda::Subproblem sub{.pass = pass, .problem = problem_of({g}), .x = x, .w = w, .y = y};
    CHECK(cuda::choose_algorithm(cuda::describe_device(kHopper), sub).name ==
          std::string(algorithm));
  };
  const Geometry dense{2, 16, 16, 1, {same(9, 3)}}, depthwise{2, 1, 1, 16, {same(9, 3, 2)}};
  const Geometry stem{2, 3, 16, 1, {same(9, 3)}}, grouped{2, 8, 8, 2, {same(9, 3)}};
  const Geometry few_rows{8, 16, 16}, many_rows{9, 16, 16};
  for (const Pass pass : kPasses) {
    expect(dense, pass, "gemm");
    expect(depthwise, pass, "stencil");
    expect(stem, pass, pass == Pass::backward_input ? "stencil" : "gemm");
    expect(grouped, pass, pass == Pass::backward_weight ? "stencil" : "gemm");
    expect(few_rows, pass, pass == Pass::backward_weight ? "gemm" : "few_rows");
    expect(many_rows, pass, "gemm");
  }
}

TEST(bfloat16_follows_the_code_and_not_the_gpu) {
  check(
      {.geometry = {2, 16, 16, 1, {same(9, 3)}}, .x = DType::bf16, .device = kHopperOnTuringCode});
}

// A split of the sum pays only if its blocks can share a multiprocessor and hide each other's
// stalls.
TEST(tiles_are_chosen_for_the_shared_memory_of_the_device) {
  const cuda::TileSet all = cuda::tensor_tiles();
  cuda::TileSet one = all;
  one.tiles = all.tiles.last(1);
  const cuda::Tile& tile = one.tiles.front();
  cuda::Device roomy = cuda::describe_device(kHopper), tight = roomy;
  tight.multiprocessor_shared_bytes = tile.shared_bytes + tight.reserved_shared_bytes;
  cuda::Operand a{}, b{};
  a.sides[cuda::kSideMN].size = tile.m * roomy.multiprocessors;
  b.sides[cuda::kSideMN].size = tile.n;
  a.sides[cuda::kSideK].size = 1 << 16;
  cuda::tuning() = {};
  CHECK(cuda::choose_tile(roomy, one, a, b, 1, 100).parts > 1);
  CHECK(cuda::choose_tile(tight, one, a, b, 1, 100).parts == 1);
}

TEST(gemm) {
  Random random("gemm");
  for (int i = 0; i < repeats(200); ++i) {
    const Geometry channels{1, any_channels(random), any_channels(random),
                            random.pick({1, 1, 2, 3})};
    Case c =
        any_storage(random, with_axes(random, channels, random.pick({0, 1, 1, 2, 2, 2, 3, 4, 6})));
    c.tuning.kernel = "gemm";
    check(c);
  }
}

// The ring of entries wraps round several times.
TEST(long_sums) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    for (const Geometry& g :
         {Geometry{3, 400, 8, 1, {same(9, 9)}}, Geometry{5, 8, 8, 1, {same(800, 1)}}}) {
      for (const Layout layout : {Layout::c_order, Layout::channels_last}) {
        Case c{g, dtype, dtype, dtype, layout};
        c.tuning = {.kernel = "64x64", .parts = 1};
        c.expected_kernel = "64x64";
        check(c);
      }
    }
  }
}

TEST(large_weight_gradients) {
  for (const Index parts : {1, 5}) {
    for (const DType dtype : {DType::f32, DType::f16}) {
      Case c{{9, 72, 104, 1, {same(6, 3), same(7, 3)}}, dtype, dtype, dtype, Layout::channels_last};
      c.tuning.parts = parts;
      c.epilogue = parts > 1;
      Trial(c, Pass::backward_weight).check();
    }
  }
}

TEST(reordered) {
  Random random("reordered");
  for (int i = 0; i < repeats(30); ++i) {
    const Geometry channels{1, 8 * random.between(1, 5), 8 * random.between(1, 2),
                            random.between(1, 2)};
    Case c{with_axes(random, channels, random.between(1, 3)),
           random.pick({DType::f16, DType::bf16})};
    c.epilogue = random.one_in(2);
    c.tuning.reorders = true;
    // Room for one or two samples.
    c.tuning.scratch_bytes =
        4 * std::max(size_of(c.geometry.x_shape()), size_of(c.geometry.y_shape())) /
        c.geometry.batch;
    check(c);
  }
}

TEST(stencil) {
  Random random("stencil");
  for (int i = 0; i < repeats(400); ++i) {
    Geometry channels{1, 1, 1, random.one_in(2) ? 4 * random.between(1, 10) : random.between(1, 5)};
    if (random.one_in(2))
      channels = {1, random.between(1, 4), random.between(1, 9), random.between(1, 3)};
    Case c = any_storage(random, with_axes(random, channels, random.pick({1, 2, 2, 3})));
    c.tuning.kernel = "stencil";
    check(c);
    CHECK(!selected() || cuda::tuning().last_choice.starts_with("stencil"));
  }
}

TEST(winograd) {
  Random random("winograd");
  for (int i = 0; i < repeats(30); ++i) {
    Geometry g{random.between(1, 3), random.between(4, 40), random.between(4, 40),
               random.pick({1, 1, 2})};
    for (int axis = 0; axis < 2; ++axis) {
      g.axes.push_back({random.between(5, 16), 3, random.between(-2, 5), random.between(0, 2)});
    }
    Case c = any_storage(random, g);
    c.x = c.w = c.y = DType::f32;
    c.device = random.pick({kHopper, kAmpere});
    c.direct = false;
    c.tuning.kernel = c.expected_kernel = "winograd";
    check(c);
  }
}

TEST(winograd_is_chosen_only_where_it_may_be_and_pays) {
  const auto is_chosen = [](const Case& c) {
    const Geometry& g = c.geometry;
    const Tensor x(g.x_shape(), c.x), w(g.w_shape(), c.w), y(g.y_shape(), c.y);
    cuda::tuning() = c.tuning;
    const cuda::Subproblem sub{
        .pass = Pass::forward, .problem = problem_of(c), .x = x, .w = w, .y = y};
    return &cuda::choose_algorithm(cuda::describe_device(c.device), sub) == &cuda::kWinograd;
  };
  const auto layer = [](Index in, Index out) {
    return Geometry{4, in, out, 1, {same(16, 3), same(16, 3)}};
  };
  CHECK(is_chosen({.geometry = layer(64, 64), .direct = false}));
  CHECK(!is_chosen({.geometry = layer(3, 64), .direct = false}));
  const cuda::Tuning forced{.kernel = "winograd"};
  CHECK(!is_chosen({.geometry = layer(64, 64), .tuning = forced, .direct = true}));
  CHECK(!is_chosen({.geometry = layer(3, 5), .tuning = forced, .direct = false}));
  CHECK(!is_chosen(
      {.geometry = layer(64, 64), .device = kTuring, .tuning = forced, .direct = false}));
}

// With outputs and inputs that fill its vectors, it takes both passes that it has a kernel for.
TEST(few_rows_of_each_type) {
  for (const DType dtype : kFloatTypes) {
    for (const Index parts : {1, 3}) {
      const Case c{.geometry = {7, 520, 132},
                   .x = dtype,
                   .tuning = {.parts = parts},
                   .expected_kernel = "few_rows",
                   .epilogue = true};
      Trial(c, Pass::forward).check();
      Trial(c, Pass::backward_input).check();
    }
  }
}

TEST(few_rows) {
  Random random("few_rows");
  for (int i = 0; i < repeats(60); ++i) {
    Case c = any_storage(random,
                         {random.between(1, 8), 4 * random.between(1, 150), random.between(1, 40)});
    c.log_quantize = random.one_in(3);
    check(c);
  }
}

TEST(log_quantize) {
  Random random("log_quantize");
  for (int i = 0; i < repeats(20); ++i) {
    Case c = any_storage(random, with_axes(random, {1, any_channels(random), any_channels(random)},
                                           random.pick({0, 0, 1})));
    c.log_quantize = true;
    check(c);
  }
}

// With low limits, small arrays are cut up as those past 2^31 elements are.
TEST(boxes) {
  Random random("boxes");
  for (int i = 0; i < repeats(40); ++i) {
    const Geometry channels{1, random.between(1, 9), random.between(1, 9), random.between(1, 2)};
    Case c = any_storage(random, with_axes(random, channels, random.between(0, 2)));
    if (!c.geometry.axes.empty() && random.one_in(2)) {
      c.geometry.mode = static_cast<PaddingMode>(random.between(1, 4));
      for (Axis& axis : c.geometry.axes) axis.before = std::abs(axis.before);
    }
    c.tuning.max_elements = size_of(c.geometry.y_shape()) / 5 + size_of(c.geometry.x_shape()) / 10;
    c.tuning.scratch_bytes = 4 * c.tuning.max_elements;
    check(c);
  }
}

TEST(scratch_is_bounded) {
  for (const Index channels : {2, 8}) {
    Case c{{2, channels, channels, 1, {same(40, 3), same(40, 3)}, PaddingMode::reflect}};
    c.tuning.scratch_bytes = 8192;
    for (const Pass pass : kPasses) {
      Trial trial(c, pass);
      trial.check();
      CHECK(trial.peak_bytes <= 2 * c.tuning.scratch_bytes + 8 * 4 * size_of(c.geometry.w_shape()));
    }
  }
}

TEST(empty) {
  for (const Geometry& g : {Geometry{0, 3, 4, 1, {same(5, 3)}}, Geometry{2, 0, 4, 1, {same(5, 3)}},
                            Geometry{2, 3, 0}, Geometry{2, 3, 4, 1, {{0, 2, 2, 2}}}}) {
    for (const bool epilogue : {false, true}) check({.geometry = g, .epilogue = epilogue});
  }
}

TEST(barriers) {
  const auto take_out = [](Case c, Pass pass, const char* kernel) {
    c.tuning = {.kernel = kernel, .parts = 1, .reorders = true};
    Trial trial(c, pass);
    check_barriers_matter([&] { return trial.on_gpu(); });
  };
  const Geometry dense{2, 24, 40, 1, {same(6, 3), same(7, 3)}};
  take_out({dense}, Pass::forward, "64x64");
  take_out({dense, DType::f16}, Pass::forward, "64x64");
  take_out({.geometry = dense, .x = DType::f16, .device = kAmpere}, Pass::forward, "64x64");
  take_out({.geometry = {1, 72, 104, 1, {same(2, 3), same(2, 3)}}, .layout = Layout::channels_last},
           Pass::backward_weight, "64x64");
  take_out({.geometry = dense, .direct = false}, Pass::forward, "winograd");
  take_out({{9, 1, 1, 2, {same(20, 3), same(20, 3)}}}, Pass::backward_weight, "stencil");
}

}  // namespace
}  // namespace convops::test
