// Plans, and the packed weights that they share, against the definition of a convolution.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "conv/plan.h"
#include "core/isa.h"
#include "core/threads.h"
#include "support/conv_case.h"
#include "support/harness.h"

namespace convops::test {
namespace {

using cpu::ConvPlan;
using cpu::SharedWeights;
using Shared = std::shared_ptr<SharedWeights>;

struct Forced {
  explicit Forced(const std::string& algorithm) { cpu::force_conv_algorithm(algorithm); }
  ~Forced() { cpu::force_conv_algorithm(""); }
};

struct Weights {
  explicit Weights(const Shape& shape, DType dtype = DType::f32)
      : values(rounded(Random("weights").normals(size_of(shape)), dtype)), tensor(shape, dtype) {
    tensor.assign(values).make_read_only();
  }

  const Values values;
  Tensor tensor;
};

// A forward pass or an input gradient, with arrays of its own but for the weights.
class Call {
 public:
  Call(const Geometry& geometry, Pass pass, const Array& w, const std::string& seed = "data",
       DType arithmetic = DType::f32)
      : geometry_(geometry),
        pass_(pass),
        values_(rounded(Random(seed).normals(size_of(shape(true))), DType::f32)),
        data_(shape(true), arithmetic, Layout::channels_last),
        result_(shape(false), arithmetic, Layout::channels_last) {
    problem = problem_of(plain_case(geometry, arithmetic, Layout::channels_last), false);
    arrays = {result_, data_.assign(values_), w};
  }

  ConvPlan plan(Shared shared = nullptr) const {
    return {problem, pass_, arrays, {}, std::move(shared)};
  }

  Values run(const ConvPlan& plan) const {
    CHECK(plan.serves(arrays, {}));
    plan.run(arrays, {});
    return result_.values();
  }

  void check(const Values& result, const Values& w) const {
    check_close(result, reference_conv(geometry_, pass_, values_, w, values_), 5e-3);
  }

  std::vector<cpu::Candidate> candidates() const {
    const bool forward = pass_ == Pass::forward;
    return cpu::conv_candidates(problem, pass_, forward ? data_ : result_, arrays.second,
                                forward ? result_ : data_, /*constant_weights=*/true);
  }

  ConvProblem problem;
  ConvArrays arrays;

 private:
  Shape shape(bool of_data) const {
    return of_data == (pass_ == Pass::forward) ? geometry_.x_shape() : geometry_.y_shape();
  }

  const Geometry geometry_;
  const Pass pass_;
  const Values values_;
  Tensor data_, result_;
};

Geometry dense(Index size, Index batch = 1) {
  return {batch, 24, 40, 1, {same(size, 3), same(size, 3)}};
}
Geometry depthwise(Index size, Index batch = 1) {
  return {batch, 1, 1, 40, {same(size, 3), same(size, 3)}};
}
Geometry long_filter(Index size, Index batch = 1) { return {batch, 2, 2, 1, {same(size, 99)}}; }

TEST(a_plan_serves_new_arrays) {
  // The outer taps of the last geometry are idle, so its filter starts within w.
  for (const Geometry& g : {dense(12), depthwise(12), long_filter(700), dense(1, 5)}) {
    const Weights first(g.w_shape());
    Tensor second(g.w_shape(), DType::f32);
    second.assign(Random("other weights").normals(size_of(g.w_shape())));
    for (const Pass pass : {Pass::forward, Pass::backward_input}) {
      const Call a(g, pass, first.tensor, "a"), b(g, pass, second, "b");
      for (const auto& [algorithm, cycles] : a.candidates()) {
        const Context context(algorithm);
        const Forced forced(algorithm);
        const ConvPlan plan = a.plan();
        a.check(a.run(plan), first.values);
        b.check(b.run(plan), second.values());
      }
    }
  }
}

TEST(a_plan_of_a_weight_gradient_outlives_its_arrays) {
  for (const Geometry& g : {dense(12), depthwise(12), long_filter(700)}) {
    const ConvProblem problem = problem_of(plain_case(g, DType::f32, Layout::c_order), false);
    std::optional<ConvPlan> plan;
    for (const char* seed : {"a", "b"}) {
      Random random(seed);
      Tensor x(g.x_shape(), DType::f32), gy(g.y_shape(), DType::f32), gw(g.w_shape(), DType::f32);
      x.assign(random.normals(size_of(g.x_shape())));
      gy.assign(random.normals(size_of(g.y_shape())));
      const ConvArrays arrays{gw, gy, x};
      if (!plan) plan.emplace(problem, Pass::backward_weight, arrays, Epilogue{});
      CHECK(plan->serves(arrays, {}));
      plan->run(arrays, {});
      check_close(gw.values(),
                  reference_conv(g, Pass::backward_weight, x.values(), {}, gy.values()), 5e-3);
    }
  }
}

TEST(a_plan_refuses_each_kind_of_change) {
  const Geometry g = dense(6);
  const Weights w(g.w_shape());
  const Call call(g, Pass::forward, w.tensor);
  const Tensor channels({40}, DType::f32), residual(g.y_shape(), DType::f32);
  const Epilogue planned{channels, residual, {Activation::leaky_relu, 0.5}};
  set_num_threads(2);
  const ConvPlan plan(call.problem, Pass::forward, call.arrays, planned);

  ConvArrays arrays = call.arrays;
  Epilogue epilogue = planned;
  const auto check_refused = [&] {
    CHECK(!plan.serves(arrays, epilogue));
    arrays = call.arrays;
    epilogue = planned;
    CHECK(plan.serves(arrays, epilogue));
  };
  for (Array* array :
       {&arrays.result, &arrays.first, &arrays.second, &epilogue.bias, &epilogue.residual}) {
    array->dtype = DType::f16;
    check_refused();
    --array->rank;
    check_refused();
    for (int axis = 0; axis < array->rank; ++axis) {
      ++array->shape[axis];
      check_refused();
      ++array->strides[axis];
      check_refused();
    }
  }
  for (Array* optional : {&epilogue.bias, &epilogue.residual}) {
    optional->data = nullptr;
    CHECK(!ConvPlan(call.problem, Pass::forward, arrays, epilogue).serves(arrays, planned));
    check_refused();
  }
  epilogue.activation.kind = Activation::relu;
  check_refused();
  epilogue.activation.slope = 0.25;
  check_refused();
  epilogue.accumulate = true;
  check_refused();

  set_num_threads(3);
  CHECK(!plan.serves(arrays, epilogue));
  set_num_threads(2);
  {
    const Forced forced("gemm_pixels");
    CHECK(!plan.serves(arrays, epilogue));
  }
  const Isa planned_isa = active_isa();
  for (const Isa isa : available_isas()) {
    select_isa(isa_name(isa));
    const bool serves = plan.serves(arrays, epilogue);
    select_isa(isa_name(planned_isa));
    CHECK_EQ(serves, isa == planned_isa);
  }
}

// The count may change between `serves` and `run`.
TEST(a_plan_gives_the_same_bits_on_other_threads) {
  const Geometry g = dense(30, 2);
  const Weights w(g.w_shape());
  const Call call(g, Pass::forward, w.tensor);
  set_num_threads(1);
  const Values expected = call.run(call.plan());
  call.check(expected, w.values);
  for (const auto& [planned, running] : {std::pair{1, 3}, {5, 1}, {5, 2}}) {
    set_num_threads(planned);
    const ConvPlan plan = call.plan();
    const Tensor y(g.y_shape(), DType::f32, Layout::channels_last);
    set_num_threads(running);
    plan.run({y, call.arrays.first, w.tensor}, {});
    check_close(y.values(), expected);
  }
}

TEST(callers_share_plans_and_forms) {
  const Weights w(dense(1).w_shape());
  const Shared shared = std::make_shared<SharedWeights>();
  const Call a(dense(12), Pass::forward, w.tensor, "a"), b(dense(12), Pass::forward, w.tensor, "b");
  const Call c(dense(13), Pass::forward, w.tensor, "c");
  const ConvPlan plan = a.plan(shared);
  Values from_b, from_c;
  std::thread same_plan([&] { from_b = b.run(plan); });
  std::thread same_weights([&] { from_c = c.run(c.plan(shared)); });
  const Values from_a = a.run(plan);
  same_plan.join();
  same_weights.join();
  a.check(from_a, w.values);
  b.check(from_b, w.values);
  c.check(from_c, w.values);
}

TEST(sizes_share_a_form_until_the_last_plan_goes) {
  const struct {
    const char* algorithm;
    Geometry small, large;
  } cases[] = {{"gemm_channels", dense(9), dense(20, 3)},
               {"winograd_6", dense(12), dense(20, 3)},
               {"stencil_channels", depthwise(9), depthwise(20, 3)},
               {"fft", long_filter(700, 2), long_filter(690, 2)}};
  for (const auto& [algorithm, small, large] : cases) {
    const Context context(algorithm);
    const Forced forced(algorithm);
    const Weights w(small.w_shape());
    const Shared shared = std::make_shared<SharedWeights>();
    const Call a(small, Pass::forward, w.tensor), b(large, Pass::forward, w.tensor);

    std::optional<ConvPlan> first = a.plan(shared);
    CHECK_EQ(shared->bytes(), 0);
    a.check(a.run(*first), w.values);
    const Index bytes = shared->bytes();
    CHECK(bytes >= size_of(small.w_shape()) * item_size(DType::f32));

    std::optional<ConvPlan> second = b.plan(shared);
    b.check(b.run(*second), w.values);
    CHECK_EQ(shared->bytes(), bytes);
    first.reset();
    CHECK_EQ(shared->bytes(), bytes);
    b.check(b.run(*second), w.values);
    second.reset();
    CHECK_EQ(shared->bytes(), 0);
    a.check(a.run(a.plan(shared)), w.values);
  }
}

TEST(forms_that_differ_are_counted_apart) {
  const Forced forced("gemm_channels");
  const Geometry g{1, 32, 32, 1, dense(8).axes};
  const Weights w(g.w_shape());
  const Shared shared = std::make_shared<SharedWeights>();
  const Call forward(g, Pass::forward, w.tensor), backward(g, Pass::backward_input, w.tensor);
  const Call wide(g, Pass::forward, w.tensor, "data", DType::f64);
  const Index bytes = size_of(g.w_shape()) * item_size(DType::f32);
  std::vector<ConvPlan> plans;
  for (const auto& [call, total] : {std::pair{&forward, 1}, {&backward, 2}, {&wide, 4}}) {
    call->check(call->run(plans.emplace_back(call->plan(shared))), w.values);
    CHECK_EQ(shared->bytes(), total * bytes);
  }
}

// Part of an array, perhaps with its channels exchanged or its taps reversed.
Array any_view(Random& random, const Array& whole, Index rows) {
  Array view = random.one_in(4) ? whole.swap_axes(0, 1) : whole;
  view = view.slice(0, random.between(0, 1) * (view.shape[0] - rows), rows);
  const int last = view.rank - 1;
  return random.one_in(4) ? view.slice(last, view.shape[last] - 1, view.shape[last], -1) : view;
}

// Plans that would be wrong to share a form meet in one SharedWeights, and all stay alive.
TEST(results_do_not_depend_on_which_forms_exist) {
  Random random("forms");
  for (const Shape& shape :
       {Shape{8, 8, 3, 3}, Shape{8, 8, 6}, Shape{4, 4, 40}, Shape{8, 1, 3, 3}}) {
    for (const DType stored : {DType::f32, DType::f16}) {
      const Weights w(shape, stored);
      const Shared shared = std::make_shared<SharedWeights>();
      std::vector<ConvPlan> plans;
      for (int i = 0; i < repeats(150); ++i) {
        const Array view = shape[1] == 1
                               ? w.tensor.array().slice(0, 4 * random.between(0, 1), 4)
                               : any_view(random, w.tensor, shape[0] / random.between(1, 2));
        const Index groups = shape[1] == 1 ? 4 : random.pick<Index>({1, 1, 2});
        Geometry g{random.between(1, 2), view.shape[1], view.shape[0] / groups, groups};
        for (int a = 2; a < view.rank; ++a) {
          const Index size = random.pick<Index>({1, 2, 5, 12, view.rank == 3 ? 200 : 13});
          Axis axis = same(size, view.shape[a], random.pick<Index>({1, 1, 2, 3}),
                           random.pick<Index>({1, 1, 2, 7}));
          axis.before += random.between(0, 1);
          g.axes.push_back(axis);
        }
        Call call(g, random.pick({Pass::forward, Pass::backward_input}), view, "data",
                  random.one_in(6) ? DType::f64 : DType::f32);
        call.problem.log_quantize = random.one_in(8);
        for (const auto& [algorithm, cycles] : call.candidates()) {
          const Context context(text("taps=", shape.back(), " case=", i, " algorithm=", algorithm));
          const Forced forced(algorithm);
          const Values alone = call.run(call.plan(std::make_shared<SharedWeights>()));
          check_close(call.run(plans.emplace_back(call.plan(shared))), alone);
        }
      }
    }
  }
}

TEST(a_form_is_filled_once_and_again_after_a_failure) {
  for (const Index count : {100, 100'000, 1'000'000}) {
    SharedWeights shared;
    const auto form = shared.form<float>({1}, count);
    CHECK_THROWS(std::runtime_error,
                 form->values([](float*) { throw std::runtime_error("ended"); }));
    CHECK_EQ(shared.bytes(), 0);
    const float* values = form->values([&](float* data) { std::fill_n(data, count, 7.0f); });
    CHECK(values == shared.form<float>({1}, count)->values([](float*) { FAIL("filled twice"); }));
    CHECK_EQ(values[count - 1], 7.0f);
    CHECK_EQ(shared.bytes(), 4 * count);
    CHECK_EQ(shared.form<double>({1}, count)->bytes_held(), 0);
  }
}

// Emulators and TSan cannot start threads in a forked child.
#if !defined(CONVOPS_TEST_EMULATOR) && !defined(__SANITIZE_THREAD__)
template <class Test>
bool holds_in_a_child(const Test& test) {
  const pid_t child = fork();
  if (child == 0) _exit(test() ? 0 : 1);
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(a_forked_child_runs_its_parents_plan) {
  const Weights w(dense(1).w_shape());
  const Call call(dense(20), Pass::forward, w.tensor);
  const ConvPlan plan = call.plan(std::make_shared<SharedWeights>());
  const Values expected = call.run(plan);
  CHECK(holds_in_a_child([&] { return call.run(plan) == expected; }));
}

TEST(a_child_forked_during_packing_packs_for_itself) {
  SharedWeights shared;
  const auto form = shared.form<float>({1}, 1);
  form->values([&](float* value) {
    *value = 1;
    CHECK(holds_in_a_child([&] { return *form->values([](float* own) { *own = 2; }) == 2; }));
  });
}
#endif

}  // namespace
}  // namespace convops::test
