// The vocabulary in which the algorithms estimate their time: a layer's sizes, and the costs of the
// steps that algorithms are made of. Costs are in slots, as tuning.h defines them.
#pragma once

#include <cmath>
#include <limits>

#include "conv/tiles/blocking.h"
#include "conv/tuning.h"
#include "core/scratch.h"

namespace convops::cpu {

constexpr double kNever = std::numeric_limits<double>::infinity();

class CostModel {
 public:
  // How a tile holds its channels: each as a plane, or all of a pixel's together.
  enum TileForm { planes, pixels };

  // An outer product, whose sums are stored after every `run` of its `depth` steps.
  struct Outer {
    double rows, vectors, panel;  // the last two are the widths of B and of one of its panels
    double depth, run;
    double load = 1;  // the cost of a vector of B
  };

  // Dot products, which are reduced after every `run` of their `depth` vectors.
  struct Inner {
    double rows, columns;
    double depth, run;
    double load;          // the cost of a vector of B
    double row_load = 1;  // and of A
  };

  CostModel(const Layer& layer, const tuning::Costs& costs);

  double cycles(double slots) const { return slots * cycles_per_slot_; }
  double vectors(double count) const { return std::ceil(count / lanes); }
  double lines(double vectors) const {
    return vectors * lanes * item_size(layer.arithmetic) / kCacheLine;
  }
  // The vectors of each panel, when so many channels are cut into panels.
  double panel_for(double channels) const { return registers.panel_for(channels) / lanes; }

  // Filling tiles from the whole source. A kernel that `broadcasts` it can step over positions.
  double read_source(TileForm form, bool broadcasts = false) const;
  // Moving the whole target from tiles, or in a weight gradient to them.
  double move_target(TileForm form) const;

  // Taking the sums of an eight-bit layer to its result.
  double rescale() const {
    return tuning::int8::kRescaleVector * vectors(steps * phases * groups * targets);
  }

  // Work that constant weights stream into. A network's do not stay in any cache from call to call.
  // The two overlap, but not perfectly.
  double with_streaming(double work, double weight_vectors) const {
    return std::hypot(work, lines(weight_vectors) * costs.stream_weights);
  }

  double outer(const Outer& product) const;
  double inner(const Inner& product) const;

  const Layer& layer;
  const tuning::Costs& costs;
  const Registers registers;
  const double lanes;
  const Point size;  // the steps along each axis
  const double groups, sources, targets, taps, phases, steps, window, weights;

 private:
  double move(const Tensor& tensor, TileForm form, double positions, double channels, Index stride,
              double longest_shuffle) const;

  const double cycles_per_slot_;
};

}  // namespace convops::cpu
