// Forwards, a thread or a warp reduces the taps of a window. Backwards, a thread gathers from the
// windows that hold its element, so no two threads write to one place.
#include "cuda/ops/pool.h"

#include <bit>
#include <cassert>

#include "cuda/frame/launch.h"
#include "cuda/frame/tuning.h"
#include "cuda/ops/pool_indexing.h"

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
    assert(x.rank == y.rank && x.shape[0] == y.shape[0] && x.shape[1] == y.shape[1]);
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
  CONVOPS_DEVICE T divisor(const Coordinates& window) const {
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

struct PoolArray {
  Floats values;
  Strides strides;

  Index channel_step;  // within a thread's channels

  explicit PoolArray(const Array& array)
      : values(array),
        strides(with_three_axes(array)),
        channel_step(has_channel_vectors(array, kChannels) ? kContiguous : strides.c) {}

  template <class T, int W>
  CONVOPS_DEVICE Vector<T, W> load(Index offset) const {
    return values.load<T, W>(offset, channel_step);
  }

  template <class T, int W>
  CONVOPS_DEVICE void store(const Coordinates& element, const Vector<T, W>& channels,
                            bool accumulate = false) const {
    values.store(strides.of(element), channels, accumulate, channel_step);
  }
};

// Calls `body.operator()<T, W>()` with the arithmetic type, and the channels that a thread takes.
template <class Body>
void with_vector_type(DType arithmetic, const Array& data, const Body& body) {
  with_arithmetic(arithmetic, [&]<class T>(T) {
    data.shape[1] % kChannels == 0 ? body.template operator()<T, kChannels>()
                                   : body.template operator()<T, 1>();
  });
}

// Reductions. Each has a State: `add` takes a tap into it, and `merge` another lane's State.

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
  using State = Vector<T, W>;
  PoolArray x, y;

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
  CONVOPS_DEVICE void finish(const State& best, const Geometry&, const Coordinates& window) const {
    y.store(window, best);
  }
};

// Integers are compared as unsigned ones, after a flip of the sign bit of those that have one.
template <class Word>
struct IntegerMaximum {
  static constexpr int kWidth = 1;
  using State = std::conditional_t<sizeof(Word) == 8, unsigned long long, unsigned>;
  PoolArray x, y;
  Word sign;

  CONVOPS_DEVICE State start() const { return 0; }
  CONVOPS_DEVICE void add(State& best, Index offset, Index /*number*/) const {
    best = larger_or_nan<State>(best, x.values.as<Word>()[offset] ^ sign);
  }
  CONVOPS_DEVICE void merge(State& best, int distance) const {
    best = larger_or_nan(best, from_lane(best, distance));
  }
  CONVOPS_DEVICE void finish(State best, const Geometry&, const Coordinates& window) const {
    y.values.as<Word>()[y.strides.of(window)] = static_cast<Word>(best ^ sign);
  }
};

template <class T, int W>
struct Average {
  static constexpr int kWidth = W;
  using State = Vector<T, W>;
  PoolArray x, y;

  CONVOPS_DEVICE State start() const { return {}; }
  CONVOPS_DEVICE void add(State& sum, Index offset, Index /*number*/) const {
    sum += x.load<T, W>(offset);
  }
  CONVOPS_DEVICE void merge(State& sum, int distance) const {
#pragma unroll
    for (int i = 0; i < W; ++i) sum[i] += from_lane(sum[i], distance);
  }
  CONVOPS_DEVICE void finish(State sum, const Geometry& geometry, const Coordinates& window) const {
    const T divisor = geometry.divisor<T>(window);
#pragma unroll
    for (int i = 0; i < W; ++i) sum[i] /= divisor;
    y.store(window, sum);
  }
};

// Writes to y, an i64 array, the number of the pixel that holds the window's first maximum.
template <class T, int W>
struct FirstMaximum {
  static constexpr int kWidth = W;
  struct State {
    Vector<T, W> best;
    Vector<Index, W> where;
  };
  PoolArray x, y;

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
    const Vector<T, W> tap = x.load<T, W>(offset);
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
  CONVOPS_DEVICE void finish(const State& state, const Geometry&, const Coordinates& window) const {
    store_vector(y.values.as<Index>() + y.strides.of(window), state.where, y.channel_step);
  }
};

// The threads that share a window: one, or a warp laid over its taps. Each count is a power of
// two, and `bits` its logarithm.
struct LaneGroup {
  int bits = 0, axis_bits[kMaxPoolAxes] = {};
};

template <class Reduction>
__global__ void reduce_kernel(const __grid_constant__ Geometry geometry,
                              const __grid_constant__ Indexer windows, LaneGroup lanes,
                              const __grid_constant__ Reduction reduction) {
  const Index thread = Index{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >> lanes.bits >= windows.count()) return;
  const Coordinates window = windows[thread >> lanes.bits];
  const PoolProblem& problem = geometry.problem;
  Index begin[kMaxPoolAxes], end[kMaxPoolAxes], step[kMaxPoolAxes];
  unsigned lane = threadIdx.x;
#pragma unroll
  for (int axis = kMaxPoolAxes - 1; axis >= 0; --axis) {
    const TapRange taps = problem.taps_within(axis, window.at[axis], 0, geometry.inputs[axis]);
    const int bits = lanes.axis_bits[axis];
    begin[axis] = problem.position(axis, window.at[axis], taps.first + (lane & ((1 << bits) - 1)));
    end[axis] = problem.position(axis, window.at[axis], taps.first + taps.count);
    step[axis] = problem.dilation[axis] << bits;
    lane >>= bits;
  }
  const Index plane = reduction.x.strides.plane(window);
  auto state = reduction.start();
#pragma unroll 1
  for (Index d = begin[0]; d < end[0]; d += step[0]) {
#pragma unroll 1
    for (Index h = begin[1]; h < end[1]; h += step[1]) {
#pragma unroll 1
      for (Index w = begin[2]; w < end[2]; w += step[2]) {
        reduction.add(state, plane + reduction.x.strides.pixel(d, h, w), geometry.number(d, h, w));
      }
    }
  }
  const int size = 1 << lanes.bits;
  for (int distance = size / 2; distance > 0; distance /= 2) reduction.merge(state, distance);
  if ((threadIdx.x & (size - 1)) == 0) reduction.finish(state, geometry, window);
}

LaneGroup whole_warp(const Geometry& geometry) {
  LaneGroup lanes;
  for (int axis = kMaxPoolAxes - 1; axis >= 0; --axis) {
    const int free = std::countr_zero(unsigned{kWarp}) - lanes.bits;
    const auto wanted = static_cast<int>(std::bit_width<std::uint64_t>(geometry.reach(axis) - 1));
    lanes.bits += lanes.axis_bits[axis] = std::min(free, wanted);
  }
  return lanes;
}

template <class Reduction>
void reduce_windows(Stream& stream, const Geometry& geometry, const Array& x, const Array& y,
                    const Reduction& reduction) {
  const bool channels_last = is_channels_last(x);
  const Indexer windows(with_three_axes(y), Reduction::kWidth, channels_last);
  // A window gets a whole warp if one thread each would leave the device idle, or read far apart.
  const bool far_apart =
      !channels_last &&
      (geometry.outputs[2] == 1 || geometry.problem.stride[2] > tuned::kPoolMaxCoalescedStride);
  const bool shared =
      geometry.taps >= kWarp && (far_apart || windows.count() < tuned::kPoolThreads);
  const LaneGroup lanes = shared ? whole_warp(geometry) : LaneGroup{};
  const Grid grid = grid_of_threads(windows.count() << lanes.bits, kThreads);
  launch<reduce_kernel<Reduction>>(stream, grid, geometry, windows, lanes, reduction);
}

// The pixel numbers of the first maxima, as an i64 array of the shape of `y`.
Array find_maxima(Stream& stream, Scratch& scratch, const Geometry& geometry, const Array& x,
                  const Array& y) {
  const Array maxima = scratch.array(y, DType::i64, is_channels_last(x));
  with_vector_type(geometry.problem.arithmetic, x, [&]<class T, int W>() {
    reduce_windows(stream, geometry, x, y, FirstMaximum<T, W>{PoolArray(x), PoolArray(maxima)});
  });
  return maxima;
}

__global__ void select_kernel(const __grid_constant__ Geometry geometry,
                              const __grid_constant__ Indexer windows, PoolArray maxima,
                              PoolArray values, PoolArray y) {
  const Index thread = Index{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= windows.count()) return;
  const Coordinates window = windows[thread];
  const Index number = maxima.values.as<Index>()[maxima.strides.of(window)];
  const Index row = number / geometry.inputs[2];
  const Index pixel = values.strides.pixel(row / geometry.inputs[1], row % geometry.inputs[1],
                                           number % geometry.inputs[2]);
  y.values.set(y.strides.of(window),
               values.values.get<double>(values.strides.plane(window) + pixel));
}

// Gradients. Each adds what one window gives to an element that it holds.

template <class T, int W>
struct MaximumGradient {
  static constexpr int kWidth = W;
  using Sum = Vector<T, W>;
  PoolArray gy, maxima;

  CONVOPS_DEVICE void add(Sum& sum, const Geometry&, const Coordinates& window,
                          Index number) const {
    const auto where =
        load_vector<W>(maxima.values.as<Index>() + maxima.strides.of(window), maxima.channel_step);
    const Sum gradient = gy.load<T, W>(gy.strides.of(window));
#pragma unroll
    for (int i = 0; i < W; ++i) sum[i] += where[i] == number ? gradient[i] : T(0);
  }
};

template <class T, int W>
struct AverageGradient {
  static constexpr int kWidth = W;
  using Sum = Vector<T, W>;
  PoolArray gy;

  CONVOPS_DEVICE void add(Sum& sum, const Geometry& geometry, const Coordinates& window,
                          Index) const {
    const T divisor = geometry.divisor<T>(window);
    const Sum gradient = gy.load<T, W>(gy.strides.of(window));
#pragma unroll
    for (int i = 0; i < W; ++i) sum[i] += gradient[i] / divisor;
  }
};

// a / b, for a >= 0. The usual strides, 1 and 2, need no long division.
CONVOPS_DEVICE Index quotient(Index a, Index b) { return b <= 2 ? a >> (b - 1) : a / b; }

template <class Gradient>
__global__ void gather_kernel(const __grid_constant__ Geometry geometry,
                              const __grid_constant__ Indexer elements,
                              const __grid_constant__ Gradient gradient,
                              const __grid_constant__ PoolArray gx, bool accumulate) {
  const Index thread = Index{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= elements.count()) return;
  const Coordinates element = elements[thread];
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
  typename Gradient::Sum sum{};
#pragma unroll 1
  for (Index d = first[0]; d <= last[0]; ++d) {
    if (!is_tap(0, d)) continue;
#pragma unroll 1
    for (Index h = first[1]; h <= last[1]; ++h) {
      if (!is_tap(1, h)) continue;
#pragma unroll 1
      for (Index w = first[2]; w <= last[2]; ++w) {
        if (is_tap(2, w)) gradient.add(sum, geometry, {element.n, element.c, {d, h, w}}, number);
      }
    }
  }
  gx.store(element, sum, accumulate);
}

template <class Gradient>
void gather_gradients(Stream& stream, const Geometry& geometry, const Array& gx, bool accumulate,
                      const Gradient& gradient) {
  const Indexer elements(with_three_axes(gx), Gradient::kWidth, is_channels_last(gx));
  const Grid grid = grid_of_threads(elements.count(), kThreads);
  launch<gather_kernel<Gradient>>(stream, grid, geometry, elements, gradient, PoolArray(gx),
                                  accumulate);
}

void max_of_integers(Stream& stream, const Geometry& geometry, const Array& x, const Array& y) {
  assert(x.dtype == y.dtype);
  const bool is_signed = x.dtype == DType::i8 || x.dtype == DType::i16 || x.dtype == DType::i32 ||
                         x.dtype == DType::i64;
  with_word(x.dtype, [&]<class Word>(Word) {
    const auto sign = static_cast<Word>(Word{is_signed} << (8 * sizeof(Word) - 1));
    reduce_windows(stream, geometry, x, y, IntegerMaximum<Word>{PoolArray(x), PoolArray(y), sign});
  });
}

}  // namespace

void max_pool(Stream& stream, const PoolProblem& problem, const Array& x, const Array& y) {
  if (y.size() == 0) return;
  const Geometry geometry(problem, x, y);
  if (!is_float(x.dtype)) return max_of_integers(stream, geometry, x, y);
  with_vector_type(problem.arithmetic, x, [&]<class T, int W>() {
    reduce_windows(stream, geometry, x, y, Maximum<T, W>{PoolArray(x), PoolArray(y)});
  });
}

void max_pool_select(Stream& stream, const PoolProblem& problem, const Array& values,
                     const Array& x, const Array& y) {
  if (y.size() == 0) return;
  const Geometry geometry(problem, x, y);
  Scratch scratch(stream);
  const Array maxima = find_maxima(stream, scratch, geometry, x, y);
  const Indexer windows(with_three_axes(y), 1, is_channels_last(y));
  launch<select_kernel>(stream, grid_of_threads(windows.count(), kThreads), geometry, windows,
                        PoolArray(maxima), PoolArray(values), PoolArray(y));
}

void max_pool_backward(Stream& stream, const PoolProblem& problem, const Array& gy, const Array& x,
                       const Array& gx, bool accumulate) {
  if (gx.size() == 0) return;
  const Geometry geometry(problem, x, gy);
  Scratch scratch(stream);
  const Array maxima = find_maxima(stream, scratch, geometry, x, gy);
  with_vector_type(problem.arithmetic, gx, [&]<class T, int W>() {
    gather_gradients(stream, geometry, gx, accumulate,
                     MaximumGradient<T, W>{PoolArray(gy), PoolArray(maxima)});
  });
}

void avg_pool(Stream& stream, const PoolProblem& problem, const Array& x, const Array& y) {
  if (y.size() == 0) return;
  const Geometry geometry(problem, x, y);
  with_vector_type(problem.arithmetic_for_sums(geometry.taps), x, [&]<class T, int W>() {
    reduce_windows(stream, geometry, x, y, Average<T, W>{PoolArray(x), PoolArray(y)});
  });
}

void avg_pool_backward(Stream& stream, const PoolProblem& problem, const Array& gy, const Array& gx,
                       bool accumulate) {
  if (gx.size() == 0) return;
  const Geometry geometry(problem, gx, gy);
  const double overlap =
      geometry.taps * static_cast<double>(gy.size()) / static_cast<double>(gx.size());
  with_vector_type(problem.arithmetic_for_sums(overlap), gx, [&]<class T, int W>() {
    gather_gradients(stream, geometry, gx, accumulate, AverageGradient<T, W>{PoolArray(gy)});
  });
}

}  // namespace convops::cuda
