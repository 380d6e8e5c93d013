// Finds faint operands: those so small that a transform would lose digits to underflow, though a
// direct sum might not. The search ends at the first value that is large enough, so ordinary data
// costs one look.
#pragma once

#include <vector>

#include "conv/tiles/grid.h"

namespace convops::cpu {

// Whether the two operands of a weight gradient are faint in any group.
bool has_faint_gradient(const Layer& layer);

// For the other passes, each group of each sample is judged alone, so that none affects another.
class FaintSamples {
 public:
  explicit FaintSamples(const Layer& layer);

  // Whether there is one among these groups, at these positions of the target's first axis.
  bool any(Range groups, Range positions) const;

 private:
  const Index groups_;
  const bool has_batch_;     // as its first axis. If not, the layer is one sample.
  std::vector<bool> faint_;  // by sample and group, or empty if none is
};

}  // namespace convops::cpu
