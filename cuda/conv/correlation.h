// One form for all three passes, which is all that the kernels know.
//
// The input gradient of a strided layer falls into phases: the positions of gx that meet the same
// taps. Each phase is a correlation of gy with those taps, so no work is spent on zeros.
#pragma once

#include <functional>

#include "core/problem.h"
#include "cuda/conv/quantization.h"
#include "cuda/frame/layout.h"

namespace convops::cuda {

// One pass of a convolution with zero padding, small enough for 32-bit counts. Each array may be a
// gradient, as the pass implies, and none is empty.
struct Subproblem {
  Pass pass;
  ConvProblem problem;
  Array x, w, y;
  ZeroPoints zero_points = {};  // of an eight-bit layer, whose result here is its sums, in f64

  bool is_int8() const { return problem.arithmetic == DType::i32; }
};

// One spatial axis of a correlation. The filter is laid on x at evenly spaced places, and gives one
// output for each phase there. Place u, phase r and tap j multiply
//   x[in_origin + u * in_step + j * tap_step]   by   w[w_origin + r + j * w_step],
// and add to y[out_origin + u * out_step + r * phase_step]. Positions outside x hold zero, and
// those outside y are dropped. Every step but w_step is positive.
struct CorrelationAxis {
  Index places = 1, taps = 1, phases = 1;
  Index full_phases = 1;  // The first so many phases have every tap. The others lack tap 0.
  Index in_origin = 0, in_step = 1, tap_step = 1;
  Index w_origin = 0, w_step = 1;
  Index out_origin = 0, out_step = 1, phase_step = 1;

  Index last_input() const { return in_origin + (places - 1) * in_step + (taps - 1) * tap_step; }
  Index last_output() const {
    return out_origin + (places - 1) * out_step + (phases - 1) * phase_step;
  }
};

// The weights of the first group, as (outputs, inputs, *taps), and the stride to the next group's.
struct Weights : Array {
  Index groups = 1, group_stride = 0;
  bool has_whole_runs = false;  // whether `repack` has padded the inputs with zeros

  Weights(const Array& w, Index groups);
  Weights transposed() const;
  Index outputs() const { return shape[0]; }
  Index inputs() const { return shape[1]; }
  Index taps() const { return size() / (outputs() * inputs()); }
  Index bytes(DType as) const { return size() * groups * item_size(as); }
};

// y from x and w. For the weight gradient, w from x and y. No array is empty.
struct Correlation {
  DType arithmetic;
  bool log_quantize;
  Array x;
  Weights w;
  Array y;
  ZeroPoints zero_points = {};
  CorrelationAxis axes[kMaxSpatial] = {};
  bool fills_y = true;  // If not, other correlations write the other phases.

  int rank() const { return x.rank - 2; }
  Index pixels() const;  // the batch times the places
  Index phases() const;
  bool has_only_full_phases() const;
};

// Which phases of an input gradient may share a correlation.
enum class Phases { any, with_equal_taps };

// Calls `body` with correlations that together make up the pass. An input gradient may have
// several, which write different phases of gx. The other passes have one.
void for_each_correlation(const Subproblem& sub, Phases shared,
                          const std::function<void(const Correlation&)>& body);

template <class Predicate>
bool all_correlations(const Subproblem& sub, const Predicate& holds) {
  bool all = true;
  for_each_correlation(sub, Phases::any, [&](const Correlation& c) { all = all && holds(c); });
  return all;
}

// Whether some positions of gx meet no tap, and so are in no phase. They are its gaps.
bool leaves_gaps(const ConvProblem& problem, const Array& w);

}  // namespace convops::cuda
