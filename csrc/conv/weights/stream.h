// Fetches packed weights ahead of the products that use them.
//
// Constant weights come from memory in every call of a network. A register tile that waits for them
// cannot compute, and the later tiles find them in the cache and leave memory idle.
#pragma once

#include "conv/tuning.h"
#include "core/scratch.h"
#include "kernels/lookahead.h"

namespace convops::cpu {

class WeightStream {
 public:
  // The list is of `count` pieces of `bytes` each, which are `stride` bytes apart. It is spread
  // over the next `work` bytes of multiply-adds.
  Lookahead* aim(const void* first, Index bytes, Index work, Index count = 1, Index stride = 0) {
    count = lesser(count, kMostSpans);
    const Index lines = ceil_div(bytes, kCacheLine);
    for (Index i = 0; i < count; ++i)
      spans_[i] = {static_cast<const char*>(first) + i * stride, lines};
    ahead_ = {.next = spans_,
              .end = spans_ + count,
              .pace = ceil_div(count * lines * Lookahead::kPaceUnit, work)};
    return &ahead_;
  }

 private:
  static constexpr Index kMostSpans = 16;
  Lookahead::Span spans_[kMostSpans];
  Lookahead ahead_;
};

}  // namespace convops::cpu
