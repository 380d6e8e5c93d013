// The one place where an algorithm is chosen. The choice depends on a layer's sizes and memory
// orders and on the vector path, and never on the number of threads or on how values are stored.
#pragma once

#include <string>
#include <vector>

#include "conv/layer.h"

namespace convops::cpu {

struct Choice {
  void (*run)(const Layer&, double cycles);
  double cycles;
  bool converts_weights;  // otherwise they must be of the arithmetic type
  Index most_taps;        // that it takes at once
};

// The cheapest algorithm, or the one that this thread has forced if it applies.
Choice choose_algorithm(const Layer& layer);

// All that apply, cheapest first.
std::vector<Candidate> list_algorithms(const Layer& layer);

}  // namespace convops::cpu
