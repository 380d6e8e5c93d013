#include "ops/pool.h"

#include <cassert>

#include "elementwise/pieces.h"
#include "elementwise/reorder.h"
#include "ops/pool_blocks.h"

namespace convops::cpu {
namespace {

// Between two parts of one tile, of any float types.
template <class T>
void copy(const Array& from, const Array& to, bool accumulate = false) {
  const RowWalk<2> walk({&to, &from});
  const auto& strides = walk.strides();
  walk.for_each(0, to.size(), kPiece, [&](const auto& offsets, Index count) {
    alignas(kCacheLine) T buffer[kPiece];
    const T* row = read_row(from, offsets[1], strides[1], count, buffer);
    kernels<RowKernels<T>>().store(row, count, to.at(offsets[0]), to.dtype, strides[0], accumulate);
  });
}

bool is_dense(const Array& array) {
  const Array dense = AxisOrder(array).dense(array, array.data, array.dtype);
  for (int axis = 0; axis < array.rank; ++axis) {
    if (array.shape[axis] > 1 && array.strides[axis] != dense.strides[axis]) return false;
  }
  return true;
}

// A tile's part of an operand in the arithmetic type: where it lies, or else in scratch.
template <class T>
class Staged {
 public:
  explicit Staged(const Array& part, bool always_copy = false)
      : part_(part),
        is_copy_(always_copy || part.dtype != kArithmeticType<T>),
        memory_(is_copy_ ? part.size() : 0),
        view_(is_copy_ ? AxisOrder(part).dense(part, memory_.data(), kArithmeticType<T>) : part) {}

  bool is_copy() const { return is_copy_; }
  const Array& view() const { return view_; }
  T* at(Index offset) const { return static_cast<T*>(view_.data) + offset; }

  void read() const {
    if (is_copy_) copy<T>(part_, view_);
  }
  void write() const {
    if (is_copy_) copy<T>(view_, part_);
  }

 private:
  Array part_;
  bool is_copy_;
  Scratch<T> memory_;
  Array view_;
};

// Kernels take the vectors of all their arrays along one axis. This is the layout for `array` in
// which that suits both it and `leader`.
Array in_order_of(const Array& leader, const Array& array) {
  const bool differs = (is_permuted(array) || is_permuted(leader)) && run_crosswise(array, leader);
  return differs ? AxisOrder(leader).dense(array, array.data, array.dtype) : array;
}

// Whether the innermost axes of x fill a vector.
bool fills_vectors(const Array& x, int lanes) {
  const int fastest = fastest_axis(x);
  const bool merges_planes = fastest == 0 && x.strides[1] == x.shape[0] * x.strides[0];
  return x.shape[fastest] * (merges_planes ? x.shape[1] : 1) >= lanes;
}

// Calls `body(x, y)` on arrays of one order. That is x's if it will do, since y is the smaller.
template <class Body>
void in_one_order(const Array& x, const Array& y, int lanes, const Body& body) {
  const bool x_leads = fills_vectors(x, lanes);
  const StandIn input(x, x_leads ? x : in_order_of(y, x));
  const StandIn output(y, x_leads ? in_order_of(x, y) : y);
  body(input.read(), output.view());
  output.write();
}

template <class Body>
void for_each_output_tile(const PoolGeometry& geometry, const Body& body) {
  const Tiles tiles = geometry.tiles();
  parallel_for(tiles.count(), geometry.cycles(),
               [&](Index task) { body(geometry.tile_of_windows(tiles[task])); });
}

template <class T>
using Fold = void (*)(const PoolBlock&, const T*, T*);

template <class T>
void fold_windows(const PoolProblem& problem, const Array& given_x, const Array& given_y,
                  Fold<T> along_windows, Fold<T> along_taps) {
  const int lanes = kernels<PoolKernels<T>>().lanes;
  in_one_order(given_x, given_y, lanes, [&](const Array& x, const Array& y) {
    const PoolGeometry geometry(problem, x, y);
    for_each_output_tile(geometry, [&](const PoolTile& tile) {
      const Staged<T> input(tile.inputs.of(x)), output(tile.windows.of(y));
      input.read();
      geometry.for_each_block(
          tile, input.view(), output.view(), {}, lanes, [&](const auto& placed) {
            const auto fold =
                prefers_lanes_along_taps(placed.block, lanes) ? along_taps : along_windows;
            fold(placed.block, input.at(placed.x), output.at(placed.y));
          });
      output.write();
    });
  });
}

void max_of_integers(const PoolGeometry& geometry, const Array& x, const Array& y) {
  const auto& pool = kernels<IntegerPoolKernels>();
  for_each_output_tile(geometry, [&](const PoolTile& tile) {
    const Array input = tile.inputs.of(x), output = tile.windows.of(y);
    geometry.for_each_block(tile, input, output, {}, pool.lanes(x.dtype), [&](const auto& placed) {
      pool.max(placed.block, x.dtype, input.at(placed.x), output.at(placed.y));
    });
  });
}

// Each task owns a slice of gx, so no two write one element. It adds up every window that reaches
// the slice: in place if they reach nothing else, and otherwise in scratch, of which it keeps the
// slice.
template <class T, class AddWindows>
void gather_gradient(const PoolGeometry& geometry, const Array& gy, const Array& gx,
                     bool accumulate, const AddWindows& add_windows) {
  constexpr Index kLeastPerHalo = 8;  // so that few windows are done twice
  const Tiles tiles = geometry.tiles(kLeastPerHalo);
  parallel_for(tiles.count(), 2 * geometry.cycles(), [&](Index task) {
    Slice own = geometry.inputs_owned_by(tiles[task]);
    const Array target = own.of(gx);
    if (target.size() == 0) return;
    const PoolTile tile = geometry.tile_over_inputs(own);
    const Array reached = tile.inputs.of(gx);
    const bool in_place = !accumulate && reached.size() == target.size() && is_dense(target);
    const Staged<T> gradient(tile.windows.of(gy)), sums(reached, !in_place);
    std::fill_n(sums.at(0), reached.size(), T{0});
    if (gradient.view().size() > 0) {
      gradient.read();
      add_windows(tile, gradient, sums);
    }
    for (int axis = 0; axis < gx.rank; ++axis) own.begin[axis] -= tile.inputs.begin[axis];
    if (sums.is_copy()) copy<T>(own.of(sums.view()), target, accumulate);
  });
}

// The kernels keep a tap's offset in a lane as wide as the arithmetic.
DType arithmetic_for_offsets(const PoolProblem& problem, const Array& x) {
  return x.size() > INT32_MAX ? DType::f64 : problem.arithmetic;
}

}  // namespace

void max_pool(const PoolProblem& problem, const Array& x, const Array& y) {
  if (y.size() == 0) return;
  if (x.dtype >= DType::i8) return max_of_integers({problem, x, y}, x, y);
  with_arithmetic(problem.arithmetic, [&]<class T>(T) {
    const auto& pool = kernels<PoolKernels<T>>();
    fold_windows<T>(problem, x, y, pool.max, pool.max_along_taps);
  });
}

void avg_pool(const PoolProblem& problem, const Array& x, const Array& y) {
  if (y.size() == 0) return;
  const PoolGeometry geometry(problem, x, y);
  with_arithmetic(problem.arithmetic_for_sums(geometry.longest_sum()), [&]<class T>(T) {
    const auto& pool = kernels<PoolKernels<T>>();
    fold_windows<T>(problem, x, y, pool.average, pool.average_along_taps);
  });
}

void max_pool_select(const PoolProblem& problem, const Array& values, const Array& x,
                     const Array& y) {
  if (y.size() == 0) return;
  const PoolGeometry geometry(problem, x, y);
  with_arithmetic(arithmetic_for_offsets(problem, x), [&]<class T>(T) {
    const auto& pool = kernels<PoolKernels<T>>();
    for_each_output_tile(geometry, [&](const PoolTile& tile) {
      const Staged<T> input(tile.inputs.of(x)), twin(tile.inputs.of(values), true);
      const Staged<T> output(tile.windows.of(y));
      input.read();
      twin.read();
      const auto select = [&](const PlacedBlock& placed) {
        pool.select_at_max(placed.block, input.at(placed.x), twin.at(placed.twin),
                           output.at(placed.y));
      };
      geometry.for_each_block(tile, input.view(), output.view(), twin.view(), pool.lanes, select);
      output.write();
    });
  });
}

void max_pool_backward(const PoolProblem& problem, const Array& given_gy, const Array& given_x,
                       const Array& gx, bool accumulate) {
  if (gx.size() == 0) return;
  const StandIn gy_copy(given_gy, in_order_of(gx, given_gy)),
      x_copy(given_x, in_order_of(gx, given_x));
  const Array &gy = gy_copy.read(), &x = x_copy.read();
  const PoolGeometry geometry(problem, x, gy);
  with_arithmetic(arithmetic_for_offsets(problem, x), [&]<class T>(T) {
    const auto& pool = kernels<PoolKernels<T>>();
    const auto add_windows = [&](const PoolTile& tile, const auto& gradient, const auto& sums) {
      const Staged<T> input(tile.inputs.of(x));
      input.read();
      const auto add = [&](const PlacedBlock& placed) {
        pool.add_at_max(placed.block, input.at(placed.x), gradient.at(placed.y),
                        sums.at(placed.twin));
      };
      geometry.for_each_block(tile, input.view(), gradient.view(), sums.view(), pool.lanes, add);
    };
    gather_gradient<T>(geometry, gy, gx, accumulate, add_windows);
  });
}

void find_maxima(const PoolProblem& problem, const Array& x, const Array& y, const Array& taps) {
  assert(x.dtype == problem.arithmetic && y.dtype == x.dtype && have_same_strides(y, taps));
  if (y.size() == 0) return;
  const PoolGeometry geometry(problem, x, y);
  with_arithmetic(problem.arithmetic, [&]<class T>(T) {
    const auto& pool = kernels<PoolKernels<T>>();
    for_each_output_tile(geometry, [&](const PoolTile& tile) {
      const Staged<T> input(tile.inputs.of(x)), output(tile.windows.of(y));
      const Staged<T> noted(tile.windows.of(taps));
      const auto find = [&](const PlacedBlock& placed) {
        pool.find_maxima(placed.block, input.at(placed.x), output.at(placed.y), noted.at(placed.y));
      };
      geometry.for_each_block(tile, input.view(), output.view(), {}, pool.lanes, find);
    });
  });
}

void add_at_maxima(const PoolProblem& problem, const Array& gy, const Array& taps,
                   const Array& gx) {
  assert(gy.dtype == problem.arithmetic && taps.dtype == gy.dtype && have_same_strides(gy, taps));
  if (gx.size() == 0) return;
  const PoolGeometry geometry(problem, gx, gy);
  with_arithmetic(problem.arithmetic, [&]<class T>(T) {
    const auto& pool = kernels<PoolKernels<T>>();
    const auto add_windows = [&](const PoolTile& tile, const auto& gradient, const auto& sums) {
      const Staged<T> noted(tile.windows.of(taps));
      const auto add = [&](const PlacedBlock& placed) {
        pool.add_at_taps(placed.block, gradient.at(placed.y), noted.at(placed.y),
                         sums.at(placed.x));
      };
      geometry.for_each_block(tile, sums.view(), gradient.view(), {}, pool.lanes, add);
    };
    gather_gradient<T>(geometry, gy, gx, /*accumulate=*/false, add_windows);
  });
}

void avg_pool_backward(const PoolProblem& problem, const Array& given_gy, const Array& gx,
                       bool accumulate) {
  if (gx.size() == 0) return;
  const StandIn gy_copy(given_gy, in_order_of(gx, given_gy));
  const Array& gy = gy_copy.read();
  const PoolGeometry geometry(problem, gx, gy);
  const double overlap =
      geometry.taps() * static_cast<double>(gy.size()) / static_cast<double>(gx.size());
  with_arithmetic(problem.arithmetic_for_sums(overlap), [&]<class T>(T) {
    const auto& pool = kernels<PoolKernels<T>>();
    const auto add_windows = [&](const PoolTile& tile, const auto& gradient, const auto& sums) {
      const auto add = [&](const PlacedBlock& placed) {
        const auto spread = prefers_lanes_along_taps(placed.block, pool.lanes)
                                ? pool.spread_along_taps
                                : pool.spread;
        spread(placed.block, gradient.at(placed.y), sums.at(placed.x));
      };
      geometry.for_each_block(tile, sums.view(), gradient.view(), {}, pool.lanes, add);
    };
    gather_gradient<T>(geometry, gy, gx, accumulate, add_windows);
  });
}

}  // namespace convops::cpu
