#include "cuda/conv/algorithms.h"

#include "cuda/frame/tuning.h"

namespace convops::cuda {
namespace {

// Of equal estimates, the earlier wins.
const Algorithm* const kAlgorithms[] = {&kGemm, &kFewRows, &kStencil, &kWinograd};

// Any other name is that of a GEMM tile.
const Algorithm& forced_algorithm(const Device& device, const Subproblem& sub,
                                  const std::string& name) {
  for (const Algorithm* algorithm : kAlgorithms) {
    if (name == algorithm->name && algorithm->applies(device, sub)) return *algorithm;
  }
  return kGemm;
}

}  // namespace

const Algorithm& choose_algorithm(const Device& device, const Subproblem& sub) {
  if (!tuning().kernel.empty()) return forced_algorithm(device, sub, tuning().kernel);
  const Algorithm* best = &kGemm;
  Estimate least = Estimate::slower_than_gemm;
  for (const Algorithm* algorithm : kAlgorithms) {
    if (!algorithm->applies(device, sub)) continue;
    if (const Estimate estimate = algorithm->estimate(device, sub); estimate < least) {
      best = algorithm;
      least = estimate;
    }
  }
  return *best;
}

}  // namespace convops::cuda
