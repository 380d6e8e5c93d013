#include "ops/pool_blocks.h"

namespace convops::cpu {
namespace {

constexpr Index kTileInputs = 32768;  // with as many gradients, they stay in L2
constexpr Index kTileTaps = 1 << 17;
constexpr Index kLeastLine = 64;     // along the innermost axis, so that vectors stay full
constexpr Index kMergedTaps = 1024;  // rows of taps are summed apart, so that sums do not drift

// Cycles: to load a vector from every other element, and to gather or to scatter one lane.
constexpr double kAlternateLoad = 1.25, kGatheredLane = 0.75, kScatteredLane = 0.125;

// The cycles for one tap of one window, with vectors along `loop`.
double tap_cost(const PoolLoop& loop, int lanes) {
  const bool gathers = loop.count < lanes || loop.x < 1 || loop.x > 2;
  const double load = gathers ? kGatheredLane * lanes : loop.x == 2 ? kAlternateLoad : 1;
  const double store = loop.y == 1 ? 0 : kScatteredLane * lanes;
  return (load + store) * static_cast<double>(ceil_div(loop.count, lanes)) /
         static_cast<double>(loop.count);
}

// Makes one loop of two, if the outer one goes on where the inner one ends in every operand.
bool merge(PoolLoop& inner, PoolLoop& outer, Index limit) {
  const Index n = inner.count;
  if (n == 1) {
    inner = outer;
  } else if (outer.count == 1 || (outer.count <= limit / n && outer.x == n * inner.x &&
                                  outer.y == n * inner.y && outer.twin == n * inner.twin)) {
    inner.count *= outer.count;
  } else {
    return false;
  }
  outer = {};
  return true;
}

// Merges what it can of loops that are listed innermost first, and moves the rest to the front.
template <class Iterator>
void merge_all(Iterator first, const Iterator& last, Index limit = INT64_MAX) {
  for (Iterator next = first + 1; next != last; ++next) {
    if (!merge(*first, *next, limit)) std::swap(*++first, *next);
  }
}

}  // namespace

PoolGeometry::PoolGeometry(const PoolProblem& problem, const Array& x, const Array& y)
    : problem_(problem), x_(x), y_(y) {
  for (int axis = 0; axis < kMaxPoolAxes; ++axis) {
    const bool exists = axis < x.rank - 2;
    runs_[axis] = exists ? find_runs(axis) : std::vector<Run>(1);
    if (!exists) continue;
    row_taps_ = static_cast<double>(lesser(problem.window[axis], x.shape[axis + 2]));
    taps_ *= row_taps_;
  }
  cycles_ = (taps_ + 4) * static_cast<double>(y.size()) / 4 + static_cast<double>(x.size()) / 8;
}

std::vector<PoolGeometry::Run> PoolGeometry::find_runs(int axis) const {
  const Index length = x_.shape[axis + 2], outputs = y_.shape[axis + 2];
  const Index interior_end =
      floor_div(length + problem_.before[axis] - problem_.extent(axis), problem_.stride[axis]) + 1;
  std::vector<Run> runs;
  for (Index output = 0; output < outputs; output = runs.back().end) {
    const TapRange taps = problem_.taps_within(axis, output, 0, length);
    const Index end = taps.count == problem_.window[axis] ? interior_end : output + 1;
    runs.push_back(
        {output, lesser(end, outputs), taps, problem_.counted_taps(axis, output, length)});
  }
  return runs;
}

Tiles PoolGeometry::tiles(Index least_per_halo) const {
  // Global pooling leaves y with no order of its own, so x says where the lines lie.
  Array windows = x_;
  std::copy_n(y_.shape, y_.rank, windows.shape);
  Tiles::Lengths least{};
  for (int axis = 0; axis < x_.rank; ++axis) {
    if (std::abs(x_.strides[axis]) == 1) least[axis] = kLeastLine;
    if (axis < 2) continue;
    const Index halo = (problem_.extent(axis - 2) - 1) / problem_.stride[axis - 2];
    least[axis] = greater(least[axis], least_per_halo * halo);
  }
  const double inputs_per_output = static_cast<double>(x_.size()) / static_cast<double>(y_.size());
  const double outputs = std::min(kTileInputs / inputs_per_output, kTileTaps / taps_);
  // Enough to fill the vectors in flight, which lie along the taps if a plane has one window.
  const bool along_taps = y_.size() == y_.shape[0] * y_.shape[1] && least[1] == 0;
  return {windows, greater(static_cast<Index>(outputs), along_taps ? 4 : kLeastLine), least};
}

Slice PoolGeometry::inputs_owned_by(const Slice& windows) const {
  Slice inputs = windows;
  for (int axis = 2; axis < x_.rank; ++axis) {
    const auto start = [&](Index output) {
      if (output == y_.shape[axis]) return x_.shape[axis];
      return greater(problem_.position(axis - 2, output, 0), 0);
    };
    inputs.begin[axis] = start(windows.begin[axis]);
    inputs.count[axis] = start(windows.end(axis)) - inputs.begin[axis];
  }
  return inputs;
}

PoolTile PoolGeometry::tile_of_windows(const Slice& windows) const {
  PoolTile tile{windows, windows};
  for (int axis = 2; axis < x_.rank; ++axis) {
    const Index begin = problem_.position(axis - 2, windows.begin[axis], 0);
    const Index end =
        problem_.position(axis - 2, windows.end(axis) - 1, 0) + problem_.extent(axis - 2);
    tile.inputs.begin[axis] = greater(begin, 0);
    tile.inputs.count[axis] = lesser(end, x_.shape[axis]) - tile.inputs.begin[axis];
  }
  return tile;
}

PoolTile PoolGeometry::tile_over_inputs(const Slice& inputs) const {
  Slice windows = inputs;
  for (int axis = 2; axis < x_.rank; ++axis) {
    const Index before = problem_.before[axis - 2], stride = problem_.stride[axis - 2];
    const Index earliest_start = inputs.begin[axis] - problem_.extent(axis - 2) + 1;
    const Index end = lesser(ceil_div(inputs.end(axis) + before, stride), y_.shape[axis]);
    windows.begin[axis] = greater(ceil_div(earliest_start + before, stride), 0);
    windows.count[axis] = end - windows.begin[axis];
    if (windows.count[axis] <= 0) return {Slice{}, inputs};
  }
  PoolTile tile = tile_of_windows(windows);
  for (int axis = 2; axis < x_.rank; ++axis) {
    const Index end = greater(tile.inputs.end(axis), inputs.end(axis));
    tile.inputs.begin[axis] = lesser(tile.inputs.begin[axis], inputs.begin[axis]);
    tile.inputs.count[axis] = end - tile.inputs.begin[axis];
  }
  return tile;
}

PlacedBlock PoolGeometry::place(const std::array<Run, kMaxPoolAxes>& runs, const PoolTile& tile,
                                const Array& x, const Array& y, const Array& twin,
                                int lanes) const {
  PlacedBlock placed;
  PoolBlock& block = placed.block;
  std::array<PoolLoop, PoolBlock::kOuterLoops + 1> loops;
  for (const int axis : {0, 1}) {
    loops[axis] = {y.shape[axis], x.strides[axis], y.strides[axis], twin.strides[axis]};
  }
  for (int axis = 2; axis < x.rank; ++axis) {
    const Run& run = runs[axis - 2];
    // A step that is never taken may be too large to multiply.
    const Index stride = run.end - run.begin > 1 ? problem_.stride[axis - 2] : 0;
    const Index dilation = run.taps.count > 1 ? problem_.dilation[axis - 2] : 0;
    loops[axis] = {run.end - run.begin, stride * x.strides[axis], y.strides[axis],
                   stride * twin.strides[axis]};
    block.taps[axis - 2] = {run.taps.count, dilation * x.strides[axis], 0,
                            dilation * twin.strides[axis]};
    block.divisor *= static_cast<double>(run.counted);
    const Index first = problem_.position(axis - 2, run.begin, run.taps.first);
    placed.x += (first - tile.inputs.begin[axis]) * x.strides[axis];
    placed.twin += (first - tile.inputs.begin[axis]) * twin.strides[axis];
    placed.y += (run.begin - tile.windows.begin[axis]) * y.strides[axis];
  }
  merge_all(std::rbegin(block.taps), std::rend(block.taps), kMergedTaps);

  std::sort(loops.begin(), loops.end(),
            [](const PoolLoop& a, const PoolLoop& b) { return std::abs(a.x) < std::abs(b.x); });
  merge_all(loops.begin(), loops.end());
  const auto best = std::min_element(loops.begin(), loops.end(), [&](auto& a, auto& b) {
    return tap_cost(a, lanes) < tap_cost(b, lanes);
  });
  block.lanes = *best;
  std::copy(best + 1, loops.end(), std::copy(loops.begin(), best, block.outer));
  return placed;
}

bool prefers_lanes_along_taps(const PoolBlock& block, int lanes) {
  const PoolLoop& row = block.taps[2];
  if (row.x != 1 || row.count < lanes) return false;
  constexpr double kReduction = 8;  // cycles to combine the lanes
  const auto rows = static_cast<double>(block.taps[0].count * block.taps[1].count);
  return rows * static_cast<double>(ceil_div(row.count, lanes)) + kReduction <
         rows * static_cast<double>(row.count) * tap_cost(block.lanes, lanes);
}

}  // namespace convops::cpu
