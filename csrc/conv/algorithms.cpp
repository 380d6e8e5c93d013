#include "conv/algorithms.h"

#include <algorithm>
#include <span>
#include <stdexcept>

#include "conv/dot/dot.h"
#include "conv/fft/fft.h"
#include "conv/gemm/gemm.h"
#include "conv/int8/int8.h"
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

constexpr const Algorithm* kInt8Algorithms[] = {
    &kInt8Gemm,
    &kInt8Dot,
    &kInt8Depthwise,
    &kInt8AsGemmChannels,
    &kInt8AsGemmPixels,
    &kInt8AsStencilPixels,
    &kInt8AsStencilChannels,
    &kInt8Winograd4,
    &kInt8Winograd5,
    &kInt8Winograd6,
};

using Table = std::span<const Algorithm* const>;

Table algorithms_for(const Layer& layer) {
  return layer.is_eight_bit() ? Table(kInt8Algorithms) : Table(kAlgorithms);
}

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
  const Table table = algorithms_for(layer);
  if (std::ranges::count(table, forced) > 0) {
    if (const double slots = slots_of(*forced, model); slots != kNever) {
      return {forced, model.cycles(slots)};
    }
  }
  const Algorithm* best = nullptr;
  double least = kNever;
  for (const Algorithm* algorithm : table) {
    if (least < algorithm->floor) continue;
    const double slots = std::max(slots_of(*algorithm, model), algorithm->floor);
    if (slots < least) least = slots, best = algorithm;
  }
  return {best, model.cycles(least)};
}

std::vector<Candidate> list_algorithms(const Layer& layer, const tuning::Costs& costs) {
  const CostModel model(layer, costs);
  std::vector<Candidate> candidates;
  for (const Algorithm* algorithm : algorithms_for(layer)) {
    const double slots = std::max(slots_of(*algorithm, model), algorithm->floor);
    if (slots != kNever) candidates.push_back({algorithm->name, model.cycles(slots)});
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::cycles);
  return candidates;
}

const Algorithm* forced_algorithm() { return forced; }

void force_conv_algorithm(const std::string& name) {
  if (name.empty()) return void(forced = nullptr);
  for (const Table table : {Table(kAlgorithms), Table(kInt8Algorithms)}) {
    const auto found = std::ranges::find(table, name, &Algorithm::name);
    if (found != table.end()) return void(forced = *found);
  }
  throw std::invalid_argument("there is no algorithm named '" + name + "'");
}

}  // namespace convops::cpu
