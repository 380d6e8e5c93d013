// One filter at a time, laid out for the kernels that sum single outputs or spread single values.
#pragma once

#include <algorithm>
#include <vector>

#include "conv/tiles/sweep.h"
#include "kernels/strips.h"

namespace convops::cpu {

// Without those that start at `end` or later. Where a window wraps around, they would read zeros.
template <class T>
Strips<T> strips_before(Strips<T> strips, Index end) {
  strips.count = std::lower_bound(strips.starts, strips.starts + strips.count, end) - strips.starts;
  return strips;
}

template <class T>
class FilterStrips {
 public:
  explicit FilterStrips(const Sweep& sweep) : sweep_(sweep) {
    for (const Sweep::Phase& phase : sweep.phases) {
      const Index first = count_of(starts_);
      sweep.for_each_tap(phase, [&](const Sweep::Tap& tap) {
        if (count_of(starts_) == first || tap.pixel >= starts_.back() + lanes_)
          starts_.push_back(tap.pixel);
      });
      phases_.push_back({first, count_of(starts_) - first});
    }
    weights_.resize(count_of(starts_) * lanes_);
  }

  Index count() const { return count_of(starts_); }  // in all the phases

  // What this returns is valid until it is asked for another filter.
  Strips<T> of(const T* filter, Index phase) {
    for (Index p = 0; filter != filter_ && p < count_of(phases_); ++p) {
      Index strip = phases_[p].begin;
      sweep_.for_each_tap(sweep_.phases[p], [&](const Sweep::Tap& tap) {
        strip += tap.pixel >= starts_[strip] + lanes_;
        weights_[strip * lanes_ + tap.pixel - starts_[strip]] = filter[tap.weight];
      });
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
  std::vector<T> weights_;
  const T* filter_ = nullptr;
};

}  // namespace convops::cpu
