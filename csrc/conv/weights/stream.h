// Fetches weights ahead of the products that use them.
//
// Weights come from memory in every call of a network. A register tile that waits for them cannot
// compute, and the later tiles find them in the cache and leave memory idle.
#pragma once

#include <vector>

#include "conv/tiles/prefetcher.h"
#include "conv/tuning.h"
#include "core/scratch.h"
#include "core/walk.h"
#include "kernels/lookahead.h"

namespace convops::cpu {

// Each `aim` starts a list, which is spread over the next `work` bytes of multiply-adds.
class WeightStream {
 public:
  // At packed weights: `count` pieces of `bytes` each, which are `stride` bytes apart.
  Lookahead* aim(const void* first, Index bytes, Index work, Index count = 1, Index stride = 0) {
    spans_.clear();
    for (Index i = 0; i < lesser(count, kMostPieces); ++i) {
      spans_.push_back({static_cast<const char*>(first) + i * stride, ceil_div(bytes, kCacheLine)});
    }
    return spread_over(work);
  }

  // At a part of the caller's weights. It is null if they do not lie in runs.
  Lookahead* aim(const Array& weights, Index work) {
    const RowWalk<1> walk({&weights});
    if (walk.strides()[0] != 1) return nullptr;
    spans_.clear();
    walk.for_each(0, weights.size(), weights.size(), [&](const auto& offsets, Index count) {
      spans_.push_back(lines_of(weights.at(offsets[0]), count * item_size(weights.dtype)));
    });
    return spread_over(work);
  }

 private:
  static constexpr Index kMostPieces = 16;

  Lookahead* spread_over(Index work) {
    Index lines = 0;
    for (const Lookahead::Span& span : spans_) lines += span.lines;
    ahead_ = {.next = spans_.data(),
              .end = spans_.data() + spans_.size(),
              .pace = ceil_div(lines * Lookahead::kPaceUnit, work)};
    return &ahead_;
  }

  std::vector<Lookahead::Span> spans_;
  Lookahead ahead_;
};

}  // namespace convops::cpu
