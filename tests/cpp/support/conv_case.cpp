#include "support/conv_case.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "conv/plan.h"
#include "core/threads.h"
#include "support/harness.h"

namespace convops::test {
namespace {

using test::name;

const char* name(Pass pass) {
  constexpr const char* kNames[] = {"forward", "backward_input", "backward_weight"};
  return kNames[static_cast<int>(pass)];
}

std::string describe(const Storage& storage) {
  return text(name(storage.dtype), ":", name(storage.layout));
}

std::string describe(const ConvCase& c) {
  constexpr const char* kModes[] = {"zeros", "reflect", "symmetric", "replicate", "circular"};
  constexpr const char* kData[] = {"whole", "normal", "non_finite", "non_finite_weights"};
  const Geometry& g = c.geometry;
  std::string s = text("batch=", g.batch, " groups=", g.groups, " in=", g.in, " out=", g.out,
                       " axes=", g.axes.size(), " mode=", kModes[static_cast<int>(g.mode)]);
  for (const Axis& a : g.axes) {
    s += text("\n     size=", a.size, " taps=", a.taps, " before=", a.before, " after=", a.after,
              " stride=", a.stride, " dilation=", a.dilation, " outputs=", a.outputs());
  }
  s += text("\n     arithmetic=", name(c.arithmetic), " x=", describe(c.x), " w=", describe(c.w),
            " y=", describe(c.y), " data=", kData[static_cast<int>(c.data)]);
  if (c.bias) s += " bias=" + describe(*c.bias);
  if (c.residual) s += " residual=" + describe(*c.residual);
  if (c.activation.kind != Activation::none)
    s += text(" activation=", traits_of(c.activation).name);
  if (c.log_quantize) s += " log_quantize";
  if (c.accumulate) s += " accumulate";
  return s;
}

bool is_direct(const std::string& algorithm) {
  return !algorithm.empty() && !algorithm.starts_with("winograd") && !algorithm.starts_with("fft");
}

struct ForcedAlgorithm {
  explicit ForcedAlgorithm(const std::string& algorithm) { cpu::force_conv_algorithm(algorithm); }
  ~ForcedAlgorithm() { cpu::force_conv_algorithm(""); }
};

struct Operand {
  Shape shape;
  Storage storage;
  Guard guard;
  Values values;
  Tensor tensor{shape, storage.dtype, storage.layout, guard};
};

// The operands and the expected result of one pass.
class PassCheck {
 public:
  PassCheck(const ConvCase& c, Pass pass, Guard guard, const std::string& seed)
      : case_(c),
        pass_(pass),
        random_(seed),
        x_{c.geometry.x_shape(), c.x, guard},
        w_{c.geometry.w_shape(), c.w, guard},
        y_{c.geometry.y_shape(), c.y, guard},
        result_(pass == Pass::forward          ? y_
                : pass == Pass::backward_input ? x_
                                               : w_),
        data_(pass == Pass::backward_input ? y_ : x_),
        weights_(pass == Pass::backward_weight ? y_ : w_) {}

  // The empty name leaves the choice to the cost model.
  std::vector<std::string> algorithms() const {
    const auto candidates = [&](bool direct) {
      return cpu::conv_candidates(problem_of(case_, direct), pass_, x_.tensor, w_.tensor,
                                  y_.tensor);
    };
    for (const auto& candidate : candidates(true)) CHECK(is_direct(candidate.algorithm));
    std::vector<std::string> names;
    const auto all = candidates(false);
    for (const auto& [algorithm, cycles] : all) {
      // A large layer would spend most of its time in an algorithm that is never picked for it.
      const bool hopeless =
          case_.only_algorithm.empty() && cycles > 2e7 && cycles > 20 * all[0].cycles;
      if (!hopeless && algorithm.starts_with(case_.only_algorithm)) names.push_back(algorithm);
    }
    if (!case_.only_algorithm.empty()) {
      const bool serves_pass =
          (pass_ == Pass::forward || case_.only_algorithm != "dot_windows") &&
          (pass_ == Pass::backward_input || case_.only_algorithm != "gemm_taps");
      CHECK_EQ(!names.empty(), serves_pass);
      return names;
    }
    if (names.empty() || case_.data != Data::whole) names.emplace_back();
    return names;
  }

  void check(const std::string& algorithm) {
    if (!expected_) prepare();
    const ForcedAlgorithm forced(algorithm);
    const bool direct = is_direct(algorithm);
    std::optional<Values> first;
    for (const int threads : case_.threads) {
      const Context context(text("threads=", threads));
      set_num_threads(threads);
      const Values values = run(direct);
      if (first) {
        const Context same("the bits of the first thread count");
        check_close(values, *first, 0, 0, result_.shape);
        CHECK(values.empty() || case_.data != Data::normal ||
              std::memcmp(values.data(), first->data(), values.size() * sizeof(double)) == 0);
      } else {
        compare(*(first = values), direct);
      }
    }
    if (!case_.constant_weights || pass_ == Pass::backward_weight) return;
    const auto weights = std::make_shared<cpu::SharedWeights>();
    std::optional<cpu::ConvPlan> plan;
    for (const char* use : {"packing constant weights", "reusing constant weights"}) {
      const Context context(use);
      Tensor out(result_.shape, result_.storage.dtype, result_.storage.layout, result_.guard);
      if (case_.accumulate) out.assign(result_.values);
      const ConvArrays arrays{out, data_.tensor, w_.tensor};
      if (!plan) plan.emplace(problem_of(case_, direct), pass_, arrays, epilogue_, weights);
      CHECK(plan->serves(arrays, epilogue_));
      plan->run(arrays, epilogue_);
      compare(out.values(), direct);
    }
  }

 private:
  void draw(Operand& operand, bool with_non_finite = false) {
    const Index size = size_of(operand.shape);
    operand.values = case_.data == Data::normal
                         ? rounded(random_.normals(size), operand.storage.dtype)
                         : random_.whole_numbers(size);
    for (Index n = with_non_finite && size > 0 ? random_.between(1, 3) : 0; n > 0; --n) {
      // The first and last elements are where a kernel's spare lanes would meet them.
      const Index place = random_.pick<Index>(
          {0, size - 1, random_.between(0, size - 1), random_.between(0, size - 1)});
      operand.values[place] = random_.pick<double>({NAN, INFINITY, -INFINITY});
    }
    operand.tensor.assign(operand.values).make_read_only();
  }

  void prepare() {
    draw(data_, case_.data == Data::non_finite);
    draw(weights_, case_.data == Data::non_finite_weights);
    if (case_.log_quantize) {
      for (Values* values : {&data_.values, &weights_.values}) {
        for (double& v : *values)
          v = std::copysign(std::min(std::exp2(std::round(std::log2(std::abs(v)))), 1.0), v);
      }
    }
    epilogue_.accumulate = case_.accumulate;
    if (case_.accumulate) draw(result_);
    if (pass_ == Pass::forward ||
        (pass_ == Pass::backward_input && case_.geometry.mode == PaddingMode::zeros)) {
      const auto add = [&](std::optional<Operand>& operand, const Shape& shape, Storage storage) {
        draw(operand.emplace(shape, storage, result_.guard));
        return operand->tensor.array();
      };
      if (case_.bias) epilogue_.bias = add(bias_, {result_.shape[1]}, *case_.bias);
      if (case_.residual) epilogue_.residual = add(residual_, result_.shape, *case_.residual);
      epilogue_.activation = case_.activation;
    }

    Values sums = reference_conv(case_.geometry, pass_, x_.values, w_.values, y_.values);
    scale_ = typical_largest_sum();
    for (Index i = 0; i < std::ssize(sums); ++i) {
      double& sum = sums[i];
      if (std::isfinite(sum)) scale_ = std::max(scale_, std::abs(sum));
      if (bias_) sum += bias_->values[index_along(result_, 1, i)];
      if (residual_) sum += residual_->values[i];
      sum = activated(sum, epilogue_.activation) + (case_.accumulate ? result_.values[i] : 0);
    }
    expected_ = std::move(sums);
  }

  // In a small result, cancellation could leave no value of the size that the errors follow.
  double typical_largest_sum() const {
    const Geometry& g = case_.geometry;
    const Index products =
        size_of(y_.shape) * size_of({w_.shape.begin() + 2, w_.shape.end()}) * g.in;
    const Index terms = products / std::max<Index>(size_of(result_.shape), 1) + 1;
    return 3 * std::sqrt(static_cast<double>(terms)) * (case_.data == Data::normal ? 1 : 4);
  }

  static Index index_along(const Operand& operand, int axis, Index flat) {
    for (int inner = axis + 1; inner < std::ssize(operand.shape); ++inner) {
      flat /= operand.shape[inner];
    }
    return flat % operand.shape[axis];
  }

  Values run(bool direct) const {
    const ConvProblem problem = problem_of(case_, direct);
    Tensor out(result_.shape, result_.storage.dtype, result_.storage.layout, result_.guard);
    if (case_.accumulate) out.assign(result_.values);
    if (pass_ == Pass::forward) {
      cpu::conv_forward(problem, x_.tensor, w_.tensor, out, epilogue_);
    } else if (pass_ == Pass::backward_input) {
      cpu::conv_backward_input(problem, y_.tensor, w_.tensor, out, epilogue_);
    } else {
      cpu::conv_backward_weight(problem, y_.tensor, x_.tensor, out, case_.accumulate);
    }
    return out.values();
  }

  // Zero padding times a non-finite weight may count as NaN, in the channels that it feeds.
  void excuse_padding(Values& actual, const Values& expected) const {
    const Geometry& g = case_.geometry;
    if (pass_ != Pass::backward_input && !g.reads_zero_padding()) return;
    for (Index k = 0; k < std::ssize(weights_.values); ++k) {
      if (std::isfinite(weights_.values[k])) continue;
      const Index row = index_along(weights_, 0, k), column = index_along(weights_, 1, k);
      const Index channel = pass_ == Pass::forward          ? row
                            : pass_ == Pass::backward_input ? row / g.out * g.in + column
                                                            : column;
      const int axis = pass_ == Pass::backward_weight ? 0 : 1;
      for (Index i = 0; i < std::ssize(actual); ++i) {
        if (std::isnan(actual[i]) && index_along(result_, axis, i) == channel) {
          actual[i] = expected[i];
        }
      }
    }
  }

  void compare(Values actual, bool direct) const {
    const DType stored = result_.storage.dtype;
    const bool exact =
        direct && case_.data != Data::normal && epilogue_.activation.kind < Activation::sigmoid;
    const Values expected = exact ? rounded(*expected_, stored) : *expected_;
    if (case_.data == Data::non_finite_weights) excuse_padding(actual, expected);
    if (exact) return check_close(actual, expected, 0, 0, result_.shape);
    const double bound =
        case_.arithmetic == DType::f64 ? (direct ? 1e-13 : 1e-12) : (direct ? 1e-5 : 5e-5);
    // The smallest float16 is 2^-24, and rounding to `stored` may cost half a place.
    const double underflow = stored == DType::f16 ? 0x1p-24 : stored == DType::f64 ? 0 : 0x1p-126;
    check_close(actual, expected, bound * scale_ + underflow, 0.51 * epsilon(stored),
                result_.shape);
  }

  const ConvCase& case_;
  Pass pass_;
  Random random_;
  Operand x_, w_, y_;
  Operand &result_, &data_, &weights_;  // the roles that x, w and y play in this pass
  std::optional<Operand> bias_, residual_;
  Epilogue epilogue_;
  std::optional<Values> expected_;
  double scale_ = 0;
};

}  // namespace

ConvCase plain_case(const Geometry& geometry, DType dtype, Layout layout) {
  return {geometry, dtype, {dtype, layout}, {dtype, Layout::c_order}, {dtype, layout}};
}

ConvProblem problem_of(const ConvCase& c, bool direct) {
  ConvProblem problem{c.arithmetic, c.geometry.groups, c.geometry.mode, direct, c.log_quantize};
  for (int i = 0; const Axis& axis : c.geometry.axes) {
    problem.stride[i] = axis.stride;
    problem.dilation[i] = axis.dilation;
    problem.before[i] = axis.before;
    problem.after[i++] = axis.after;
  }
  return problem;
}

void check_conv(const ConvCase& conv_case) {
  const std::string description = describe(conv_case);
  const Guard guard = Random(description).one_in(3) ? Guard::before : Guard::after;
  const Context context(text(description, " ", name(guard)));
  for (const Pass pass : {Pass::forward, Pass::backward_input, Pass::backward_weight}) {
    const Context pass_context(text("pass=", name(pass)));
    PassCheck pass_check(conv_case, pass, guard, description + name(pass));
    for (const std::string& algorithm : pass_check.algorithms()) {
      const std::string label = algorithm.empty() ? "auto" : algorithm;
      const Context algorithm_context("algorithm=" + label);
      if (!selected()) continue;
      pass_check.check(algorithm);
      tally(text(label, ", ", name(pass)));
    }
  }
}

}  // namespace convops::test
