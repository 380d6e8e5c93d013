#include "conv/plan.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "conv/algorithms.h"
#include "conv/int8/rescaling.h"
#include "conv/orders.h"
#include "conv/scheduler.h"
#include "conv/tiles/reader.h"
#include "core/float_mode.h"
#include "core/isa.h"
#include "core/scratch.h"
#include "core/threads.h"
#include "elementwise/elementwise.h"
#include "elementwise/reorder.h"
#include "kernels/rows.h"

namespace convops::cpu {
namespace {

bool have_same_layout(const Array& a, const Array& b) {
  if (a.dtype != b.dtype || a.rank != b.rank) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] != b.shape[axis] || a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool are_absent_or_alike(const Array& a, const Array& b) {
  return a.data == nullptr || b.data == nullptr ? a.data == b.data : have_same_layout(a, b);
}

// What a plan was made for. Its pointers are only ever compared with null.
struct Signature {
  ConvArrays arrays;
  Epilogue epilogue;
  bool has_centered_weights;  // true unless the layer has eight bits
  Runtime runtime = {};

  bool matches(const ConvArrays& other) const {
    return have_same_layout(arrays.result, other.result) &&
           have_same_layout(arrays.first, other.first) &&
           have_same_layout(arrays.second, other.second);
  }
  bool matches(const Epilogue& other) const {
    return are_absent_or_alike(epilogue.bias, other.bias) &&
           are_absent_or_alike(epilogue.residual, other.residual) &&
           epilogue.activation.kind == other.activation.kind &&
           epilogue.activation.slope == other.activation.slope &&
           epilogue.accumulate == other.accumulate;
  }
};

// The arrays of a pass, by the convolution's own names.
struct Roles {
  const Array &x, &w, &y;
};

Roles roles_in(Pass pass, const Array& result, const Array& first, const Array& second) {
  switch (pass) {
    case Pass::forward:
      return {.x = first, .w = second, .y = result};
    case Pass::backward_input:
      return {.x = result, .w = second, .y = first};
    case Pass::backward_weight:
      return {.x = second, .w = result, .y = first};
  }
  __builtin_unreachable();
}

enum class Route {
  no_terms,   // the epilogue runs on zeros
  fused,      // the algorithm runs the epilogue
  unfused,    // the algorithm leaves its sums in scratch, and the epilogue runs on those
  reordered,  // the same, and the epilogue's values are then transposed into the result
};

Route choose_route(DType arithmetic, Pass pass, const ConvArrays& arrays,
                   const Epilogue& epilogue) {
  const Array& result = arrays.result;
  const Roles roles = roles_in(pass, result, arrays.first, arrays.second);
  // An empty x still has padding, which the other arrays meet.
  if (result.size() == 0 || roles.w.size() == 0 || roles.y.size() == 0) return Route::no_terms;
  const Array& residual = epilogue.residual;
  if (arithmetic == DType::i32) {
    return residual.data == nullptr || have_same_strides(result, residual) ? Route::fused
                                                                           : Route::unfused;
  }
  if (pass != Pass::backward_weight && lies_across_tiles(result)) return Route::reordered;
  const bool kernels_can_add = residual.dtype == arithmetic && result.dtype == arithmetic &&
                               have_same_strides(result, residual) &&
                               traits_of(epilogue.activation).is_clamp;
  return residual.data == nullptr || kernels_can_add ? Route::fused : Route::unfused;
}

Array zeros_like(const Array& array, double& zero) {
  Array zeros{.data = &zero, .dtype = DType::f64, .rank = array.rank};
  std::copy_n(array.shape, array.rank, zeros.shape);
  return zeros;
}

// A bias as the kernels read it: dense, of their type, and with spare vectors of zeros.
template <class T>
class ChannelValues {
 public:
  ChannelValues(const Array& given, Index channels)
      : values_(given.data != nullptr ? channels + kSlack : 0) {
    if (given.data == nullptr) return;
    kernels<RowKernels<T>>().load(given.data, given.dtype, given.strides[0], channels, data());
    std::fill_n(data() + channels, kSlack, T{0});
  }

  T* data() const { return values_.data(); }  // null if it is absent

 private:
  const Scratch<T> values_;
};

}  // namespace

Runtime::Runtime()
    : threads(num_threads()),
      isa(active_isa()),
      dot_products(has_dot_products()),
      forced(forced_algorithm()) {}

class ConvPlan::State {
 public:
  State(const ConvProblem& problem, Pass pass, const ConvArrays& arrays, const Epilogue& epilogue,
        std::shared_ptr<SharedWeights> weights, const Algorithm* in_a_task,
        bool has_centered_weights = true)
      : signature{
            .arrays = arrays, .epilogue = epilogue, .has_centered_weights = has_centered_weights},
        arithmetic_(problem.arithmetic),
        route_(choose_route(arithmetic_, pass, arrays, epilogue)) {
    if (route_ == Route::no_terms) return;
    const bool is_eight_bit = arithmetic_ == DType::i32;
    const Array result =
        route_ == Route::fused
            ? arrays.result
            : dense_like(arrays.result, nullptr, is_eight_bit ? DType::f64 : arithmetic_);
    operands_ = is_eight_bit ? arrays : in_fast_orders(pass, arrays);
    copies_operands_ = !signature.matches(operands_);
    const auto [x, w, y] = roles_in(pass, result, operands_.first, operands_.second);
    layer_ = make_layer(problem, pass, x, w, y);
    layer_.in_a_task = in_a_task;
    first_weight_ = static_cast<char*>(layer_.filter.data) - static_cast<char*>(w.data);
    // A schedule asks only whether there are zero points, or a residual.
    static constexpr std::int32_t kSomeZeroPoint = 0;
    if (!has_centered_weights) layer_.filter.zero_points = &kSomeZeroPoint;
    if (route_ == Route::fused) {
      layer_.residual = epilogue.residual.data;
      layer_.residual_dtype = epilogue.residual.dtype;
      if (!is_eight_bit) {
        layer_.activation = epilogue.activation;
      } else if (!traits_of(epilogue.activation).is_clamp) {
        layer_.rescaling.curve = epilogue.activation;
      }
      layer_.accumulate = epilogue.accumulate;
    }
    if (weights != nullptr && !layer_.is_weight_gradient()) {
      constant_ = {.forms = std::move(weights), .stored = layer_.filter};
      layer_.constant = &constant_;
    }
    // Without padding there is nothing to fold.
    const auto is_padded = [](const Axis& axis) { return axis.before > 0 || axis.after > 0; };
    if (layer_.transposed() && std::ranges::none_of(layer_.axes, is_padded)) {
      layer_.padding_mode = PaddingMode::zeros;
    }
    schedule_ = schedule_layer(layer_);
  }

  void run(const ConvArrays& arrays, const Epilogue& epilogue) const {
    if (!copies_operands_) return run_route(arrays, epilogue);
    const StandIn first(arrays.first, operands_.first), second(arrays.second, operands_.second);
    run_route({arrays.result, first.read(), second.read()}, epilogue);
  }

  void run(const ConvArrays& arrays, const Epilogue& epilogue,
           const Quantizations& quantizations) const {
    const Array& result = arrays.result;
    if (result.size() == 0) return;
    const Int8Call call(arrays, epilogue, quantizations, longest_sum(layer_));
    double zero = 0;
    const Scratch<double> room(route_ == Route::unfused ? result.size() : 0);
    const Array sums = route_ == Route::no_terms ? zeros_like(result, zero)
                                                 : dense_like(result, room.data(), DType::f64);
    if (route_ != Route::no_terms) {
      Layer layer = layer_on(route_ == Route::fused ? result : sums, arrays);
      call.describe_operands(layer);
      if (route_ == Route::fused) {
        layer.rescaling = call.rescaling();
        layer.residual = epilogue.residual.data;
      }
      // A compiled function repeats its plans without asking whether they still serve.
      const bool is_outdated =
          signature.has_centered_weights && layer.filter.zero_points != nullptr;
      is_outdated ? run_layer(layer) : schedule_->run(layer);
    }
    if (route_ != Route::fused) rescale_totals(sums, epilogue.residual, result, call.rescaling());
  }

  const Signature signature;

 private:
  void run_route(const ConvArrays& arrays, const Epilogue& epilogue) const {
    switch (route_) {
      case Route::no_terms:
        return run_on_zeros(arrays.result, epilogue);
      case Route::fused:
        return run_fused(arrays, epilogue);
      case Route::unfused:
      case Route::reordered:
        return run_unfused(arrays, epilogue);
    }
  }

  // The planned layer, on these arrays.
  Layer layer_on(const Array& result, const ConvArrays& arrays) const {
    const auto [x, w, y] = roles_in(layer_.pass, result, arrays.first, arrays.second);
    Layer layer = layer_;
    layer.source.data = layer.transposed() ? y.data : x.data;
    layer.target.data = layer.transposed() ? x.data : y.data;
    layer.filter.data = static_cast<char*>(w.data) + first_weight_;
    return layer;
  }

  void run_on_zeros(const Array& result, const Epilogue& epilogue) const {
    if (result.size() == 0) return;
    double zero = 0;
    apply_epilogue(arithmetic_, zeros_like(result, zero), result, epilogue);
  }

  void run_fused(const ConvArrays& arrays, const Epilogue& epilogue) const {
    Layer layer = layer_on(arrays.result, arrays);
    with_arithmetic(arithmetic_, [&]<class T>(T) {
      const ChannelValues<T> bias(epilogue.bias, arrays.result.shape[1]);
      layer.bias = bias.data();
      layer.residual = epilogue.residual.data;
      schedule_->run(layer);
    });
  }

  void run_unfused(const ConvArrays& arrays, const Epilogue& epilogue) const {
    const Scratch<char> room(arrays.result.size() * item_size(arithmetic_));
    const Array sums = dense_like(arrays.result, room.data(), arithmetic_);
    schedule_->run(layer_on(sums, arrays));
    if (route_ == Route::unfused) return apply_epilogue(arithmetic_, sums, arrays.result, epilogue);
    Epilogue in_place = epilogue, storing;
    storing.accumulate = std::exchange(in_place.accumulate, false);
    apply_epilogue(arithmetic_, sums, sums, in_place);
    apply_epilogue(arithmetic_, sums, arrays.result, storing);
  }

  const DType arithmetic_;
  const Route route_;
  ConvArrays operands_;  // in the layouts that the layer reads
  bool copies_operands_ = false;
  ConstantWeights constant_;
  Layer layer_;             // each run gives a copy of it new pointers
  Index first_weight_ = 0;  // the bytes of w that come before the first tap that is not idle
  SchedulePtr schedule_;
};

ConvPlan::ConvPlan(const ConvProblem& problem, Pass pass, const ConvArrays& arrays,
                   const Epilogue& epilogue, std::shared_ptr<SharedWeights> weights,
                   const Algorithm* in_a_task) {
  assert(pass != Pass::backward_weight ||
         (epilogue.bias.data == nullptr && epilogue.residual.data == nullptr &&
          epilogue.activation.kind == Activation::none));
  const DefaultFloatMode float_mode;  // so that the caller's rounding cannot sway an estimate
  state_ =
      std::make_shared<const State>(problem, pass, arrays, epilogue, std::move(weights), in_a_task);
}

ConvPlan::ConvPlan(const ConvProblem& problem, Pass pass, const ConvArrays& arrays,
                   const Epilogue& epilogue, const Quantizations& quantizations,
                   std::shared_ptr<SharedWeights> weights) {
  assert(problem.arithmetic == DType::i32 && pass != Pass::backward_weight && !epilogue.accumulate);
  const DefaultFloatMode float_mode;
  state_ =
      std::make_shared<const State>(problem, pass, arrays, epilogue, std::move(weights), nullptr,
                                    are_centered(arrays.second, quantizations.second));
}

bool ConvPlan::serves(const ConvArrays& arrays, const Epilogue& epilogue,
                      const Quantizations& quantizations) const {
  return serves(arrays, epilogue) && state_->signature.has_centered_weights ==
                                         are_centered(arrays.second, quantizations.second);
}

bool ConvPlan::serves(const ConvArrays& arrays, const Epilogue& epilogue) const {
  const Signature& signature = state_->signature;
  return signature.matches(arrays) && signature.matches(epilogue) && signature.runtime == Runtime{};
}

void ConvPlan::run(const ConvArrays& arrays, const Epilogue& epilogue) const {
  state_->run(arrays, epilogue);
}

void ConvPlan::run(const ConvArrays& arrays, const Epilogue& epilogue,
                   const Quantizations& quantizations) const {
  state_->run(arrays, epilogue, quantizations);
}

}  // namespace convops::cpu
