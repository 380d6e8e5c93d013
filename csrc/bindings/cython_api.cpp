#include "bindings/cython_api.h"

#include <algorithm>
#include <cstdio>
#include <exception>

#include "bindings/client_types.h"
#include "conv/conv.h"
#include "core/float_mode.h"
#include "core/scratch.h"
#include "elementwise/elementwise.h"
#include "kernels/quantize.h"
#include "ops/quantize.h"

namespace convops::client {
namespace {

thread_local char error_text[400];

const char* last_error() noexcept { return error_text; }

int fail(Status status, const char* message) {
  std::snprintf(error_text, sizeof error_text, "%s", message);
  return status;
}

template <class Call>
int status_of(const Call& call) noexcept {
  try {
    const DefaultFloatMode float_mode;
    call();
    return kOk;
  } catch (const Refusal& refusal) {
    return fail(refusal.status, refusal.what());
  } catch (const std::bad_alloc&) {
    return fail(kOutOfMemory, "out of memory");
  } catch (const std::exception& error) {
    return fail(kFailed, error.what());
  }
}

DType arithmetic_of(const Array& a, const Array& b) {
  return a.dtype == DType::f64 || b.dtype == DType::f64 ? DType::f64 : DType::f32;
}

// Calls `compute(target, accumulate)`, by way of a temporary if the result overlaps an operand.
template <class Compute>
void deliver(DType arithmetic, const Array& result, bool accumulate,
             std::initializer_list<Array> operands, const Compute& compute) {
  if (std::ranges::none_of(operands, [&](const Array& a) { return may_overlap(a, result); })) {
    return compute(result, accumulate);
  }
  const Scratch<char> memory(result.size() * item_size(arithmetic));
  Array temporary{memory.data(), arithmetic, result.rank};
  Index stride = 1;
  for (int a = result.rank - 1; a >= 0; stride *= result.shape[a--]) {
    temporary.shape[a] = result.shape[a];
    temporary.strides[a] = stride;
  }
  compute(temporary, false);
  Epilogue epilogue;
  epilogue.accumulate = accumulate;
  cpu::apply_epilogue(arithmetic, temporary, result, epilogue);
}

void forward(Problem problem, const Array& x, const Array& w, const RawArray& b, const Array& y) {
  check_conv_shapes(problem.conv, {"x", x}, {"w", w}, {"y", y});
  Epilogue& epilogue = problem.epilogue;
  if (b.data != nullptr || b.ndim != 0) {
    epilogue.bias = checked_array("b", b);
    check_same_shape({"b", epilogue.bias}, {nullptr, w.dtype, 1, {w.shape[0]}});
  }
  problem.conv.arithmetic = arithmetic_of(x, w);
  deliver(problem.conv.arithmetic, y, epilogue.accumulate, {x, w, epilogue.bias},
          [&](const Array& target, bool accumulate) {
            epilogue.accumulate = accumulate;
            cpu::conv_forward(problem.conv, x, w, target, epilogue);
          });
}

Problem checked_backward(const RawProblem* raw, Named x, Named w, Named y) {
  const Problem problem = checked_problem(raw);
  if (problem.epilogue.activation.kind != Activation::none) {
    throw Refusal{kBadArgument, "a gradient takes no activation; multiply gy by its derivative"};
  }
  check_rank(w, 3, kMaxRank);
  check_conv_shapes(problem.conv, x, w, y);
  return problem;
}

int conv(const RawProblem* problem, RawArray x, RawArray w, RawArray b, RawArray y) noexcept {
  return status_of([&] {
    const Array weights = checked_array("w", w);
    check_rank({"w", weights}, 3, kMaxRank);
    forward(checked_problem(problem), checked_array("x", x), weights, b, checked_result("y", y));
  });
}

int linear(const RawProblem* problem, RawArray x, RawArray w, RawArray b, RawArray y) noexcept {
  return status_of([&] {
    const Array weights = checked_array("w", w);
    check_rank({"w", weights}, 2, 2);
    forward({{}, checked_problem(problem).epilogue}, checked_array("x", x), weights, b,
            checked_result("y", y));
  });
}

int conv_backward_input(const RawProblem* raw, RawArray raw_gy, RawArray raw_w,
                        RawArray raw_gx) noexcept {
  return status_of([&] {
    const Array gy = checked_array("gy", raw_gy), w = checked_array("w", raw_w);
    const Array gx = checked_result("gx", raw_gx);
    Problem problem = checked_backward(raw, {"gx", gx}, {"w", w}, {"gy", gy});
    problem.conv.arithmetic = arithmetic_of(gy, w);
    deliver(problem.conv.arithmetic, gx, problem.epilogue.accumulate, {gy, w},
            [&](const Array& target, bool accumulate) {
              problem.epilogue.accumulate = accumulate;
              cpu::conv_backward_input(problem.conv, gy, w, target, problem.epilogue);
            });
  });
}

int conv_backward_weight(const RawProblem* raw, RawArray raw_gy, RawArray raw_x,
                         RawArray raw_gw) noexcept {
  return status_of([&] {
    const Array gy = checked_array("gy", raw_gy), x = checked_array("x", raw_x);
    const Array gw = checked_result("gw", raw_gw);
    Problem problem = checked_backward(raw, {"x", x}, {"gw", gw}, {"gy", gy});
    problem.conv.arithmetic = arithmetic_of(gy, x);
    deliver(problem.conv.arithmetic, gw, problem.epilogue.accumulate, {gy, x},
            [&](const Array& target, bool accumulate) {
              cpu::conv_backward_weight(problem.conv, gy, x, target, accumulate);
            });
  });
}

int log_quantize(RawArray raw_x, RawArray raw_y, int min_exponent, int max_exponent) noexcept {
  return status_of([&] {
    const Array x = checked_array("x", raw_x), y = checked_result("y", raw_y);
    check_same_shape({"y", y}, x);
    if (min_exponent > max_exponent) {
      throw Refusal{kBadArgument, "min_exponent must be at most max_exponent, " +
                                      std::to_string(max_exponent) + "; got " +
                                      std::to_string(min_exponent)};
    }
    const auto near = [](int e) { return std::clamp(e, kNoMinExponent, -kNoMinExponent); };
    const DType arithmetic = arithmetic_of(x, x);
    const bool in_place =
        x.data == y.data && x.dtype == y.dtype && std::ranges::equal(x.strides, y.strides);
    deliver(arithmetic, y, false, {in_place ? Array{} : x}, [&](const Array& target, bool) {
      cpu::log_quantize(arithmetic, x, target, near(min_exponent), near(max_exponent));
    });
  });
}

}  // namespace

#define ARRAY "__pyx_t_9pyconvops_10cython_api_Array"
#define PROBLEM "__pyx_t_9pyconvops_10cython_api_Problem const *"

std::array<Function, 6> functions() {
  const char* with_three = "int (" PROBLEM ", " ARRAY ", " ARRAY ", " ARRAY ")";
  const char* with_four = "int (" PROBLEM ", " ARRAY ", " ARRAY ", " ARRAY ", " ARRAY ")";
  const auto address = [](auto* function) { return reinterpret_cast<void*>(function); };
  return {{{"conv", with_four, address(conv)},
           {"conv_backward_input", with_three, address(conv_backward_input)},
           {"conv_backward_weight", with_three, address(conv_backward_weight)},
           {"linear", with_four, address(linear)},
           {"log_quantize", "int (" ARRAY ", " ARRAY ", int, int)", address(log_quantize)},
           {"last_error", "char const *(void)", address(last_error)}}};
}

}  // namespace convops::client
