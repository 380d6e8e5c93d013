#include "conv/winograd/tiling.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "kernels/winograd.h"

namespace convops::cpu {
namespace {

// Measured, at the worst output of a tile of so many points.
constexpr double kErrorGain[kMaxPoints + 1] = {1, 1, 1, 1.2, 1.3, 1.8, 2.7, 4.1, 6.7, 11.5};
constexpr double kLongestTileGain = 16;  // of 8 outputs under 2 taps

// A tile shares its rounding errors among its outputs, which must therefore lie within so many
// strides or dilations of each other.
constexpr Index kWidestSpread = 8;

Index longest_tile(const Axis& axis) {
  // Its outputs are lcm(stride, dilation) apart, which is `gap` times the larger of the two.
  const Index gap = lesser(axis.stride, axis.dilation) / std::gcd(axis.stride, axis.dilation);
  return 1 + kWidestSpread / gap;
}

// WinogradShape, for one axis.
struct AxisShape {
  Index tile = 1, longest = 1, runs = 0, points = 0;
  double main_tiles = 0, tiles = 0, products = 0, outputs = 0;
  double distinct = 0;  // the products of one run of each length
};

// `classes` sequences of evenly spaced taps are each cut into runs of at most `longest`.
AxisShape axis_shape(Index taps, Index classes, Index steps, Index spacing, Index tile,
                     Index longest) {
  AxisShape shape{.tile = tile, .longest = longest};
  const Index tiles =
      steps / (tile * spacing) * spacing + lesser(steps % (tile * spacing), spacing);
  shape.main_tiles = tiles;
  Index last_run = 0;
  const auto add_runs = [&](Index count, Index run) {
    if (count == 0) return;
    const Index points = run == 1 ? 1 : tile + run - 1, places = run == 1 ? steps : tiles;
    if (run != last_run) shape.distinct += 1.0 * places * points;
    last_run = run;
    shape.runs += count;
    shape.points += count * points;
    shape.tiles += 1.0 * count * places;
    shape.products += 1.0 * count * places * points;
    shape.outputs += 1.0 * count * places * (run == 1 ? 1 : tile);
  };
  const auto add_classes = [&](Index count, Index length) {
    if (count == 0 || length == 0) return;
    const Index run = even_part(length, longest);
    add_runs(count * (length / run), run);
    if (length % run != 0) add_runs(count, length % run);
  };
  add_classes(taps % classes, taps / classes + 1);
  add_classes(classes - taps % classes, taps / classes);
  return shape;
}

// Tries each length of run with the longest tile that it leaves room for.
AxisShape cheapest_shape(const Axis& axis, Index classes, Index steps, Index spacing,
                         int most_points) {
  const auto cost = [](const AxisShape& shape) {
    return shape.products + shape.outputs / tuning::winograd::kOutputsPerProduct;
  };
  const Index length = ceil_div(axis.taps, classes), line = ceil_div(steps, spacing);
  AxisShape best = axis_shape(axis.taps, classes, steps, spacing, 1, 1);
  for (Index run = lesser(length, most_points - 1); run > 1; --run) {
    const Index tile = even_part(line, lesser(most_points + 1 - run, longest_tile(axis)));
    if (tile == 1 || even_part(length, run) != run) continue;
    const AxisShape shape = axis_shape(axis.taps, classes, steps, spacing, tile, run);
    if (cost(shape) < cost(best)) best = shape;
  }
  return best;
}

}  // namespace

bool can_be_tiled(const Layer& layer) {
  for (int a = 0; layer.transposed() && a < layer.rank; ++a) {
    const Axis& axis = layer.axes[a];
    if (axis.stride > lesser(axis.taps, axis.target) || std::gcd(axis.stride, axis.dilation) > 1)
      return false;
  }
  return layer.taps() > 1;
}

WinogradShape::WinogradShape(const Layer& layer, int most_points) {
  const Point steps = step_counts(layer);
  for (int a = 0; a < layer.rank; ++a) {
    const TapSpacing spacing = tap_spacing(layer, a);
    const Index classes = lesser(layer.axes[a].taps, std::abs(spacing.index));
    const AxisShape best =
        cheapest_shape(layer.axes[a], classes, steps[a], spacing.offset, most_points);
    const int side = static_cast<int>(best.tile + best.longest - 1);
    tile[a] = best.tile;
    longest[a] = best.longest;
    granule[a] = best.tile == 1 ? 1 : best.tile * spacing.offset;
    transformed_axes += side > 1;
    widest = std::max(widest, side);
    pieces *= best.runs;
    points *= best.points;
    tiles *= best.tiles;
    main_tiles *= best.main_tiles;
    products *= best.products;
    // The phases of a stride start at no more than two different positions.
    source_points *= best.products * (layer.transposed() ? std::min(1.0, 2.0 / classes) : 1);
    target_points *= layer.transposed() ? best.products : best.distinct;
    error_gain *= best.tile == kMaxPoints - 1 ? kLongestTileGain : kErrorGain[side];
  }
}

WinogradTiling::WinogradTiling(const Layer& layer, const Sweep& sweep, const WinogradShape& shape)
    : rank(sweep.rank) {
  const Point filter_pitch = dense_strides(layer.lengths(&Axis::taps), rank);
  const Point phase_pitch = dense_strides(sweep.phase_counts, rank);
  std::vector<Sweep::TapRun> runs[kMaxAxes];
  Point run_counts = {};
  for (int a = 0; a < rank; ++a) {
    const TapSpacing along = tap_spacing(layer, a);
    spacing[a] = along.offset;
    tap_strides[a] = along.index * filter_pitch[a];
    runs[a] = sweep.tap_runs(a, shape.longest[a]);
    run_counts[a] = count_of(runs[a]);
  }
  Index points = 0;
  for_each_position(run_counts, rank, [&](const Point& which) {
    Piece piece{};
    piece.opens_phase = true;
    piece.most_tiles = 1;
    for (int a = 0; a < rank; ++a) {
      const auto& [first, count] = runs[a][which[a]];
      piece.phase += first.phase * phase_pitch[a];
      piece.opens_phase &= which[a] == 0 || runs[a][which[a] - 1].first.phase != first.phase;
      piece.taps[a] = count;
      piece.tile[a] = count == 1 ? 1 : shape.tile[a];
      piece.points[a] = piece.tile[a] + count - 1;
      piece.pixel += first.offset * sweep.pitch[a];
      piece.tap_index += first.index * filter_pitch[a];
      piece.most_tiles *= sweep.size[a] / piece.tile[a];
    }
    piece.point_count = volume(piece.points, rank);
    piece.first_point = std::exchange(points, points + piece.point_count);
    piece.first_tap = count_of(tap_order);
    const auto reads_alike = [&](const Piece& other) {
      return other.pixel == piece.pixel && other.taps == piece.taps;
    };
    const auto writes_alike = [&](const Piece& other) {
      return other.phase == piece.phase && other.taps == piece.taps;
    };
    piece.same_source = std::ranges::find_if(pieces, reads_alike) - pieces.begin();
    piece.same_target = std::ranges::find_if(pieces, writes_alike) - pieces.begin();
    pieces.push_back(piece);
    for_each_position(piece.taps, rank, [&](const Point& tap) {
      tap_order.push_back(piece.tap_index + dot(tap, tap_strides, rank));
    });
  });
}

void WinogradTiling::list_tiles(const Piece& piece, const Point& size, const Point& strides,
                                std::vector<Index>& starts) const {
  starts.assign(1, 0);
  for (int a = 0; a < rank; ++a) {
    // The tiles of a dilated axis interleave: each block holds one for each residue.
    const Index residues = piece.tile[a] == 1 ? 1 : spacing[a], block = piece.tile[a] * residues;
    add_axis(starts, size[a] / block * residues + lesser(size[a] % block, residues),
             [&](Index start, Index i) {
               return start + (residues == 1 ? i * block : i / residues * block + i % residues) *
                                  strides[a];
             });
  }
}

Point WinogradTiling::within_tile(const Point& strides) const {
  Point steps = {};
  for (int a = 0; a < rank; ++a) steps[a] = strides[a] * spacing[a];
  return steps;
}

}  // namespace convops::cpu
