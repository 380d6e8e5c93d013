// How Winograd's method is laid over a layer.
//
// Along each axis the taps fall into runs that read evenly spaced positions of the window: one for
// each phase of a stride, and more if the filter is long. One run from each axis makes a piece: a
// small convolution of stride 1, with transforms and products of its own. The pieces of a phase add
// up to it. An axis along which a piece has one tap is not transformed.
#pragma once

#include <vector>

#include "conv/tiles/blocking.h"

namespace convops::cpu {

// Whether there are several taps, every phase has some, and every tap has a phase.
bool can_be_tiled(const Layer& layer);

// The products that are added in one chain. Shorter chains cost a little time, and err less.
constexpr Index kShortestSum = 32, kLongestSum = 128;

// Sizes alone: cheap enough for the cost model.
struct WinogradShape {
  WinogradShape(const Layer& layer, int most_points);

  // How many pieces add to the same tiles, on average.
  double pieces_per_sum() const { return products / target_points; }

  // Tiles that magnify errors most have shorter chains.
  Index longest_sum() const {
    constexpr double kLargeGain = 100;
    return error_gain > kLargeGain ? kLongestSum / 2 : kLongestSum;
  }

  Point tile = {}, longest = {};  // the outputs of a tile, and the taps of a run
  Point granule = {};             // the steps that whole tiles cover, with no gaps
  int transformed_axes = 0;
  int widest = 0;                // the points of the longest side of a tile
  Index pieces = 1, points = 1;  // of all the pieces together
  // For one pair of channels, over the whole layer:
  double tiles = 1, products = 1;
  double main_tiles = 1;                        // of a piece with the longest runs
  double source_points = 1, target_points = 1;  // that are transformed, since pieces may share them
  // How many times larger rounding errors are than in a direct sum.
  double error_gain = 1;
};

struct Piece {
  Index phase;
  bool opens_phase;  // it is the first to be added to its phase
  Point taps, tile, points;
  Index point_count;
  Index first_tap, first_point;  // among those of all the pieces
  Index pixel;                   // of its first tap, in the window
  Index tap_index;               // of its first tap, in a C-order filter
  // The first piece whose tiles of the source are the same, and likewise of the target.
  Index same_source, same_target;
  Index most_tiles;  // in a box
};

struct WinogradTiling {
  WinogradTiling(const Layer& layer, const Sweep& sweep, const WinogradShape& shape);

  // Lists where the tiles of a box of `size` steps start, in a grid with these strides.
  void list_tiles(const Piece& piece, const Point& size, const Point& strides,
                  std::vector<Index>& starts) const;
  // The strides between the positions of a tile, in such a grid.
  Point within_tile(const Point& strides) const;

  const int rank;
  Point spacing = {};      // of a run's taps in the window, and so of a tile's outputs
  Point tap_strides = {};  // of a piece's taps, in a C-order filter
  std::vector<Piece> pieces;
  std::vector<Index> tap_order;  // piece by piece
};

}  // namespace convops::cpu
