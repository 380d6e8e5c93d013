#include "conv/fft/footprint.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace convops::cpu {

Footprint::Footprint(const Layer& layer, const Sweep& sweep)
    : layer_(layer), sweep_(sweep), combs_(sweep.phases.size()) {
  for (int a = 0; a < sweep.rank; ++a) {
    const Index spacing = tap_spacing(layer, a).offset;
    for (const auto& [first, count] : sweep.runs[a]) {
      axis_combs_[a].push_back({.axis = a,
                                .phase = first.phase,
                                .offset = first.offset,
                                .teeth = count,
                                .spacing = spacing});
    }
  }
  for (Index p = 0; p < count_of(combs_); ++p) {
    const Sweep::Phase& phase = sweep.phases[p];
    for (int a = 0; phase.taps > 0 && a < sweep.rank; ++a) {
      if (sweep.extent[a] == 1) continue;
      const auto teeth_in_phase = [&](const Comb& comb) {
        return comb.phase == phase.position[a] ? comb.teeth : 0;
      };
      combs_[p].push_back(*std::ranges::max_element(axis_combs_[a], {}, teeth_in_phase));
    }
    std::ranges::sort(combs_[p], {}, [](const Comb& c) { return std::pair(c.teeth, c.axis); });
  }
}

// The bound for layers with many channels has a wider window, so the outputs at a box's edges may
// rely on their neighbours' witnesses. Those are the outputs that often read only padding.
Box Footprint::outputs_to_cover(const Box& box, const Sweep::Phase& phase) const {
  constexpr Index kEdge = 4;
  Box outputs{{}, sweep_.phase_size(box, phase)};
  for (int a = 0; !layer_.is_plain_filter() && a < sweep_.rank; ++a) {
    const Axis& axis = layer_.axes[a];
    if (axis.taps == 1 || axis.dilation > 1) continue;
    outputs.begin[a] = lesser(kEdge, (outputs.size[a] - 1) / 2);
    outputs.size[a] -= 2 * outputs.begin[a];
  }
  return outputs;
}

void Footprint::mark_outputs(const Box& box, Index phase, Marks& marks) const {
  const Point size = sweep_.phase_size(box, sweep_.phases[phase]);
  const int inner = layer_.inner();
  marks.clear();
  for_each_position(size, inner, [&](const Point& line) {
    marks.add({dot(line, sweep_.pitch, inner), size[inner]});
  });
}

void Footprint::dilate(Index phase, Index direction, Marks& marks, Marks& spare) const {
  for (int a = 0; a < sweep_.rank; ++a) {
    if (sweep_.extent[a] == 1 && sweep_.phase_counts[a] == 1) continue;
    const Index pitch = direction * sweep_.pitch[a];
    std::vector<Comb> combs;
    std::ranges::copy_if(axis_combs_[a], std::back_inserter(combs), [&](const Comb& comb) {
      return comb.phase == sweep_.phases[phase].position[a];
    });
    // From the shortest comb to the longest, each step at most doubles the teeth that are covered.
    std::ranges::sort(combs, {}, &Comb::teeth);
    spare.clear();
    for (Index covered = 1; const Comb& comb : combs) {
      while (covered < comb.teeth) {
        const Index more = lesser(covered, comb.teeth - covered);
        marks.include(marks, more * comb.spacing * pitch);
        covered += more;
      }
      spare.include(marks, comb.offset * pitch);
    }
    std::swap(marks, spare);
  }
}

}  // namespace convops::cpu
