#include "cuda/conv/stencil/stencil.h"

#include "cuda/conv/algorithms.h"
#include "cuda/frame/tuning.h"

namespace convops::cuda {
namespace {

// Whether a matrix product would be too narrow to reuse what it loads.
bool is_narrow(const Correlation& c, Pass pass) {
  const Index pairs = c.w.inputs() * c.w.outputs();
  if (pairs <= tuned::kStencilChannelPairs) return true;
  if (pass == Pass::backward_weight) {
    const bool suits_tensor_cores = item_size(c.x.dtype) == 2;
    return pairs <= tuned::kStencilGradientChannelPairs && c.w.groups > 1 && !suits_tensor_cores;
  }
  // GEMM has a column for each output of each phase, if the phases have equal taps. With few
  // columns but many inputs, the stencil wins only if its lanes, which take pixels, read adjacent
  // memory.
  const Index columns = c.w.outputs() * (c.has_only_full_phases() ? c.phases() : 1);
  return columns <= tuned::kStencilOutputs && !is_channels_last(c.x);
}

bool applies(const Device& /*device*/, const Subproblem& sub) {
  return !sub.is_int8() && all_correlations(sub, fits_stencil);
}

Estimate estimate(const Device& /*device*/, const Subproblem& sub) {
  const bool narrow =
      all_correlations(sub, [&](const Correlation& c) { return is_narrow(c, sub.pass); });
  return narrow ? Estimate::faster_than_gemm : Estimate::slower_than_gemm;
}

void run(Stream& stream, const Subproblem& sub, const Epilogue& epilogue) {
  for_each_correlation(sub, Phases::any, [&](const Correlation& c) {
    if (sub.pass == Pass::backward_weight) {
      stencil_weight_gradient(stream, c, sub.w, epilogue);
    } else {
      stencil_correlate(stream, c, epilogue);
    }
  });
}

}  // namespace

const Algorithm kStencil{.name = "stencil", .applies = applies, .estimate = estimate, .run = run};

}  // namespace convops::cuda
