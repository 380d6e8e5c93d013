// Which outputs of a box read which positions of its tile. An output is known by the position that
// a tap at offset 0 would read.
#pragma once

#include <vector>

#include "conv/fft/marks.h"
#include "conv/tiles/sweep.h"

namespace convops::cpu {

class Footprint {
 public:
  Footprint(const Layer& layer, const Sweep& sweep);

  // Whether every output of a box reads a position for which `is_witness(pixel)` holds. This tries
  // only about one position for each filter's worth of them, and may say no in error.
  template <class Test>
  bool is_covered(const Box& box, const Test& is_witness) const {
    for (Index p = 0; p < count_of(combs_); ++p) {
      const std::vector<Comb>& combs = combs_[p];
      const Box outputs = outputs_to_cover(box, sweep_.phases[p]);
      if (combs.empty() || volume(outputs.size, sweep_.rank) == 0) continue;
      const Index first = dot(outputs.begin, sweep_.pitch, sweep_.rank);
      if (!is_covered(combs.data(), &combs.back(), outputs.size, first, is_witness)) return false;
    }
    return true;
  }

  // The outputs that a phase has in a box.
  void mark_outputs(const Box& box, Index phase, Marks& marks) const;

  // These replace positions by the outputs of a phase that read any of them, and outputs by the
  // positions that they read. Marks outside the box's outputs mean nothing.
  void to_readers(Index phase, Marks& marks, Marks& spare) const { dilate(phase, 1, marks, spare); }
  void to_windows(Index phase, Marks& marks, Marks& spare) const {
    dilate(phase, -1, marks, spare);
  }

 private:
  // Each step back grows by 1/kPatience of the distance so far, so a long silence is soon crossed.
  static constexpr Index kPatience = 8;

  // Evenly spaced taps along one axis.
  struct Comb {
    int axis;
    Index phase, offset, teeth, spacing;
  };

  // Along its axis, a comb needs a witness in every `teeth` successive slices of each of its
  // `spacing` interleaved lines. A slice counts as one if the later combs find it covered.
  template <class Test>
  bool is_covered(const Comb* comb, const Comb* last, const Point& size, Index pixel,
                  const Test& is_witness) const {
    const Index pitch = sweep_.pitch[comb->axis], steps = size[comb->axis];
    for (Index line = 0; line < lesser(comb->spacing, steps); ++line) {
      const auto has_witness = [&](Index slice) {
        const Index at = pixel + (comb->offset + line + slice * comb->spacing) * pitch;
        if (at >= sweep_.window) return false;  // where a window wraps around, it reads zeros
        return comb == last ? is_witness(at) : is_covered(comb + 1, last, size, at, is_witness);
      };
      const Index outputs = comb->spacing == 1 ? steps : ceil_div(steps - line, comb->spacing);
      for (Index uncovered = 0; uncovered < outputs;) {
        // The farthest slice that an output reads covers the most outputs after it. But at the end
        // that may be padding, and a nearer one covers all the rest.
        const Index farthest = uncovered + comb->teeth - 1;
        if (farthest >= outputs && has_witness(outputs - 1)) break;
        Index slice = farthest;
        while (!has_witness(slice)) {
          slice -= 1 + (farthest - slice) / kPatience;
          if (slice < uncovered) return false;
        }
        uncovered = slice + 1;
      }
    }
    return true;
  }

  Box outputs_to_cover(const Box& box, const Sweep::Phase& phase) const;
  void dilate(Index phase, Index direction, Marks& marks, Marks& spare) const;

  const Layer& layer_;
  const Sweep& sweep_;
  std::vector<Comb> axis_combs_[kMaxAxes];  // which hold all the taps
  // For each phase that has taps, the longest comb of each axis, and the longest of those last.
  std::vector<std::vector<Comb>> combs_;
};

}  // namespace convops::cpu
