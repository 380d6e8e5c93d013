// Transforms tiles of up to three axes, one axis after another, without leaving L1 in between.
#pragma once

#include <vector>

#include "conv/tiles/grid.h"
#include "kernels/winograd.h"

namespace convops::cpu {

constexpr int kMaxTransformedAxes = 3;

// The denominator of an integer tile with so many points along each axis.
ExactDivisor divisor_of_tile(const Point& points, int rank);

template <class T>
class TileTransform {
 public:
  enum Kind { spread, evaluate, collect };

  // The positions of a tile, on one side of the transform. Each holds a line of channels.
  struct Grid {
    Point size, strides;
  };

  // Where the tiles start, on one side.
  template <class Pointer>
  struct Tiles {
    Pointer data;
    const Index* starts;
  };

  // What `collect` does as it stores: see Lines.
  struct Ending {
    bool add = false;
    const T* bias = nullptr;
    T* probe = nullptr;
  };

  // Elements of working memory that `run` needs.
  static constexpr Index kRoom = 2 * kMaxPoints * kMaxPoints * kMaxPoints * kCacheLine / sizeof(T);

  TileTransform(Kind kind, int rank, const Grid& from, const Grid& to, Index lanes);

  void run(Tiles<const T*> source, Tiles<T*> target, Index count, Index width, T* room,
           const Ending& ending = {}) const;

 private:
  struct AxisStage {
    typename WinogradKernels<T>::Transform kernel;
    Index source_step, target_step;
    std::vector<Index> source_sets, target_sets;
  };

  AxisStage stages_[kMaxTransformedAxes];
  int stage_count_ = 0;
  Index strip_ = 0;        // the channels that pass through L1 together
  Index second_half_ = 0;  // of the working memory
  ExactDivisor divisor_;   // of the integers that `collect` gives
};

}  // namespace convops::cpu
