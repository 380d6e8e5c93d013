// The table of algorithms, and the one place where one is chosen. The choice depends on a layer's
// sizes and memory orders and on the vector path, and never on the number of threads or on how
// values are stored.
#pragma once

#include <vector>

#include "conv/conv.h"
#include "conv/schedule.h"

namespace convops::cpu {

struct Choice {
  const Algorithm* algorithm;
  double cycles;
};

// The cheapest algorithm, or the one that this thread has forced if it applies.
Choice choose_algorithm(const Layer& layer);

// All that apply, cheapest first.
std::vector<Candidate> list_algorithms(const Layer& layer, const tuning::Costs& costs);

// Null unless this thread has called `force_conv_algorithm`.
const Algorithm* forced_algorithm();

}  // namespace convops::cpu
