// Forwards, a thread or a warp folds the taps of a window. Backwards, a thread gathers from the
// windows that hold its element, so no two threads write to one place.
#include "cuda/ops/pool.h"

#include <bit>

#include "cuda/frame/launch.h"
#include "cuda/ops/pool_sites.h"

namespace convops::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kChannels = 4;  // of one thread, which share the work of finding their window

struct Geometry {
  PoolProblem problem;
  Index inputs[kMaxPoolAxes], outputs[kMaxPoolAxes];
  double taps = 1;  // the most that a window has inside x

  Geometry(const PoolProblem& given, const Array& x, const Array& y)
      : problem(with_three_axes(given, x.rank - 2)) {
    std::copy_n(with_three_axes(x).shape + 2, kMaxPoolAxes, inputs);
    std::copy_n(with_three_axes(y).shape + 2, kMaxPoolAxes, outputs);
    for (int axis = 0; axis < kMaxPoolAxes; ++axis) taps *= static_cast<double>(reach(axis));
  }

  Index reach(int axis) const { return lesser(problem.window[axis], inputs[axis]); }

  // Pixels are numbered in C order, which is the order that settles ties.
  CONVOPS_DEVICE Index number(Index d, Index h, Index w) const {
    return (d * inputs[1] + h) * inputs[2] + w;
  }

  // Out of line: the long divisions at the borders would double a kernel's registers.
  __device__ __noinline__ Index counted_taps(int axis, Index output) const {
    return problem.counted_taps(axis, output, inputs[axis]);
  }

  template <class T>
  CONVOPS_DEVICE T divisor(const Site& window) const {
    T product = 1;
#pragma unroll
    for (int axis = 0; axis < kMaxPoolAxes; ++axis) {
      const Index start = problem.position(axis, window.at[axis], 0);
      const bool is_whole = start >= 0 && start + problem.extent(axis) <= inputs[axis];
      product *=
          static_cast<T>(is_whole ? problem.window[axis] : counted_taps(axis, window.at[axis]));
    }
    return product;
  }
};

struct Operand {
  Floats values;
  Strides strides;

  Index channel_step;  // within a thread's channels

  explicit Operand(const Array& array)
      : values(array),
        strides(with_three_axes(array)),
        channel_step(packs_channels(array, kChannels) ? kPacked : strides.c) {}

  template <class T, int W>
  CONVOPS_DEVICE Pack<T, W> load(Index offset) const {
    return values.load<T, W>(offset, channel_step);
  }

  template <class T, int W>
  CONVOPS_DEVICE void store(const Site& site, const Pack<T, W>& pack,
                            bool accumulate = false) const {
    values.store(strides.of(site), pack, accumulate, channel_step);
  }
};

// Calls `body.operator()<T, W>()` with the arithmetic type, and the channels that a thread takes.
template <class Body>
void with_packs(DType arithmetic, const Array& data, const Body& body) {
  with_arithmetic(arithmetic, [&]<class T>(T) {
    data.shape[1] % kChannels == 0 ? body.template operator()<T, kChannels>()
                                   : body.template operator()<T, 1>();
  });
}

// Folds. Each has a State, which `add` gives a tap and `merge` gives that of another lane.

template <class T>
CONVOPS_DEVICE T from_lane(T value, int distance) {
  return __shfl_xor_sync(kAllLanes, value, distance);
}

template <class T>
CONVOPS_DEVICE T larger_or_nan(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T, int W>
struct Maximum {
  static constexpr int kWidth = W;
  using State = Pack<T, W>;
  Operand x, y;

  CONVOPS_DEVICE State start() const {
    State best;
#pragma unroll
    for (int i = 0; i < W; ++i) best[i] = -T(INFINITY);
    return best;
  }
  CONVOPS_DEVICE void add(State& best, Index offset, Index /*number*/) const {
    const State tap = x.load<T, W>(offset);
#pragma unroll
    for (int i = 0; i < W; ++i) best[i] = larger_or_nan(best[i], tap[i]);
  }
  CONVOPS_DEVICE void merge(State& best, int distance) const {
#pragma unroll
    for (int i = 0; i < W; ++i) best[i] = larger_or_nan(best[i], from_lane(best[i], distance));
  }
  CONVOPS_DEVICE void finish(const State& best, const Geometry&, const Site& window) const {
    y.store(window, best);
  }
};

// Integers are compared as unsigned ones, after a flip of the sign bit of those that have one.
template <class Word>
struct IntegerMaximum {
  static constexpr int kWidth = 1;
  using State = std::conditional_t<sizeof(Word) == 8, unsigned long long, unsigned>;
  Operand x, y;
  Word sign;

  CONVOPS_DEVICE State start() const { return 0; }
  CONVOPS_DEVICE void add(State& best, Index offset, Index /*number*/) const {
    best = larger_or_nan<State>(best, x.values.as<Word>()[offset] ^ sign);
  }
  CONVOPS_DEVICE void merge(State& best, int distance) const {
    best = larger_or_nan(best, from_lane(best, distance));
  }
  CONVOPS_DEVICE void finish(State best, const Geometry&, const Site& window) const {
    y.values.as<Word>()[y.strides.of(window)] = static_cast<Word>(best ^ sign);
  }
};

template <class T, int W>
struct Average {
  static constexpr int kWidth = W;
  using State = Pack<T, W>;
  Operand x, y;

  CONVOPS_DEVICE State start() const { return {}; }
  CONVOPS_DEVICE void add(State& sum, Index offset, Index /*number*/) const {
    sum += x.load<T, W>(offset);
  }
  CONVOPS_DEVICE void merge(State& sum, int distance) const {
#pragma unroll
    for (int i = 0; i < W; ++i) sum[i] += from_lane(sum[i], distance);
  }
  CONVOPS_DEVICE void finish(State sum, const Geometry& geometry, const Site& window) const {
    const T divisor = geometry.divisor<T>(window);
#pragma unroll
    for (int i = 0; i < W; ++i) sum[i] /= divisor;
    y.store(window, sum);
  }
};

// y, an i64 array, = the number of the pixel that holds the window's first maximum.
template <class T, int W>
struct FirstMaximum {
  static constexpr int kWidth = W;
  struct State {
    Pack<T, W> best;
    Pack<Index, W> where;
  };
  Operand x, y;

  CONVOPS_DEVICE State start() const {
    State state;
#pragma unroll
    for (int i = 0; i < W; ++i) state.best[i] = -T(INFINITY), state.where[i] = INT64_MAX;
    return state;
  }
  CONVOPS_DEVICE static void offer(State& state, int i, T value, Index number) {
    const T best = state.best[i];
    const bool wins = value > best || (value != value && best == best);
    const bool ties = value == best || (value != value && best != best);
    if (wins || (ties && number < state.where[i])) state.best[i] = value, state.where[i] = number;
  }
  CONVOPS_DEVICE void add(State& state, Index offset, Index number) const {
    const Pack<T, W> tap = x.load<T, W>(offset);
#pragma unroll
    for (int i = 0; i < W; ++i) offer(state, i, tap[i], number);
  }
  CONVOPS_DEVICE void merge(State& state, int distance) const {
#pragma unroll
    for (int i = 0; i < W; ++i) {
      const T value = from_lane(state.best[i], distance);
      offer(state, i, value, from_lane(state.where[i], distance));
    }
  }
  CONVOPS_DEVICE void finish(const State& state, const Geometry&, const Site& window) const {
    store_pack(y.values.as<Index>() + y.strides.of(window), state.where, y.channel_step);
  }
};

// The threads that share a window: one, or a warp laid over its taps. All are powers of two.
struct Team {
  int bits = 0, axis_bits[kMaxPoolAxes] = {};
};

template <class Fold>
__global__ void fold_kernel(const __grid_constant__ Geometry geometry,
                            const __grid_constant__ Sites windows, Team team,
                            const __grid_constant__ Fold fold) {
  const Index thread = Index{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >> team.bits >= windows.count()) return;
  const Site window = windows[thread >> team.bits];
  const PoolProblem& problem = geometry.problem;
  Index begin[kMaxPoolAxes], end[kMaxPoolAxes], step[kMaxPoolAxes];
  unsigned seat = threadIdx.x;
#pragma unroll
  for (int axis = kMaxPoolAxes - 1; axis >= 0; --axis) {
    const TapRange taps = problem.taps_within(axis, window.at[axis], 0, geometry.inputs[axis]);
    const int bits = team.axis_bits[axis];
    begin[axis] = problem.position(axis, window.at[axis], taps.first + (seat & ((1 << bits) - 1)));
    end[axis] = problem.position(axis, window.at[axis], taps.first + taps.count);
    step[axis] = problem.dilation[axis] << bits;
    seat >>= bits;
  }
  const Index plane = fold.x.strides.plane(window);
  auto state = fold.start();
#pragma unroll 1
  for (Index d = begin[0]; d < end[0]; d += step[0]) {
#pragma unroll 1
    for (Index h = begin[1]; h < end[1]; h += step[1]) {
#pragma unroll 1
      for (Index w = begin[2]; w < end[2]; w += step[2]) {
        fold.add(state, plane + fold.x.strides.pixel(d, h, w), geometry.number(d, h, w));
      }
    }
  }
  const int size = 1 << team.bits;
  for (int distance = size / 2; distance > 0; distance /= 2) fold.merge(state, distance);
  if ((threadIdx.x & (size - 1)) == 0) fold.finish(state, geometry, window);
}

Team whole_warp(const Geometry& geometry) {
  Team team;
  for (int axis = kMaxPoolAxes - 1; axis >= 0; --axis) {
    const int free = std::countr_zero(unsigned{kWarp}) - team.bits;
    const auto wanted = static_cast<int>(std::bit_width<std::uint64_t>(geometry.reach(axis) - 1));
    team.bits += team.axis_bits[axis] = std::min(free, wanted);
  }
  return team;
}

template <class Fold>
void fold_windows(Stream& stream, const Geometry& geometry, const Array& x, const Array& y,
                  const Fold& fold) {
  const bool channels_last = is_channels_last(x);
  const Sites windows(with_three_axes(y), Fold::kWidth, channels_last);
  // A warp for each window, if a thread each would leave the device idle or read far apart.
  constexpr Index kEnoughThreads = 1 << 15;
  const bool far_apart =
      !channels_last && (geometry.outputs[2] == 1 || geometry.problem.stride[2] > 4);
  const bool shared = geometry.taps >= kWarp && (far_apart || windows.count() < kEnoughThreads);
  const Team team = shared ? whole_warp(geometry) : Team{};
  const Grid grid{ceil_div(windows.count() << team.bits, kThreads), kThreads};
  launch<fold_kernel<Fold>>(stream, grid, geometry, windows, team, fold);
}

// The pixel numbers of the first maxima, as an i64 array of the shape of `y`.
Array find_maxima(Stream& stream, Scratch& scratch, const Geometry& geometry, const Array& x,
                  const Array& y) {
  const Array maxima = scratch.array(y, DType::i64, is_channels_last(x));
  with_packs(geometry.problem.arithmetic, x, [&]<class T, int W>() {
    fold_windows(stream, geometry, x, y, FirstMaximum<T, W>{Operand(x), Operand(maxima)});
  });
  return maxima;
}

__global__ void select_kernel(const __grid_constant__ Geometry geometry,
                              const __grid_constant__ Sites windows, Operand maxima, Operand values,
                              Operand y) {
  const Index thread = Index{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= windows.count()) return;
  const Site window = windows[thread];
  const Index number = maxima.values.as<Index>()[maxima.strides.of(window)];
  const Index row = number / geometry.inputs[2];
  const Index pixel = values.strides.pixel(row / geometry.inputs[1], row % geometry.inputs[1],
                                           number % geometry.inputs[2]);
  y.values.set(y.strides.of(window),
               values.values.get<double>(values.strides.plane(window) + pixel));
}

// Shares. Each adds what one window gives to an element that it holds.

template <class T, int W>
struct ShareOfMaximum {
  static constexpr int kWidth = W;
  using Sum = Pack<T, W>;
  Operand gy, maxima;

  CONVOPS_DEVICE void add(Sum& sum, const Geometry&, const Site& window, Index number) const {
    const auto where =
        load_pack<W>(maxima.values.as<Index>() + maxima.strides.of(window), maxima.channel_step);
    const Sum gradient = gy.load<T, W>(gy.strides.of(window));
#pragma unroll
    for (int i = 0; i < W; ++i) sum[i] += where[i] == number ? gradient[i] : T(0);
  }
};

template <class T, int W>
struct ShareOfAverage {
  static constexpr int kWidth = W;
  using Sum = Pack<T, W>;
  Operand gy;

  CONVOPS_DEVICE void add(Sum& sum, const Geometry& geometry, const Site& window, Index) const {
    const T divisor = geometry.divisor<T>(window);
    const Sum gradient = gy.load<T, W>(gy.strides.of(window));
#pragma unroll
    for (int i = 0; i < W; ++i) sum[i] += gradient[i] / divisor;
  }
};

// a / b, for a >= 0. The usual strides are spared the long division.
CONVOPS_DEVICE Index quotient(Index a, Index b) { return b <= 2 ? a >> (b - 1) : a / b; }

template <class Share>
__global__ void gather_kernel(const __grid_constant__ Geometry geometry,
                              const __grid_constant__ Sites elements,
                              const __grid_constant__ Share share,
                              const __grid_constant__ Operand gx, bool accumulate) {
  const Index thread = Index{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= elements.count()) return;
  const Site element = elements[thread];
  const PoolProblem& problem = geometry.problem;
  Index first[kMaxPoolAxes], last[kMaxPoolAxes];
#pragma unroll
  for (int axis = 0; axis < kMaxPoolAxes; ++axis) {
    const Index padded = element.at[axis] + problem.before[axis], stride = problem.stride[axis];
    first[axis] = quotient(greater(padded - problem.extent(axis) + stride, 0), stride);
    last[axis] = lesser(quotient(padded, stride), geometry.outputs[axis] - 1);
  }
  const auto is_tap = [&](int axis, Index output) {
    const Index dilation = problem.dilation[axis];
    return dilation == 1 || (element.at[axis] - problem.position(axis, output, 0)) % dilation == 0;
  };
  const Index number = geometry.number(element.at[0], element.at[1], element.at[2]);
  typename Share::Sum sum{};
#pragma unroll 1
  for (Index d = first[0]; d <= last[0]; ++d) {
    if (!is_tap(0, d)) continue;
#pragma unroll 1
    for (Index h = first[1]; h <= last[1]; ++h) {
      if (!is_tap(1, h)) continue;
#pragma unroll 1
      for (Index w = first[2]; w <= last[2]; ++w) {
        if (is_tap(2, w)) share.add(sum, geometry, {element.n, element.c, {d, h, w}}, number);
      }
    }
  }
  gx.store(element, sum, accumulate);
}

template <class Share>
void gather_shares(Stream& stream, const Geometry& geometry, const Array& gx, bool accumulate,
                   const Share& share) {
  const Sites elements(with_three_axes(gx), Share::kWidth, is_channels_last(gx));
  const Grid grid{ceil_div(elements.count(), kThreads), kThreads};
  launch<gather_kernel<Share>>(stream, grid, geometry, elements, share, Operand(gx), accumulate);
}

void max_of_integers(Stream& stream, const Geometry& geometry, const Array& x, const Array& y) {
  const auto run = [&]<class Word>(Word) {
    const auto sign = static_cast<Word>(Word{x.dtype < DType::u8} << (8 * sizeof(Word) - 1));
    fold_windows(stream, geometry, x, y, IntegerMaximum<Word>{Operand(x), Operand(y), sign});
  };
  const Index size = item_size(x.dtype);
  if (size == 1) return run(std::uint8_t{});
  if (size == 2) return run(std::uint16_t{});
  if (size == 4) return run(std::uint32_t{});
  return run(std::uint64_t{});
}

}  // namespace

void max_pool(Stream& stream, const PoolProblem& problem, const Array& x, const Array& y) {
  if (y.size() == 0) return;
  const Geometry geometry(problem, x, y);
  if (x.dtype >= DType::i8) return max_of_integers(stream, geometry, x, y);
  with_packs(problem.arithmetic, x, [&]<class T, int W>() {
    fold_windows(stream, geometry, x, y, Maximum<T, W>{Operand(x), Operand(y)});
  });
}

void max_pool_select(Stream& stream, const PoolProblem& problem, const Array& values,
                     const Array& x, const Array& y) {
  if (y.size() == 0) return;
  const Geometry geometry(problem, x, y);
  Scratch scratch(stream);
  const Array maxima = find_maxima(stream, scratch, geometry, x, y);
  const Sites windows(with_three_axes(y), 1, is_channels_last(y));
  launch<select_kernel>(stream, {ceil_div(windows.count(), kThreads), kThreads}, geometry, windows,
                        Operand(maxima), Operand(values), Operand(y));
}

void max_pool_backward(Stream& stream, const PoolProblem& problem, const Array& gy, const Array& x,
                       const Array& gx, bool accumulate) {
  if (gx.size() == 0) return;
  const Geometry geometry(problem, x, gy);
  Scratch scratch(stream);
  const Array maxima = find_maxima(stream, scratch, geometry, x, gy);
  with_packs(problem.arithmetic, gx, [&]<class T, int W>() {
    gather_shares(stream, geometry, gx, accumulate,
                  ShareOfMaximum<T, W>{Operand(gy), Operand(maxima)});
  });
}

void avg_pool(Stream& stream, const PoolProblem& problem, const Array& x, const Array& y) {
  if (y.size() == 0) return;
  const Geometry geometry(problem, x, y);
  with_packs(problem.arithmetic_for_sums(geometry.taps), x, [&]<class T, int W>() {
    fold_windows(stream, geometry, x, y, Average<T, W>{Operand(x), Operand(y)});
  });
}

void avg_pool_backward(Stream& stream, const PoolProblem& problem, const Array& gy, const Array& gx,
                       bool accumulate) {
  if (gx.size() == 0) return;
  const Geometry geometry(problem, gx, gy);
  const double overlap =
      geometry.taps * static_cast<double>(gy.size()) / static_cast<double>(gx.size());
  with_packs(problem.arithmetic_for_sums(overlap), gx, [&]<class T, int W>() {
    gather_shares(stream, geometry, gx, accumulate, ShareOfAverage<T, W>{Operand(gy)});
  });
}

}  // namespace convops::cuda
