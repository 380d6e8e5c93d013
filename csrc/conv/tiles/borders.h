// Under a wide dilation, or on a small image, many taps meet only zero padding. This finds the
// steps at which each one meets the source.
#pragma once

#include <vector>

#include "conv/tiles/sweep.h"

namespace convops::cpu {

// The share of a layer's products that are left when those are skipped, or 1 if it would not pay.
double share_after_skipping(const Layer& layer);

class Borders {
 public:
  Borders(const Layer& layer, const Sweep& sweep);

  bool are_skipped() const { return !reaches_.empty(); }

  // The part of a box in which tap `t` of the sweep is not skipped. It may be empty.
  Box reach(Index t, const Box& box) const;

  // Cuts a box into regions in which each tap is skipped throughout, or nowhere.
  template <class Body>
  void for_each_region(const Box& box, const Body& body) const {
    if (!are_skipped()) return body(box);
    for_each_position(cut_counts_, rank_, [&](const Point& which) {
      Box region;
      for (int a = 0; a < rank_; ++a) {
        region.begin[a] = greater(box.begin[a], cuts_[a][which[a]]);
        region.size[a] =
            lesser(box.begin[a] + box.size[a], cuts_[a][which[a] + 1]) - region.begin[a];
        if (region.size[a] <= 0) return;
      }
      body(region);
    });
  }

 private:
  const int rank_;
  std::vector<Box> reaches_;  // of each tap
  std::vector<Index> cuts_[kMaxAxes];
  Point cut_counts_ = {};
};

}  // namespace convops::cpu
