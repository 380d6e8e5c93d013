#include "conv/algorithms.h"

#include <algorithm>
#include <stdexcept>

#include "conv/dot/dot.h"
#include "conv/fft/fft.h"
#include "conv/gemm/gemm.h"
#include "conv/stencil/stencil.h"
#include "conv/winograd/winograd.h"

namespace convops::cpu {
namespace {

// The earlier of two equal estimates wins. Those with a floor come last, to be spared estimating.
constexpr const Algorithm* kAlgorithms[] = {
    &kGemmChannels,    &kGemmPixels, &kDotProducts, &kDotWindows, &kStencilPixels,
    &kStencilChannels, &kGemmTaps,   &kWinograd4,   &kWinograd5,  &kWinograd6,
    &kWinograd7,       &kWinograd8,  &kWinograd9,   &kFft,
};

constexpr tuning::Costs kFittedCosts;

thread_local const Algorithm* forced = nullptr;

double slots_of(const Algorithm& algorithm, const CostModel& model) {
  if (!algorithm.applies(model.layer)) return kNever;
  // A layer with too many phases runs in slices, and each of those is scheduled as it comes.
  const double slices = std::ceil(model.phases / algorithm.most_phases);
  return algorithm.estimate(model) + (slices > 1 ? slices * model.costs.slice : 0);
}

}  // namespace

Choice choose_algorithm(const Layer& layer) {
  if (layer.in_a_task != nullptr) return {layer.in_a_task, 0};
  const CostModel model(layer, kFittedCosts);
  if (forced != nullptr) {
    if (const double slots = slots_of(*forced, model); slots != kNever) {
      return {forced, model.cycles(slots)};
    }
  }
  const Algorithm* best = nullptr;
  double least = kNever;
  for (const Algorithm* algorithm : kAlgorithms) {
    if (least < algorithm->floor) continue;
    const double slots = std::max(slots_of(*algorithm, model), algorithm->floor);
    if (slots < least) least = slots, best = algorithm;
  }
  return {best, model.cycles(least)};
}

std::vector<Candidate> list_algorithms(const Layer& layer, const tuning::Costs& costs) {
  const CostModel model(layer, costs);
  std::vector<Candidate> candidates;
  for (const Algorithm* algorithm : kAlgorithms) {
    const double slots = std::max(slots_of(*algorithm, model), algorithm->floor);
    if (slots != kNever) candidates.push_back({algorithm->name, model.cycles(slots)});
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::cycles);
  return candidates;
}

const Algorithm* forced_algorithm() { return forced; }

void force_conv_algorithm(const std::string& name) {
  const auto* found = std::ranges::find(kAlgorithms, name, &Algorithm::name);
  if (found == std::end(kAlgorithms) && !name.empty()) {
    throw std::invalid_argument("there is no algorithm named '" + name + "'");
  }
  forced = name.empty() ? nullptr : *found;
}

}  // namespace convops::cpu
