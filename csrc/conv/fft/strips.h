// One filter at a time, laid out for the kernels that sum single outputs or spread single values.
#pragma once

#include <vector>

#include "conv/tiles/sweep.h"
#include "kernels/strips.h"

namespace convops::cpu {

template <class T>
class FilterStrips {
 public:
  explicit FilterStrips(const Sweep& sweep) : sweep_(sweep) {
    for (const Sweep::Phase& phase : sweep.phases) {
      const Index first = count_of(starts_);
      for (Index t = phase.first_tap; t < phase.first_tap + phase.taps; ++t) {
        const Index pixel = sweep.taps[t].pixel;
        if (t == phase.first_tap || pixel >= starts_.back() + lanes_) starts_.push_back(pixel);
        places_.push_back((count_of(starts_) - 1) * lanes_ + pixel - starts_.back());
      }
      phases_.push_back({first, count_of(starts_) - first});
    }
    weights_.resize(count_of(starts_) * lanes_);
  }

  Index count() const { return count_of(starts_); }  // in all the phases

  // What this returns is valid until it is asked for another filter.
  Strips<T> of(const T* filter, Index phase) {
    for (Index t = 0; filter != filter_ && t < count_of(places_); ++t) {
      weights_[places_[t]] = filter[sweep_.taps[t].weight];
    }
    filter_ = filter;
    const Range strips = phases_[phase];
    return {weights_.data() + strips.begin * lanes_, starts_.data() + strips.begin, strips.count};
  }

 private:
  const Sweep& sweep_;
  const Index lanes_ = kernels<StripKernels<T>>().lanes;
  std::vector<Range> phases_;  // the strips of each
  std::vector<Index> starts_;
  std::vector<Index> places_;  // of each tap, among the weights
  std::vector<T> weights_;
  const T* filter_ = nullptr;
};

}  // namespace convops::cpu
