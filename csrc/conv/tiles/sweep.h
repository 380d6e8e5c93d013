// How a layer is cut into boxes, and which part of the source each box reads.
//
// A box is a range of steps along every axis. Going forward, a step is one target position. When
// transposed it is `stride` positions, one for each phase, and each phase has its own taps: so no
// product is spent on the zeros between source positions.
//
// A box's window holds the source positions that it reads, padding included, and is arranged so
// that every tap reads a dense grid: along each axis, step i of a tap is at the tap's offset + i.
// Strides and dilations are thus dealt with once, as the window is filled.
#pragma once

#include <span>
#include <vector>

#include "conv/tiles/grid.h"

namespace convops::cpu {

// Sizes alone: cheap enough for the cost model.

inline Index phase_count(const Layer& layer, int a) {
  return layer.transposed() ? lesser(layer.axes[a].stride, layer.axes[a].target) : 1;
}
Index phase_count(const Layer& layer);
Point step_counts(const Layer& layer);
inline Index step_count(const Layer& layer) { return volume(step_counts(layer), layer.rank); }

// At most this many positions are in the window of a box of `size` steps.
Index window_extent(const Layer& layer, int a, Index size);
double window_volume(const Layer& layer, const Point& size);

struct BoxLimits {
  double steps;   // in a box
  double window;  // positions in its window
  Index aspect;   // how many times longer than the others the innermost side should be
  Point granule = {1, 1, 1, 1, 1, 1, 1};  // of which each side is a multiple
};

// The largest box within the limits, or else the smallest there is.
Point choose_box(const Layer& layer, const BoxLimits& limits);
Index box_count(const Layer& layer, const Point& size);

// Taps that are `index` apart in the filter read positions that are `offset` apart in the window.
struct TapSpacing {
  Index index, offset;
};
TapSpacing tap_spacing(const Layer& layer, int a);

// `count` source positions, `step` apart, from `start` on.
struct Stretch {
  Index start, step, count;
};

// The tables that all the boxes of a layer share. They hold sizes and strides, and no pointer.
class Sweep {
 public:
  struct AxisTap {
    Index index;   // in the filter
    Index phase;   // that it adds to
    Index offset;  // in the window
  };
  struct Tap {
    Index index;   // in a C-order filter
    Index weight;  // offset in the layer's filter
    Index pixel;   // offset in the window
  };
  // Evenly spaced taps along the innermost axis.
  struct TapLine {
    Tap first, step;
    Index count;

    Tap operator[](Index i) const {
      return {first.index + i * step.index, first.weight + i * step.weight,
              first.pixel + i * step.pixel};
    }
  };
  struct Phase {
    Point position;
    Index first_tap, taps;
  };

  // Taps of one phase that have their axis's spacing.
  struct TapRun {
    AxisTap first;
    Index count;
  };

  // Kernels that broadcast their source can step over positions. For them a stride that leaves no
  // gaps is kept, and the window is a plain copy.
  enum Strides { removed, kept };
  // The list of taps is six times the size of a filter, so one as large as the data goes without.
  enum Listing { listed, unlisted };
  Sweep(const Layer& layer, const Point& size, Strides strides = removed, Listing listing = listed);

  // Calls `body(line)` for the taps of a phase, in rising order of their pixels.
  template <class Body>
  void for_each_tap_line(const Phase& phase, const Body& body) const {
    visit_taps(0, phase.position, {0, 0, 0}, body);
  }
  // Likewise `body(tap)`.
  template <class Body>
  void for_each_tap(const Phase& phase, const Body& body) const {
    for_each_tap_line(phase, [&](const TapLine line) {
      for (Index i = 0; i < line.count; ++i) body(line[i]);
    });
  }

  // The runs of axis `a`, cut to at most `longest` taps.
  std::vector<TapRun> tap_runs(int a, Index longest) const;

  Box box(Index index) const;
  // How far along the source a box's window lies from the first.
  Index shift(const Box& box, int a) const { return box.begin[a] * source_steps_[a]; }
  // The target positions that a box covers.
  Box target_box(const Box& box) const;
  // The steps of a box in which a phase has a target position.
  Point phase_size(const Box& box, const Phase& phase) const;

  int rank;
  Point size, steps;                                 // of a box, and of the layer
  Point phase_counts = {}, extent = {}, pitch = {};  // of the window, which is in C order
  Point step_pitch = {};  // in the window: the pitch, unless a stride is kept
  Index boxes = 1, window = 1;
  std::vector<Stretch> stretches[kMaxAxes];  // of the window of the first box
  std::vector<TapRun> runs[kMaxAxes];        // by phase and offset
  std::vector<Phase> phases;
  std::vector<Tap> taps;  // by phase

 private:
  void lay_out_axis(const Layer& layer, int a, bool keeps_stride);
  void list_phases();

  template <class Body>
  void visit_taps(int a, const Point& phase, const Tap& outer, const Body& body) const {
    for (const auto& [first, count] : runs_in(a, phase[a])) {
      const auto [index, offset] = spacings_[a];
      const TapLine line{
          .first = {outer.index + first.index * filter_pitch_[a],
                    outer.weight + first.index * filter_strides_[a],
                    outer.pixel + first.offset * pitch[a]},
          .step = {index * filter_pitch_[a], index * filter_strides_[a], offset * pitch[a]},
          .count = count};
      if (a == rank - 1) body(line);
      for (Index i = 0; a < rank - 1 && i < count; ++i) visit_taps(a + 1, phase, line[i], body);
    }
  }
  std::span<const TapRun> runs_in(int a, Index phase) const;

  TapSpacing spacings_[kMaxAxes] = {};
  Point filter_pitch_, filter_strides_;
  Point box_counts_ = {}, target_lengths_ = {};
  Point source_steps_ = {};  // the source positions from one step to the next
};

// Calls `body(in_window, in_box, length)` for the longest lines of steps, in `part` of a box, that
// are evenly spaced both in its window and in a full box.
template <class Body>
void for_each_line(const Sweep& sweep, const Box& box, const Box& part, const Body& body) {
  if (volume(part.size, sweep.rank) == 0) return;
  int outer = sweep.rank - 1;
  Index length = part.size[outer];
  while (outer > 0 && part.size[outer] * sweep.step_pitch[outer] == sweep.step_pitch[outer - 1] &&
         part.size[outer] == sweep.size[outer])
    length *= part.size[--outer];
  const Point pitch = dense_strides(sweep.size, sweep.rank);
  Point start = {};
  for (int a = 0; a < sweep.rank; ++a) start[a] = part.begin[a] - box.begin[a];
  const Index in_window = dot(start, sweep.step_pitch, sweep.rank),
              in_box = dot(start, pitch, sweep.rank);
  for_each_position(part.size, outer, [&](const Point& line) {
    body(in_window + dot(line, sweep.step_pitch, outer), in_box + dot(line, pitch, outer), length);
  });
}

}  // namespace convops::cpu
