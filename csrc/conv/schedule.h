// What an algorithm is: a test, an estimate, and a way to make schedules.
#pragma once

#include <memory>

#include "conv/cost_model.h"
#include "conv/staging.h"

namespace convops::cpu {

// All that an algorithm has decided about a layer: its blocking, its tasks and its tables. It is
// immutable and points into no operand, so any number of threads may run it at once.
class Schedule {
 public:
  virtual ~Schedule() = default;

  // `layer` differs from the one that was scheduled only in where its arrays lie.
  virtual void run(const Layer& layer) const = 0;
};
using SchedulePtr = std::unique_ptr<const Schedule>;

struct Algorithm {
  const char* name;
  bool (*applies)(const Layer&);
  // In slots, for a layer to which it applies. It is kNever if no tile meets the bounds on error
  // and memory.
  double (*estimate)(const CostModel&);
  // For a layer with a finite estimate. From `cycles` it knows how many threads the work deserves.
  SchedulePtr (*schedule)(const Layer&, double cycles);
  // A layer with more taps runs in parts.
  Index (*most_taps)(const Layer&) = most_taps_in_a_sum;
  Index most_phases = kMostPhases;  // likewise
  // No estimate counts as less, so a layer that another algorithm runs in less is not estimated.
  double floor = 0;
  bool converts_weights = false;  // if not, it is given them in the arithmetic type
};

// Makes a Kind<Types>(layer, cycles, arguments...), where Types is a float layer's Arithmetic.
template <template <class> class Kind, class... Arguments>
SchedulePtr make_schedule(const Layer& layer, double cycles, Arguments... arguments) {
  return with_types(layer.arithmetic, [&]<class Types>(Types) -> SchedulePtr {
    return std::make_unique<Kind<Types>>(layer, cycles, arguments...);
  });
}

// The same for a layer in words.
template <template <class> class Kind>
SchedulePtr make_word_schedule(const Layer& layer, double cycles) {
  if (layer.channels_per_word == kChannelsIn<Quad>) {
    return std::make_unique<Kind<WordArithmetic<Quad>>>(layer, cycles);
  }
  return std::make_unique<Kind<WordArithmetic<Pair>>>(layer, cycles);
}

// Makes a Kind<T>, for weight gradients and the FFT, which have one float type throughout.
template <template <class> class Kind, class... Arguments>
SchedulePtr make_float_schedule(const Layer& layer, double cycles, Arguments... arguments) {
  return with_arithmetic(layer.arithmetic, [&]<class T>(T) -> SchedulePtr {
    return std::make_unique<Kind<T>>(layer, cycles, arguments...);
  });
}

}  // namespace convops::cpu
