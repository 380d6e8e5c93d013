// Cases and checks of eight-bit layers, for any device. Unlike its neighbours, it defines no tests:
// a program draws cases, and hands each Int8Trial a callable that runs the layer.
#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "core/problem.h"
#include "support/conv_reference.h"
#include "support/harness.h"

namespace convops::test {

struct Int8Case {
  struct Stored {
    DType dtype = DType::i8;
    Layout layout = Layout::c_order;
  };

  enum class Integers {
    any,
    small,          // within 3 of the zero point
    extremes,       // each value and zero point is the least or the greatest of its type
    most_positive,  // every product is 255 * 255
    most_negative,  // every product is -255 * 255
  };

  enum class Scales {
    usual,
    extreme,     // the product of the operands' two lies outside the range of a float
    cancelling,  // the bias cancels a channel's first sum, and the result has fine steps
    ties,        // powers of two, so that many results lie exactly between two steps
  };

  // What has an entry of its own in the weights' scales, or in their zero points.
  enum class Entries { one, channel_of_a_group, channel };

  Geometry geometry;
  Pass pass = Pass::forward;
  Stored first = {}, second = {}, result = {DType::i32};
  Integers integers = Integers::any;
  Scales scales = Scales::usual;
  Entries weight_scales = Entries::channel, weight_zero_points = Entries::channel;
  bool symmetric_weights = false;  // their zero points are 0, or 128 in u8
  bool broadcasts = false;         // each array that is read has a stride of zero

  // A result of i32 ignores these.
  std::optional<Stored> bias = {}, residual = {};
  Activation activation = {};
  bool non_finite_bias = false;
};

inline std::string describe(const Int8Case& c) {
  const Geometry& g = c.geometry;
  const auto number = [](auto choice) { return static_cast<int>(choice); };
  const auto stored = [](const std::optional<Int8Case::Stored>& array) {
    return array ? text(name(array->dtype), ":", name(array->layout)) : "none";
  };
  std::string s =
      text("pass=", c.pass == Pass::forward ? "forward" : "backward_input", " batch=", g.batch,
           " groups=", g.groups, " in=", g.in, " out=", g.out, " mode=", number(g.mode));
  for (const Axis& a : g.axes) {
    s += text("\n     size=", a.size, " taps=", a.taps, " before=", a.before, " after=", a.after,
              " stride=", a.stride, " dilation=", a.dilation, " outputs=", a.outputs());
  }
  return text(s, "\n     first=", stored(c.first), " second=", stored(c.second),
              " result=", stored(c.result), " bias=", stored(c.bias),
              " residual=", stored(c.residual), " activation=", traits_of(c.activation).name,
              "\n     integers=", number(c.integers), " scales=", number(c.scales),
              " weight_scales=", number(c.weight_scales),
              " weight_zero_points=", number(c.weight_zero_points),
              c.symmetric_weights ? " symmetric_weights" : "", c.broadcasts ? " broadcasts" : "",
              c.non_finite_bias ? " non_finite_bias" : "");
}

// The operands of one case, and the result that they must give. The values follow from the case.
class Int8Trial {
 public:
  explicit Int8Trial(const Int8Case& c)
      : case_(c),
        context_(describe(c)),
        random_(describe(c)),
        guard_(random_.pick({Guard::after, Guard::before})),
        shape_(c.pass == Pass::forward ? c.geometry.y_shape() : c.geometry.x_shape()),
        pixels_(size_of({shape_.begin() + 2, shape_.end()})) {
    describe_problem();
    draw_operands();
    if (c.result.dtype != DType::i32) draw_epilogue();
  }

  // Calls `run(problem, pass, arrays, epilogue, quantizations)` on a new result, which it checks
  // and returns. It may be called again, as for another algorithm.
  template <class Run>
  Values check(const Run& run) const {
    const Tensor result(shape_, case_.result.dtype, case_.result.layout, guard_);
    run(problem_, case_.pass, ConvArrays{result, first_, second_}, epilogue_, quantizations_);
    const Values actual = result.values();
    for (Index i = 0; i < std::ssize(actual); ++i) {
      const auto [least, most] = allowed(i);
      if (std::isnan(least) ? std::isnan(actual[i]) : least <= actual[i] && actual[i] <= most) {
        continue;
      }
      FAIL("element ", i, ", of channel ", channel_of(i), " and with the sum ", sums_[i], ", is ",
           actual[i], ", and not from ", least, " to ", most);
    }
    return actual;
  }

 private:
  using Entries = Int8Case::Entries;
  using Integers = Int8Case::Integers;
  using Scales = Int8Case::Scales;

  struct Range {
    double least, most;
  };

  static Range range_of(DType dtype) {
    return dtype == DType::i8 ? Range{-128, 127} : Range{0, 255};
  }

  // The element at `index`, in C order.
  static double element(const Array& array, Index index) {
    Index offset = 0;
    for (int axis = array.rank - 1; axis >= 0; index /= array.shape[axis--]) {
      offset += index % array.shape[axis] * array.strides[axis];
    }
    return read_number(array.at(offset), array.dtype);
  }

  static double entry(const Array& array, Index channel) {
    return element(array, channel % array.size());
  }

  Index channel_of(Index index) const { return index / pixels_ % shape_[1]; }

  // A read-only array whose element i is `value(i)`, unless it is broadcast.
  template <class Value>
  Array make(const Shape& shape, Int8Case::Stored stored, const Value& value) {
    Values values(size_of(shape));
    for (Index i = 0; i < std::ssize(values); ++i) values[i] = value(i);
    Tensor& tensor = tensors_.emplace_back(shape, stored.dtype, stored.layout, guard_);
    tensor.assign(values).make_read_only();
    Array array = tensor;
    if (case_.broadcasts && array.rank > 0) array.strides[random_.between(0, array.rank - 1)] = 0;
    return array;
  }

  template <class Value>
  Array make_entries(Entries entries, DType dtype, const Value& value) {
    const Index groups = entries == Entries::channel ? 1 : case_.geometry.groups;
    const Index count = entries == Entries::one ? 1 : std::max<Index>(shape_[1] / groups, 1);
    const Shape shape = count == 1 && random_.one_in(2) ? Shape{} : Shape{count};
    return make(shape, {dtype, random_.pick({Layout::c_order, Layout::scattered})}, value);
  }

  double any_integer(DType dtype) {
    return range_of(dtype).least + static_cast<double>(random_.between(0, 255));
  }

  // The zero point of an operand, or with `zero_point` one of its values.
  double draw_integer(DType dtype, bool is_weight, std::optional<double> zero_point = {}) {
    const auto [least, most] = range_of(dtype);
    if (is_weight && !zero_point && case_.symmetric_weights) return least + 128;
    const bool is_negative = is_weight && case_.integers == Integers::most_negative;
    switch (case_.integers) {
      case Integers::small:
        if (!zero_point) break;
        return std::clamp(*zero_point + static_cast<double>(random_.between(-3, 3)), least, most);
      case Integers::extremes:
        return random_.pick({least, most});
      case Integers::most_positive:
      case Integers::most_negative:
        return zero_point.has_value() != is_negative ? most : least;
      case Integers::any:
        break;
    }
    return any_integer(dtype);
  }

  // Draws an operand and its zero points, and returns the differences of the two.
  template <class Channel>
  Values draw_operand(const Shape& shape, bool is_weight, const Channel& channel_of_element) {
    const Int8Case::Stored stored = is_weight ? case_.second : case_.first;
    Array& array = is_weight ? second_ : first_;
    Array& zero_points = (is_weight ? quantizations_.second : quantizations_.first).zero_point;
    zero_points = make_entries(is_weight ? case_.weight_zero_points : Entries::one, DType::i32,
                               [&](Index) { return draw_integer(stored.dtype, is_weight); });
    const auto zero_point = [&](Index i) { return entry(zero_points, channel_of_element(i)); };
    array = make(shape, stored,
                 [&](Index i) { return draw_integer(stored.dtype, is_weight, zero_point(i)); });
    Values differences(size_of(shape));
    for (Index i = 0; i < std::ssize(differences); ++i) {
      differences[i] = element(array, i) - zero_point(i);
    }
    return differences;
  }

  void describe_problem() {
    problem_ = {DType::i32, case_.geometry.groups, case_.geometry.mode};
    for (int i = 0; const Axis& axis : case_.geometry.axes) {
      problem_.stride[i] = axis.stride;
      problem_.dilation[i] = axis.dilation;
      problem_.before[i] = axis.before;
      problem_.after[i++] = axis.after;
    }
  }

  void draw_operands() {
    const Geometry& g = case_.geometry;
    const bool is_forward = case_.pass == Pass::forward;
    const Shape w_shape = g.w_shape();
    const Index taps = size_of({w_shape.begin() + 2, w_shape.end()});
    const Values data = draw_operand(is_forward ? g.x_shape() : g.y_shape(), /*is_weight=*/false,
                                     [](Index) { return 0; });
    const Values weights = draw_operand(w_shape, /*is_weight=*/true, [&](Index i) {
      const Index row = i / taps / g.in, column = i / taps % g.in;
      return is_forward ? row : row / g.out * g.in + column;
    });
    // Every partial sum is a whole number far below 2^53, so the reference's doubles are exact.
    const Values sums = reference_conv(g, case_.pass, data, weights, data);
    sums_.assign(sums.begin(), sums.end());
  }

  // A scale near `size`, as far as a positive float can be.
  double scale_near(double size) {
    size = std::clamp(size, 0x1p-140, 0x1p126);
    return case_.scales == Scales::ties ? std::exp2(std::ilogb(size))
                                        : size * (0.5 + random_.uniform());
  }

  Quantization draw_quantization(DType dtype, double step) {
    return {make_entries(Entries::one, DType::f32, [&](Index) { return scale_near(step); }),
            make_entries(Entries::one, DType::i32, [&](Index) { return any_integer(dtype); })};
  }

  double scaled_sum_unit(Index channel) const {
    return entry(quantizations_.first.scale, 0) * entry(quantizations_.second.scale, channel);
  }

  // The largest results are near `size`: at 8, each activation bends among them.
  void draw_epilogue() {
    double largest = 1;
    for (const Index sum : sums_) largest = std::max(largest, std::abs(static_cast<double>(sum)));
    const double size = case_.scales == Scales::extreme ? random_.pick({0x1p-135, 0x1p132}) : 8;
    const auto operand_scale = [&](Index) { return scale_near(std::sqrt(size / largest)); };
    quantizations_.first.scale = make_entries(Entries::one, DType::f32, operand_scale);
    quantizations_.second.scale = make_entries(case_.weight_scales, DType::f32, operand_scale);

    const bool has_ties = case_.scales == Scales::ties;
    const bool cancels = case_.scales == Scales::cancelling && case_.bias && !sums_.empty();
    const double step = has_ties ? 2 * scaled_sum_unit(0) : cancels ? size * 0x1p-26 : size / 128;
    const auto addend = [&](Index) {
      return step *
             (has_ties ? static_cast<double>(random_.between(-9, 9)) : 30 * random_.normal());
    };
    if (case_.bias) {
      epilogue_.bias = make({shape_[1]}, *case_.bias, [&](Index c) {
        if (case_.non_finite_bias && c % 2 == 0) {
          return random_.pick<double>({NAN, INFINITY, -INFINITY});
        }
        return addend(c) - (cancels ? sums_[c * pixels_] * scaled_sum_unit(c) : 0);
      });
    }
    if (case_.residual && is_floating(case_.residual->dtype)) {
      epilogue_.residual = make(shape_, *case_.residual, addend);
    } else if (case_.residual) {
      const DType dtype = case_.residual->dtype;
      epilogue_.residual = make(shape_, *case_.residual, [&](Index) { return any_integer(dtype); });
      quantizations_.residual = draw_quantization(dtype, step / 2);
    }
    epilogue_.activation = case_.activation;
    if (!is_floating(case_.result.dtype)) {
      quantizations_.result = draw_quantization(case_.result.dtype, step);
    }
  }

  double residual_at(Index i) const {
    if (!epilogue_.residual.data) return 0;
    const auto& [scale, zero_point] = quantizations_.residual;
    const double value = element(epilogue_.residual, i);
    return scale.data ? (value - entry(zero_point, 0)) * entry(scale, 0) : value;
  }

  // The values that element i of the result may have.
  Range allowed(Index i) const {
    const DType dtype = case_.result.dtype;
    const auto sum = static_cast<double>(sums_[i]);
    if (dtype == DType::i32) return {sum, sum};
    const double unit = scaled_sum_unit(channel_of(i)), residual = residual_at(i);
    const double bias = epilogue_.bias.data ? entry(epilogue_.bias, channel_of(i)) : 0;
    const double value = activated(std::fma(sum, unit, bias) + residual, case_.activation);
    const bool is_clamp = traits_of(case_.activation).is_clamp;
    if (is_floating(dtype)) {
      // A few roundings of the largest term, in double or in float.
      const double terms = std::abs(sum * unit) + std::abs(bias) + std::abs(residual) + !is_clamp;
      const double error = dtype == DType::f64 ? 1e-15 * terms : 1e-6 * terms + 0x1p-148;
      const double slack = std::isfinite(error) ? error : 0;
      return {rounded(value - slack, dtype), rounded(value + slack, dtype)};
    }
    const double steps = std::isnan(value) ? 0 : value / entry(quantizations_.result.scale, 0);
    const double slack = case_.scales == Scales::ties && is_clamp ? 0 : 1e-3;
    const auto quantized = [&](double unrounded) {
      return std::clamp(std::nearbyint(unrounded) + entry(quantizations_.result.zero_point, 0),
                        range_of(dtype).least, range_of(dtype).most);
    };
    return {quantized(steps - slack), quantized(steps + slack)};
  }

  const Int8Case case_;
  Context context_;
  Random random_;
  Guard guard_;
  Shape shape_;  // of the result
  Index pixels_;
  std::deque<Tensor> tensors_;
  ConvProblem problem_;
  Array first_, second_;
  Epilogue epilogue_;
  Quantizations quantizations_;
  std::vector<Index> sums_;
};

// Anything that a problem can describe, with few channels and little work.
inline Geometry small_int8_geometry(Random& random) {
  const Index axes = random.pick({0, 1, 1, 2, 2, 2, 3, 4, 5, 6});
  for (;;) {
    const Index channels = random.pick({1, 4, 20, 20, 70});
    Geometry g{random.between(1, 3), random.between(1, channels), random.between(1, channels),
               random.pick({1, 1, 2, 3})};
    if (axes > 0 && random.one_in(4)) g.mode = static_cast<PaddingMode>(random.between(1, 4));
    const Index least_padding = g.mode == PaddingMode::zeros && random.one_in(4) ? -2 : 0;
    Index work = g.batch * g.groups * (g.in + g.out + 20);
    for (Index i = 0; i < axes; ++i) {
      Axis axis{random.between(1, axes == 1 ? 150 : 24 / axes),
                random.between(1, axes > 3 ? 2 : random.pick({3, 3, 7})),
                random.between(least_padding, axes > 3 ? 1 : 3),
                random.between(0, axes > 3 ? 1 : 3),
                random.pick<Index>({1, 1, 1, 2, 2, 3, 4}),
                random.pick<Index>({1, 1, 1, 1, 2, 3}),
                random.one_in(4) ? random.between(-2, 3) : 0};
      while (axis.outputs() == 0) ++axis.extra;
      g.axes.push_back(axis);
      work *= std::max(axis.size, axis.outputs()) * axis.taps;
    }
    if (work < 60000) return g;
  }
}

enum class Int8Family { pointwise, dense_3x3, stem, grouped, depthwise, few_rows };

constexpr Int8Family kInt8Families[] = {Int8Family::pointwise, Int8Family::dense_3x3,
                                        Int8Family::stem,      Int8Family::grouped,
                                        Int8Family::depthwise, Int8Family::few_rows};

// A layer as networks have them, with up to about `channels` channels and `side` pixels a side.
inline Geometry network_int8_geometry(Random& random, Int8Family family, Index channels = 160,
                                      Index side = 30) {
  const auto many = [&] {
    const Index count = random.between(channels / 8 + 1, channels);
    return random.one_in(2) ? count : (count + 15) / 16 * 16;
  };
  const auto image = [&](Index taps) {
    const Index stride = random.pick({1, 1, 2});
    return std::vector{same(random.between(3, side), taps, stride),
                       same(random.between(3, side), taps, stride)};
  };
  const Index batch = random.between(1, 2);
  switch (family) {
    case Int8Family::pointwise:
      return {batch, many(), many(), 1, image(1)};
    case Int8Family::dense_3x3:
      return {batch, many(), many(), 1, image(3)};
    case Int8Family::stem:
      return {batch, 3, many(), 1, image(random.pick({3, 7}))};
    case Int8Family::grouped:
      return {batch, many() / 4 + 1, many() / 4 + 1, random.between(2, 4), image(3)};
    case Int8Family::depthwise:
      return {batch, 1, random.pick({1, 1, 1, 2}), many(), image(random.pick({3, 3, 5}))};
    case Int8Family::few_rows:
      break;
  }
  return {random.between(1, 8), 8 * many(), many()};
}

// Any pass, types, layouts, values and epilogue that the geometry allows.
inline Int8Case any_int8_case(Random& random, const Geometry& g) {
  using Entries = Int8Case::Entries;
  using Integers = Int8Case::Integers;
  using Scales = Int8Case::Scales;
  const Layout usual = random.pick({Layout::c_order, Layout::channels_last});
  const auto stored = [&](DType dtype) {
    const Layout any = kLayouts[random.between(0, std::ssize(kLayouts) - 1)];
    return Int8Case::Stored{dtype, random.one_in(4) ? any : usual};
  };
  const auto eight_bits = [&] { return random.pick({DType::i8, DType::u8}); };
  const auto any_float = [&] { return kFloatTypes[random.between(0, 3)]; };
  const auto entries = [&] {
    return random.pick({Entries::one, Entries::channel_of_a_group, Entries::channel});
  };

  Int8Case c{g};
  if (g.mode == PaddingMode::zeros && random.one_in(3)) c.pass = Pass::backward_input;
  Index products = c.pass == Pass::forward ? g.in : g.out;
  for (const Axis& axis : g.axes) products *= axis.taps;
  c.first = stored(eight_bits());
  c.second = stored(eight_bits());
  c.result = stored(random.one_in(2) ? eight_bits() : any_float());
  c.integers = random.pick({Integers::any, Integers::any, Integers::any, Integers::extremes});
  c.weight_scales = entries();
  c.weight_zero_points = entries();
  c.symmetric_weights = random.one_in(2);
  c.broadcasts = random.one_in(10);
  if (products <= kLongestInt32Sum && random.one_in(3)) {
    c.result.dtype = DType::i32;
    return c;
  }
  if (!random.one_in(4)) c.bias = stored(random.one_in(2) ? DType::f32 : any_float());
  if (random.one_in(3)) c.residual = stored(random.one_in(2) ? eight_bits() : any_float());
  if (random.one_in(2)) {
    c.activation = {kActivations[random.between(0, kActivationCount - 1)].kind, 0.25};
  }
  if (!is_floating(c.result.dtype) && random.one_in(4)) {
    c.scales = random.pick({Scales::extreme, Scales::cancelling});
  }
  return c;
}

// The largest sums that an int32 holds, and longer ones, in each mix of types and each pass.
inline std::vector<Int8Case> long_int8_cases() {
  std::vector<Int8Case> cases;
  const auto add = [&](Index channels, const std::vector<Axis>& axes, DType result) {
    for (const Pass pass : {Pass::forward, Pass::backward_input}) {
      for (const bool is_negative : {false, true}) {
        Int8Case c{{1, channels, 2, 1, axes}, pass};
        if (pass == Pass::backward_input) std::swap(c.geometry.in, c.geometry.out);
        c.first.dtype = pass == Pass::forward ? DType::u8 : DType::i8;
        c.second.dtype = is_negative ? DType::i8 : DType::u8;
        c.result.dtype = result;
        c.integers =
            is_negative ? Int8Case::Integers::most_negative : Int8Case::Integers::most_positive;
        cases.push_back(c);
      }
    }
  };
  add(kLongestInt32Sum, {}, DType::i32);
  add(kLongestInt32Sum + 1, {}, DType::f64);
  add(7500, {same(3, 3), same(3, 3)}, DType::f64);  // past 2^32, and with padding
  return cases;
}

// Each type of result with each activation and each type of residual, and the hard roundings.
inline std::vector<Int8Case> epilogue_int8_cases() {
  using Scales = Int8Case::Scales;
  constexpr DType kTypes[] = {DType::i8,  DType::u8,  DType::f32,
                              DType::f64, DType::f16, DType::bf16};
  std::vector<Int8Case> cases;
  for (const DType result : kTypes) {
    for (const Layout layout : {Layout::c_order, Layout::channels_last}) {
      const auto add = [&]() -> Int8Case& {
        return cases.emplace_back(Int8Case{.geometry = {1, 5, 19, 1, {same(21, 3)}},
                                           .first = {DType::u8, layout},
                                           .result = {result, layout},
                                           .bias = Int8Case::Stored{DType::f32}});
      };
      for (const ActivationTraits& row : kActivations) add().activation = {row.kind, 0.25};
      for (const DType residual : kTypes) add().residual = {residual, Layout::channels_last};
      add().non_finite_bias = true;
      Int8Case& ties = add();
      ties.scales = Scales::ties;
      ties.integers = Int8Case::Integers::small;
      for (const Scales scales : {Scales::extreme, Scales::cancelling}) {
        for (const DType bias : {DType::f32, DType::f64}) {
          Int8Case& c = add();
          c.scales = scales;
          c.bias = {bias};
          if (scales != Scales::cancelling) continue;
          // All sums of a channel are then equal, and so all of them cancel.
          c.integers = Int8Case::Integers::most_positive;
          c.geometry = {1, 200, 19, 1, {valid(21, 3)}};
        }
      }
    }
  }
  return cases;
}

// Layers with no results, and with sums of no products.
inline std::vector<Int8Case> empty_int8_cases() {
  std::vector<Int8Case> cases;
  for (const Geometry& g :
       {Geometry{0, 3, 4, 1, {same(5, 3)}}, Geometry{2, 0, 4, 1, {same(5, 3)}}, Geometry{2, 3, 0},
        Geometry{2, 3, 4, 1, {{0, 2, 2, 2}}}, Geometry{2, 3, 4, 1, {valid(2, 3)}}}) {
    for (const Pass pass : {Pass::forward, Pass::backward_input}) {
      for (const DType result : {DType::i32, DType::f32, DType::u8}) {
        cases.push_back({.geometry = g,
                         .pass = pass,
                         .result = {result},
                         .bias = Int8Case::Stored{DType::f32},
                         .residual = Int8Case::Stored{DType::i8}});
      }
    }
  }
  return cases;
}

}  // namespace convops::test
