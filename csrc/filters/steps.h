// The passes of a filter as steps, each a sum over a list of taps from one window into another.
#pragma once

#include <vector>

#include "filters/tiling.h"
#include "kernels/taps.h"

namespace convops::cpu::filters {

// A thread's windows lie one after another in its scratch, and are known by where they start.
template <class T>
struct Step {
  const Pass* pass;
  const PassNumerics* numerics;
  Index source, target;
  bool is_running = false;  // a mean by running sums, which has no list of taps
  // A mean along the line takes several steps. This many of its taps are left for the later ones.
  Index taps_left = 0;
  bool is_first = true;  // of its pass
  bool takes_differences = false;
  std::vector<Index> offsets;  // from the start of the source
  std::vector<double> exact_weights;
  std::vector<T> weights;
  T total = 0;
  Index divisor = 1;

  bool is_last() const { return taps_left == 0; }
  TapList<T> taps() const {
    return {.count = static_cast<Index>(offsets.size()),
            .offsets = offsets.data(),
            .weights = weights.data(),
            .exact_weights = exact_weights.data(),
            .total = total,
            .division = division()};
  }
  Division division() const {
    return {divisor, is_last() && numerics->rounding == Rounding::truncate};
  }
};

// The first reads the window at 0. The step of a long pass has no taps until `list_taps` is called.
template <class T>
std::vector<Step<T>> make_steps(std::span<const Pass> passes, const Numerics& numerics,
                                const Tiling& tiling, DType target);

template <class T>
void list_taps(Step<T>& step, const Tiling& tiling);

}  // namespace convops::cpu::filters
