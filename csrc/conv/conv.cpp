// From the primitives' operands to a layer that an algorithm can run.
#include "conv/conv.h"

#include <algorithm>

#include "conv/algorithms.h"
#include "conv/cost_model.h"
#include "conv/staging.h"
#include "conv/tiles/reader.h"
#include "core/isa.h"
#include "core/scratch.h"
#include "elementwise/elementwise.h"
#include "kernels/rows.h"

namespace convops::cpu {
namespace {

// Runs the epilogue on sums that have no terms.
void write_zeros(DType arithmetic, const Array& result, const Epilogue& epilogue) {
  if (result.size() == 0) return;
  double zero = 0;
  Array zeros{&zero, DType::f64, result.rank};
  std::copy_n(result.shape, result.rank, zeros.shape);
  apply_epilogue(arithmetic, zeros, result, epilogue);
}

bool kernels_can_add(const Epilogue& epilogue, const Array& result, DType arithmetic) {
  const Array& residual = epilogue.residual;
  for (int a = 0; a < result.rank; ++a) {
    if (result.shape[a] > 1 && residual.strides[a] != result.strides[a]) return false;
  }
  return is_clamp(epilogue.activation) && residual.dtype == arithmetic &&
         result.dtype == arithmetic;
}

// x and y are the convolution's, whichever of them is the result.
void run_data_pass(const ConvProblem& problem, Pass pass, Array x, const Array& w, Array y,
                   const Epilogue& epilogue, PreparedWeights* prepared) {
  const DType arithmetic = problem.arithmetic;
  Array& result = pass == Pass::forward ? y : x;
  if (y.size() == 0 || w.size() == 0 || (pass == Pass::backward_input && x.size() == 0)) {
    return write_zeros(arithmetic, result, epilogue);
  }
  if (epilogue.residual.data != nullptr && !kernels_can_add(epilogue, result, arithmetic)) {
    const Array out = result;
    const Scratch<char> sums(out.size() * item_size(arithmetic));
    result = dense_like(out, sums.data(), arithmetic);
    run_data_pass(problem, pass, x, w, y, {}, prepared);
    return apply_epilogue(arithmetic, result, out, epilogue);
  }

  Layer layer = make_layer(problem, pass, x, w, y).without_idle_taps();
  layer.residual = epilogue.residual.data;
  layer.activation = epilogue.activation;
  layer.accumulate = epilogue.accumulate;
  layer.prepared = prepared;
  with_arithmetic(arithmetic, [&]<class T>(T) {
    const Array& bias = epilogue.bias;
    const Index channels = result.shape[1], room = bias.data != nullptr ? channels + kSlack : 0;
    const Scratch<T> padded(room);
    if (bias.data != nullptr) {
      kernels<RowKernels<T>>().load(bias.data, bias.dtype, bias.strides[0], channels,
                                    padded.data());
      std::fill(padded.data() + channels, padded.data() + room, T{0});
      layer.bias = padded.data();
    }
    const auto is_padded = [](const Axis& axis) { return axis.before > 0 || axis.after > 0; };
    if (layer.transposed() && layer.padding_mode != PaddingMode::zeros) {
      if (std::ranges::any_of(layer.axes, is_padded)) return run_folded(layer);
      layer.padding_mode = PaddingMode::zeros;
    }
    run_layer(layer);
  });
}

void run_with_converted_weights(Layer layer, const Choice& choice) {
  Filter& filter = layer.filter;
  const Array stored = filter_array(layer);
  const Scratch<char> room(layer.weights() * item_size(layer.arithmetic));
  const Array dense = dense_like(stored, room.data(), layer.arithmetic);
  apply_epilogue(layer.arithmetic, stored, dense, {});
  const Index rows = dense.shape[0] / layer.groups;
  filter = {
      dense.data,       dense.dtype,      rows * dense.strides[0],
      dense.strides[0], dense.strides[1], dense_strides(layer.lengths(&Axis::taps), layer.rank)};
  if (layer.transposed()) std::swap(filter.source_stride, filter.target_stride);
  choice.run(layer, choice.cycles);
}

}  // namespace

void run_layer(const Layer& layer) {
  const Choice choice = choose_algorithm(layer);
  const bool weights_serve = layer.filter.dtype == layer.arithmetic || choice.converts_weights ||
                             layer.pass == Pass::backward_weight;
  if (layer.taps() > choice.most_taps || phase_count(layer) > kMostPhases) {
    return run_in_parts(layer, choice.most_taps);
  }
  weights_serve ? choice.run(layer, choice.cycles) : run_with_converted_weights(layer, choice);
}

void run_directly(Layer layer) {
  layer.direct = true;
  run_layer(layer);
}

void conv_forward(const ConvProblem& problem, const Array& x, const Array& w, const Array& y,
                  const Epilogue& epilogue, PreparedWeights* prepared) {
  run_data_pass(problem, Pass::forward, x, w, y, epilogue, prepared);
}

void conv_backward_input(const ConvProblem& problem, const Array& gy, const Array& w,
                         const Array& gx, const Epilogue& epilogue, PreparedWeights* prepared) {
  run_data_pass(problem, Pass::backward_input, gx, w, gy, epilogue, prepared);
}

void conv_backward_weight(const ConvProblem& problem, const Array& gy, const Array& x,
                          const Array& gw, bool accumulate) {
  if (gy.size() == 0 || gw.size() == 0) {
    return write_zeros(problem.arithmetic, gw, {{}, {}, {}, accumulate});
  }
  Layer layer = make_layer(problem, Pass::backward_weight, x, gw, gy);
  layer.accumulate = accumulate;
  run_layer(layer);
}

std::vector<Candidate> conv_candidates(const ConvProblem& problem, Pass pass, const Array& x,
                                       const Array& w, const Array& y, bool prepared) {
  if (x.size() == 0 || w.size() == 0 || y.size() == 0) return {};
  PreparedWeights empty;
  Layer layer = make_layer(problem, pass, x, w, y);
  if (pass != Pass::backward_weight) layer = layer.without_idle_taps();
  layer.prepared = prepared ? &empty : nullptr;
  return list_algorithms(layer);
}

}  // namespace convops::cpu
