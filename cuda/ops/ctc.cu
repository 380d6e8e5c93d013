// A sequence of L labels has 2L + 1 states: the even ones are blanks. One block runs its recursion
// forwards while another runs it backwards, which is the same with the frames and labels reversed.
// Then every frame's gradient is made at once.
#include "cuda/ops/ctc.h"

#include <algorithm>
#include <cassert>
#include <new>

#include "cuda/frame/launch.h"
#include "cuda/frame/storage.h"
#include "cuda/frame/tuning.h"
#include "cuda/ops/extended_float.h"

namespace convops::cuda {
namespace {

constexpr int kThreads = 256;
constexpr Index kNone = -1;

// Up to three axes of an operand that may be absent.
struct CtcArray {
  Floats values;
  Index strides[3];
  bool present;

  explicit CtcArray(const Array& array)
      : values(array),
        strides{array.strides[0], array.strides[1], array.strides[2]},
        present(array.rank > 0) {}

  CONVOPS_DEVICE Index offset(Index i, Index j = 0, Index k = 0) const {
    return i * strides[0] + j * strides[1] + k * strides[2];
  }
  CONVOPS_DEVICE Index integer(Index i, Index j = 0) const {
    return values.as<Index>()[offset(i, j)];
  }
};

template <class T>
struct Softmax {
  T largest, sum;  // of the logits, and of exp(logit - largest)
};

// The sequences that are worked on together, and their scratch.
template <class T>
struct Batch {
  CtcArray logits, labels, input_lengths, label_lengths, gy, loss, gradient;
  Index frames, classes, max_labels, blank;
  Index kept_frames;  // in one table: the start and every frame, or just the last two
  bool accumulate;
  Index first = 0, size = 0;
  Softmax<T>* softmaxes = nullptr;     // (size, frames)
  double* losses = nullptr;            // (size,)
  ExtendedFloat<T>* tables = nullptr;  // (size, directions, kept_frames, states)
  Index* first_label = nullptr;  // (size, classes): where each class first occurs in the labels
  Index* next_label = nullptr;   // (size, max_labels): where each label comes again

  CONVOPS_HOST_DEVICE int directions() const { return gradient.present ? 2 : 1; }
  CONVOPS_HOST_DEVICE Index states() const { return 2 * max_labels + 1; }
};

// One sequence, in one direction.
template <class T>
struct Recursion {
  const Batch<T>& batch;
  Index slot, n, frames, length;
  bool backwards;

  CONVOPS_DEVICE Recursion(const Batch<T>& batch, Index slot, bool backwards)
      : batch(batch),
        slot(slot),
        n(batch.first + slot),
        frames(batch.input_lengths.integer(n)),
        length(batch.label_lengths.integer(n)),
        backwards(backwards) {}

  CONVOPS_DEVICE Index states() const { return 2 * length + 1; }

  CONVOPS_DEVICE Index label(Index i) const {
    return batch.labels.integer(n, backwards ? length - 1 - i : i);
  }

  CONVOPS_DEVICE T logit(Index t, Index v) const {
    return batch.logits.values.template get<T>(batch.logits.offset(t, n, v));
  }

  CONVOPS_DEVICE Softmax<T>& softmax(Index t) const {
    return batch.softmaxes[slot * batch.frames + t];
  }

  // The weight of the paths that are in each state after so many frames.
  CONVOPS_DEVICE ExtendedFloat<T>* after(Index steps) const {
    const Index kept = batch.gradient.present ? steps : steps % 2;
    const Index table = slot * batch.directions() + backwards;
    return batch.tables + (table * batch.kept_frames + kept) * batch.states();
  }

  // The weight of the paths that can step from `weights` into `state`.
  CONVOPS_DEVICE ExtendedFloat<T> arriving(const ExtendedFloat<T>* weights, Index state) const {
    ExtendedFloat<T> total = weights[state];
    if (state > 0) total = total + weights[state - 1];
    const bool skips = state % 2 == 1 && state > 1 && label(state / 2) != label(state / 2 - 1);
    return skips ? total + weights[state - 2] : total;
  }
};

CONVOPS_DEVICE int lane() { return threadIdx.x % kWarp; }
CONVOPS_DEVICE Index warp_number() { return (Index{blockIdx.x} * kThreads + threadIdx.x) / kWarp; }

// It ignores NaN.
template <class T>
CONVOPS_DEVICE T warp_max(T value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = std::fmax(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// A warp for each frame.
template <class T>
__global__ void softmax_kernel(const __grid_constant__ Batch<T> batch) {
  const Index t = warp_number() / batch.size;
  const Recursion<T> recursion(batch, warp_number() % batch.size, false);
  if (t >= recursion.frames) return;
  T largest = -T(INFINITY), sum = 0;
  for (Index v = lane(); v < batch.classes; v += kWarp) {
    largest = std::fmax(largest, recursion.logit(t, v));
  }
  largest = warp_max(largest);
  if (largest == -T(INFINITY)) largest = 0;  // so that the sum is zero, unless a logit is NaN
  for (Index v = lane(); v < batch.classes; v += kWarp)
    sum += std::exp(recursion.logit(t, v) - largest);
  sum = warp_sum(sum);
  if (lane() == 0) recursion.softmax(t) = {largest, sum};
}

// By one warp, after the forward recursion.
template <class T>
CONVOPS_DEVICE double loss_of(const Recursion<T>& recursion) {
  Index repeats = 0;
  for (Index i = lane() + 1; i < recursion.length; i += kWarp) {
    repeats += recursion.label(i) == recursion.label(i - 1);
  }
  if (recursion.frames < recursion.length + warp_sum(repeats)) return INFINITY;
  double log_sums = 0;
  for (Index t = lane(); t < recursion.frames; t += kWarp) {
    log_sums += std::log(double{recursion.softmax(t).sum});
  }
  log_sums = warp_sum(log_sums);
  if (log_sums != log_sums) return log_sums;
  // The paths that are complete are those that could step into the last blank.
  const ExtendedFloat<T> complete =
      recursion.arriving(recursion.after(recursion.frames), 2 * recursion.length);
  return complete.exponent == -INFINITY ? INFINITY : std::fmax(log_sums - complete.log(), 0.0);
}

// A block for each sequence and direction.
template <class T>
__global__ void __launch_bounds__(2 * kThreads)
    recursion_kernel(const __grid_constant__ Batch<T> batch) {
  const Recursion<T> recursion(batch, blockIdx.x / batch.directions(),
                               blockIdx.x % batch.directions() == 1);
  for (Index state = threadIdx.x; state < recursion.states(); state += blockDim.x) {
    recursion.after(0)[state] = state == 0 ? ExtendedFloat<T>::one() : ExtendedFloat<T>::zero();
  }
  for (Index step = 0;; ++step) {
    __syncthreads();
    if (step == recursion.frames) break;
    const Index t = recursion.backwards ? recursion.frames - 1 - step : step;
    const double largest = recursion.softmax(t).largest;
    for (Index state = threadIdx.x; state < recursion.states(); state += blockDim.x) {
      const Index label = state % 2 == 1 ? recursion.label(state / 2) : batch.blank;
      const double score = recursion.logit(t, label) - largest;
      recursion.after(step + 1)[state] =
          recursion.arriving(recursion.after(step), state) * ExtendedFloat<T>::exp(score);
    }
  }
  if (recursion.backwards || threadIdx.x >= kWarp) return;
  const double loss = loss_of(recursion);
  if (lane() > 0) return;
  batch.losses[recursion.slot] = loss;
  if (batch.loss.present)
    batch.loss.values.set(batch.loss.offset(recursion.n), static_cast<T>(loss));
}

// Links the labels of each class into a list, so that one thread can add up their shares in a
// fixed order. A block for each sequence.
template <class T>
__global__ void chain_labels_kernel(const __grid_constant__ Batch<T> batch) {
  const Recursion<T> recursion(batch, blockIdx.x, false);
  Index* const first = batch.first_label + recursion.slot * batch.classes;
  for (Index v = threadIdx.x; v < batch.classes; v += kThreads) first[v] = kNone;
  __syncthreads();
  for (Index i = threadIdx.x; i < recursion.length; i += kThreads) {
    const Index label = recursion.label(i);
    Index earlier = i - 1, later = i + 1;
    while (earlier >= 0 && recursion.label(earlier) != label) --earlier;
    while (later < recursion.length && recursion.label(later) != label) ++later;
    if (earlier < 0) first[label] = i;
    batch.next_label[recursion.slot * batch.max_labels + i] =
        later < recursion.length ? later : kNone;
  }
}

// The gradient is the softmax, less each class's share of the paths through the frame. Dividing by
// the frame's own total cancels the rounding errors that all its states have in common. A warp for
// each frame.
template <class T>
__global__ void gradient_kernel(const __grid_constant__ Batch<T> batch) {
  const Index t = warp_number() / batch.size, slot = warp_number() % batch.size;
  if (t >= batch.frames) return;
  const Recursion<T> forwards(batch, slot, false), backwards(batch, slot, true);
  const auto write = [&](Index v, T value) {
    batch.gradient.values.set(batch.gradient.offset(t, forwards.n, v), value, batch.accumulate);
  };
  const double loss = batch.losses[slot];
  if (t >= forwards.frames || !(loss < INFINITY)) {
    const T value = t < forwards.frames && loss != loss ? static_cast<T>(loss) : T(0);
    for (Index v = lane(); v < batch.classes; v += kWarp) write(v, value);
    return;
  }

  const ExtendedFloat<T>* const so_far = forwards.after(t + 1);
  const ExtendedFloat<T>* const onwards = backwards.after(forwards.frames - 1 - t);
  const Index states = forwards.states();
  const auto through = [&](Index state) {
    return so_far[state] * backwards.arriving(onwards, states - 1 - state);
  };
  ExtendedFloat<T> mine = ExtendedFloat<T>::zero();
  for (Index state = lane(); state < states; state += kWarp) mine = mine + through(state);
  const double scale = warp_max(mine.exponent);
  const T half = warp_sum(mine.at_scale(scale), 2);  // even lanes have the blanks
  const T blanks = __shfl_sync(kAllLanes, half, 0),
          total = blanks + __shfl_sync(kAllLanes, half, 1);

  const Softmax<T> softmax = forwards.softmax(t);
  const T gy = batch.gy.present ? batch.gy.values.template get<T>(batch.gy.offset(forwards.n)) : 1;
  const Index* const next = batch.next_label + slot * batch.max_labels;
  for (Index v = lane(); v < batch.classes; v += kWarp) {
    T share = v == batch.blank ? blanks : 0;
    for (Index i = batch.first_label[slot * batch.classes + v]; i != kNone; i = next[i]) {
      share += through(2 * i + 1).at_scale(scale);
    }
    const T probability = std::exp(forwards.logit(t, v) - softmax.largest) / softmax.sum;
    write(v, gy * (probability - (total > 0 ? share / total : 0)));
  }
}

template <class T>
void run_batches(Stream& stream, Batch<T> batch, Index sequences) {
  Index table_bytes = 0;
  const Index frame_bytes = batch.directions() * batch.states() * Index{sizeof(ExtendedFloat<T>)};
  if (__builtin_mul_overflow(batch.kept_frames, frame_bytes, &table_bytes)) throw std::bad_alloc();
  const Index most = even_part(sequences, greater(tuned::kCtcTableBytes / table_bytes, 1));
  Scratch scratch(stream);
  batch.softmaxes = scratch.take<Softmax<T>>(most * batch.frames);
  batch.losses = scratch.take<double>(most);
  batch.tables =
      scratch.take<ExtendedFloat<T>>(most * (table_bytes / Index{sizeof(ExtendedFloat<T>)}));
  if (batch.gradient.present) {
    batch.first_label = scratch.take<Index>(most * batch.classes);
    batch.next_label = scratch.take<Index>(most * batch.max_labels);
  }
  const int threads = static_cast<int>(lesser(round_up(batch.states(), kWarp), 2 * kThreads));
  for (; batch.first < sequences; batch.first += most) {
    batch.size = lesser(most, sequences - batch.first);
    const Grid warp_each = grid_of_threads(batch.frames * batch.size * kWarp, kThreads);
    launch<softmax_kernel<T>>(stream, warp_each, batch);
    launch<recursion_kernel<T>>(
        stream, {.blocks = batch.size * batch.directions(), .threads = threads}, batch);
    if (!batch.gradient.present) continue;
    launch<chain_labels_kernel<T>>(stream, {.blocks = batch.size, .threads = kThreads}, batch);
    launch<gradient_kernel<T>>(stream, warp_each, batch);
  }
}

}  // namespace

void ctc(Stream& stream, const CtcProblem& problem, const Array& logits, const Array& gy,
         const Array& loss, const Array& gradient, bool accumulate) {
  assert(logits.rank == 3 && problem.blank >= 0 && problem.blank < logits.shape[2]);
  assert(problem.labels.dtype == DType::i64 && problem.input_lengths.dtype == DType::i64 &&
         problem.label_lengths.dtype == DType::i64);
  if (logits.shape[1] == 0) return;
  with_arithmetic(problem.arithmetic, [&]<class T>(T) {
    const Batch<T> batch{.logits = CtcArray(logits),
                         .labels = CtcArray(problem.labels),
                         .input_lengths = CtcArray(problem.input_lengths),
                         .label_lengths = CtcArray(problem.label_lengths),
                         .gy = CtcArray(gy),
                         .loss = CtcArray(loss),
                         .gradient = CtcArray(gradient),
                         .frames = logits.shape[0],
                         .classes = logits.shape[2],
                         .max_labels = problem.labels.shape[1],
                         .blank = problem.blank,
                         .kept_frames = gradient.rank > 0 ? logits.shape[0] + 1 : 2,
                         .accumulate = accumulate};
    run_batches(stream, batch, logits.shape[1]);
  });
}

}  // namespace convops::cuda
