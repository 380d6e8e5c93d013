// One form for the forward pass and the input gradient, which is all that the kernels know.
//
// The input gradient of a strided layer falls into phases: the positions of gx that meet the same
// taps. Each phase is a correlation of gy with those taps, so no work is spent on zeros.
#pragma once

#include <functional>

#include "core/problem.h"
#include "cuda/frame/layout.h"

namespace convops::cuda {

// Along one axis, place u, phase r and tap j multiply
//   x[in_origin + u * in_step + j * tap_step]   by   w[w_origin + r + j * w_step],
// and add to y[out_origin + u * out_step + r * phase_step]. Positions outside x hold zero, and
// those outside y are dropped. Every step but w_step is positive.
struct Slide {
  Index places = 1, taps = 1, phases = 1;
  Index full_phases = 1;  // the later ones lack tap 0
  Index in_origin = 0, in_step = 1, tap_step = 1;
  Index w_origin = 0, w_step = 1;
  Index out_origin = 0, out_step = 1, phase_step = 1;

  Index last_input() const { return in_origin + (places - 1) * in_step + (taps - 1) * tap_step; }
  Index last_output() const {
    return out_origin + (places - 1) * out_step + (phases - 1) * phase_step;
  }
};

// The weights of the first group, as (outputs, inputs, *taps), and how far off the next group's
// are.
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
  Slide axes[kMaxSpatial] = {};
  bool fills_y = true;  // or else other phases write the rest

  int rank() const { return x.rank - 2; }
  Index pixels() const;  // the batch times the places
  Index phases() const;
};

// The padding must be zeros, here and below.
Correlation forward_correlation(const ConvProblem& problem, const Array& x, const Array& w,
                                const Array& y);

// Calls `body` with correlations that write different phases of gx. With `same_taps`, every phase
// of a correlation is full.
void for_each_backward_correlation(const ConvProblem& problem, const Array& gy, const Array& w,
                                   const Array& gx, bool same_taps,
                                   const std::function<void(const Correlation&)>& body);

// Whether some positions of gx are in no phase.
bool leaves_gaps(const ConvProblem& problem, const Array& w);

}  // namespace convops::cuda
