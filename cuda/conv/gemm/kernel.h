// The implicit GEMM kernel. A block makes one tile of c, for one part of the sum: it pipelines
// tiles of a and b through shared memory, and then takes its sums through the epilogue.
//
// How the operands lie in shared memory, and what multiplies them, is up to an Mma class. Only that
// knows their type. It has these members:
//
//   Sum                          the type in which it adds products
//   FastResults                  the result types for which the epilogue's fast path is compiled
//   kM, kN, kDepth               the tile, and the k of one step
//   kThreads, kResident          the launch bounds
//   kStages, kStageBytes         the pipeline. A stage has a's tile, and from kBytesOfA on b's.
//   can_load(operand)            its contract, on the host
//   run_length(operand, side)    how many rows or columns share an Entry
//   with_access_tags(p, body)    calls `body` with a tag for each operand, which `load` gets. The
//                                main loop is compiled once for each pair of their types.
//   load<kRows>(tag, ...)        starts to bring one operand's tile to shared memory
//   multiply(tags, ...)          adds one stage's products to the sums, and calls `load_next`
//   store_sums<kAlongN, kPitch>  writes the sums to shared memory
#pragma once

#include <algorithm>
#include <cassert>
#include <utility>

#include "cuda/conv/gemm/product.h"

namespace convops::cuda {

// The entries along k are found this many at a time. They fill one half of a ring buffer, while the
// loads read the other.
constexpr unsigned kEntryBatch = 128;

// The tag of an operand whose access is read at run time.
struct AnyAccess {};

template <class... Types>
struct TypeList {};

template <class Mma>
struct SharedLayout {
  using Sum = typename Mma::Sum;
  // The type of the epilogue. Integer sums pass through it exactly.
  using T = std::conditional_t<std::is_integral_v<Sum>, double, Arithmetic<Sum>>;
  // After the main loop, the sums take the stages' place. The padding avoids bank conflicts.
  static constexpr int kPitchAlongN = Mma::kN + 8, kPitchAlongM = Mma::kM + 4;
  static constexpr int kSumsBytes =
      std::max(Mma::kM * kPitchAlongN, Mma::kN* kPitchAlongM) * sizeof(Sum);

  alignas(16) char stages[std::max(Mma::kStages * Mma::kStageBytes, kSumsBytes)];
  Entry mn_entries[Mma::kM + Mma::kN];  // of a's rows, then b's. Their offsets are addresses.
  Entry k_entries[2][2 * kEntryBatch];  // a ring for each operand. Their offsets count bytes.
  Entry c_entries[Mma::kM + Mma::kN];   // of c's rows, then its columns
  alignas(16) T bias[Mma::kN];
};

// Starts `kCount` copies of `kBytes`. `find(i)` gives the two entries of one, and `target(i)` its
// address in shared memory. Several entries are read before their copies start, to hide shared
// memory's latency.
template <int kCount, int kBytes, bool kReused, class Find, class Target>
CONVOPS_DEVICE void copy_elements(const Operand& operand, const Find& find, const Target& target) {
  constexpr int kAtOnce = std::min(kCount, 4);
#pragma unroll
  for (int first = 0; first < kCount; first += kAtOnce) {
    Index sources[kAtOnce];
    bool valid[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const auto [a, b] = find(first + i);
      sources[i] = a.offset + b.offset;
      valid[i] = operand.holds(a, b);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      copy_async<kBytes, kReused>(target(first + i), reinterpret_cast<const void*>(sources[i]),
                                  valid[i]);
    }
  }
}

CONVOPS_DEVICE std::pair<Entry, Entry> read_entries(const Entry* a, const Entry* b) {
  return {load_aligned<Entry>(a), load_aligned<Entry>(b)};
}

// Walks the tiles of one operand along k. `kWhich` is 0 for a, and 1 for b.
template <class Mma, int kWhich>
class Loader {
 public:
  CONVOPS_DEVICE Loader(const Product& p, SharedLayout<Mma>& shared, int first_row, int group,
                        int first_k)
      : product_(p), shared_(shared), first_k_(first_k), step_entries_(Mma::kDepth / k_run()) {
    const Operand& operand = p.operands[kWhich];
    const int run = Mma::run_length(operand, kSideMN);
#pragma unroll 1
    for (int i = thread(); i * run < kRows; i += Mma::kThreads) {
      Entry entry = locate(operand.sides[kSideMN], operand.padded_axes, first_row + i * run,
                           operand.run_side == kSideMN);
      entry.offset =
          reinterpret_cast<Index>(operand.values.data) +
          (entry.offset + operand.origin + group * operand.group_stride) * operand.item_bytes;
      mn_entries()[i] = entry;
    }
    find_entries(0);
  }

  template <class Tag>
  CONVOPS_DEVICE void load(Tag tag, unsigned step, char* stage) const {
    Mma::template load<kRows>(tag, product_, product_.operands[kWhich], mn_entries(),
                              shared_.k_entries[kWhich] + step * step_entries_ % (2 * kEntryBatch),
                              stage + kWhich * Mma::kBytesOfA);
  }

  // Refills a half of the ring if this step begins the other half. A barrier must come between this
  // and the next load.
  CONVOPS_DEVICE void look_ahead(unsigned step, unsigned steps) const {
    const unsigned next = step * step_entries_ + kEntryBatch;
    if (next % kEntryBatch == 0 && next < steps * step_entries_) find_entries(next);
  }

 private:
  static constexpr int kRows = kWhich == 0 ? Mma::kM : Mma::kN;

  // The two operands begin at different threads, so that their entries are found side by side.
  static CONVOPS_DEVICE unsigned thread() {
    return (threadIdx.x + kWhich * Mma::kThreads / 2) % Mma::kThreads;
  }

  CONVOPS_DEVICE Entry* mn_entries() const { return shared_.mn_entries + kWhich * Mma::kM; }
  CONVOPS_DEVICE int k_run() const { return Mma::run_length(product_.operands[kWhich], kSideK); }

  CONVOPS_DEVICE void find_entries(unsigned first) const {
    const Operand& operand = product_.operands[kWhich];
#pragma unroll 1
    for (unsigned i = thread(); i < kEntryBatch; i += Mma::kThreads) {
      Entry entry = locate(operand.sides[kSideK], operand.padded_axes,
                           first_k_ + (first + i) * k_run(), operand.run_side == kSideK);
      entry.offset *= operand.item_bytes;
      shared_.k_entries[kWhich][first % (2 * kEntryBatch) + i] = entry;
    }
  }

  const Product& product_;
  SharedLayout<Mma>& shared_;
  const int first_k_;
  const unsigned step_entries_;  // the entries along k of one step
};

// Calls `store` for each run of W sums in the block's tile, with its bias added, and with lanes
// along the result's memory. `kUnroll` runs are read at a time.
template <class Mma, int W, bool kAlongN, int kUnroll, class Store>
CONVOPS_DEVICE void for_each_sum(const Product& p, const SharedLayout<Mma>& shared,
                                 const Store& store) {
  using Layout = SharedLayout<Mma>;
  using Sum = typename Layout::Sum;
  using T = typename Layout::T;
  constexpr int kInner = kAlongN ? Mma::kN : Mma::kM, kOuter = kAlongN ? Mma::kM : Mma::kN;
  constexpr int kPitch = kAlongN ? Layout::kPitchAlongN : Layout::kPitchAlongM;
  constexpr int kLanes = std::min(kInner / W, kWarp), kLines = Mma::kThreads / kLanes;
  constexpr int kAtOnce = std::min(kUnroll, kOuter / kLines);
  const Entry* const inner_entries = shared.c_entries + (kAlongN ? Mma::kM : 0);
  const Entry* const outer_entries = shared.c_entries + (kAlongN ? 0 : Mma::kM);
  const Sum* const tile = reinterpret_cast<const Sum*>(shared.stages);
#pragma unroll 1
  for (unsigned inner = threadIdx.x % kLanes * W; inner < kInner; inner += kLanes * W) {
    const Entry entry = load_aligned<Entry>(inner_entries + inner);
    const Vector<T, W> inner_bias = kAlongN ? load_vector<W>(shared.bias + inner) : Vector<T, W>{};
#pragma unroll 1
    for (unsigned first = threadIdx.x / kLanes; first < kOuter; first += kAtOnce * kLines) {
      Entry others[kAtOnce];
      Vector<T, W> sums[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const unsigned outer = first + i * kLines;
        others[i] = load_aligned<Entry>(outer_entries + outer);
        sums[i] = convert<T>(load_vector<W>(tile + outer * kPitch + inner));
#pragma unroll
        for (int j = 0; j < W; ++j) sums[i][j] += kAlongN ? inner_bias[j] : shared.bias[outer];
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        store(p.c.holds(entry, others[i]), entry.offset, others[i].offset, sums[i]);
      }
    }
  }
}

// Takes the epilogue's fast path if the result is of this type and allows it, and tells if it did.
template <class Mma, int W, bool kAlongN, class Result>
CONVOPS_DEVICE bool try_fast_epilogue(const Product& p, const SharedLayout<Mma>& shared) {
  if (!p.epilogue.has_fast_path<Result>()) return false;
  Result* const result = p.epilogue.result.as<Result>();
  const auto store = [&](bool holds, Index inner, Index outer, const auto& sums) {
    StridedCursor<Vector<Result, W>> cursor{result + inner + outer, 0};  // for its predicated store
    cursor.store(holds, convert<Result>(p.epilogue.clamped(sums)));
  };
  for_each_sum<Mma, W, kAlongN, /*kUnroll=*/4>(p, shared, store);
  return true;
}

template <class Mma, int W, bool kAlongN, class... Results>
CONVOPS_DEVICE void run_epilogue(const Product& p, const SharedLayout<Mma>& shared,
                                 TypeList<Results...> /*fast_results*/) {
  if ((try_fast_epilogue<Mma, W, kAlongN, Results>(p, shared) || ...)) return;
  const auto store = [&](bool holds, Index inner, Index outer, const auto& sums) {
    if constexpr (std::is_integral_v<typename Mma::Sum>) {  // Their epilogue is another kernel.
      if (holds) store_vector(p.epilogue.result.as<double>() + inner + outer, sums);
    } else {
      if (holds) p.epilogue.store(inner + outer, sums);
    }
  };
  for_each_sum<Mma, W, kAlongN, /*kUnroll=*/1>(p, shared, store);
}

// Finds where the tile's rows and columns go, and their biases.
template <class Mma>
CONVOPS_DEVICE void find_c_entries(const Product& p, SharedLayout<Mma>& shared, int first_m,
                                   int first_n, int group, int part) {
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < Mma::kM + Mma::kN; i += Mma::kThreads) {
    const int side = i >= Mma::kM ? kSideN : kSideM;
    int index = side == kSideM ? first_m + i : first_n + i - Mma::kM;
    Entry entry = locate(p.c.sides[side], p.c.padded_axes, index, /*counted=*/false);
    if (side == kSideN) {
      entry.offset += p.c.origin + group * p.c.group_stride + part * p.epilogue.part_stride;
      const Index channel = Index{group} * p.channels.value + p.channels.take(index);
      shared.bias[i - Mma::kM] = p.epilogue.bias_of<typename SharedLayout<Mma>::T>(channel);
    }
    shared.c_entries[i] = entry;
  }
}

// Each step starts to load one stage, and multiplies the oldest. The first few steps only load.
template <class Mma>
CONVOPS_DEVICE void run_main_loop(const Product& p, SharedLayout<Mma>& shared, Mma& mma,
                                  const Loader<Mma, 0>& a, const Loader<Mma, 1>& b,
                                  unsigned steps) {
  constexpr unsigned kAhead = Mma::kStages - 1;
  Mma::with_access_tags(p, [&](auto tag_a, auto tag_b) {
#pragma unroll 1
    for (unsigned step = 0, stage = 0; step < steps + kAhead; ++step) {
      const unsigned oldest = stage == kAhead * Mma::kStageBytes ? 0 : stage + Mma::kStageBytes;
      await_copies<kAhead - 1>();
      __syncthreads();
      mma.multiply(tag_a, tag_b, p, step >= kAhead, shared.stages + oldest, [&] {
        if (step < steps) {
          a.load(tag_a, step, shared.stages + stage);
          b.load(tag_b, step, shared.stages + stage);
        }
        commit_copies();
        a.look_ahead(step, steps);
        b.look_ahead(step, steps);
      });
      stage = oldest;
    }
  });
}

// The sums go through shared memory, so that they can be written in the order of the result.
template <class Mma>
CONVOPS_DEVICE void write_tile(const Product& p, SharedLayout<Mma>& shared, const Mma& mma) {
  using Layout = SharedLayout<Mma>;
  with_constant(p.store_side == kSideN, [&](auto along_n) {
    constexpr bool kAlongN = decltype(along_n)::value;
    constexpr int kPitch = kAlongN ? Layout::kPitchAlongN : Layout::kPitchAlongM;
    mma.template store_sums<kAlongN, kPitch>(reinterpret_cast<typename Mma::Sum*>(shared.stages));
    __syncthreads();
    constexpr typename Mma::FastResults kFastResults;
    p.stores_vectors ? run_epilogue<Mma, kVectorLength, kAlongN>(p, shared, kFastResults)
                     : run_epilogue<Mma, 1, kAlongN>(p, shared, kFastResults);
  });
}

struct BlockPlace {
  int first_m, first_n, part, group;
};

template <class Mma>
CONVOPS_DEVICE BlockPlace place_of_block(const Product& p) {
  int index = static_cast<int>(blockIdx.x);
  const int first_n = p.n_tiles.take(index) * Mma::kN, first_m = p.m_tiles.take(index) * Mma::kM;
  const int part = p.parts.take(index);
  return {.first_m = first_m, .first_n = first_n, .part = part, .group = index};
}

template <class Mma>
CONVOPS_DEVICE void run_block(const Product& p) {
  SharedLayout<Mma>& shared = *shared_memory<SharedLayout<Mma>>();
  const auto [first_m, first_n, part, group] = place_of_block<Mma>(p);
  const int first_k = part * p.part_depth;
  const unsigned depth = std::min(p.part_depth, p.operands[0].sides[kSideK].size - first_k);
  const unsigned steps = (depth + Mma::kDepth - 1) / Mma::kDepth;

  const Loader<Mma, 0> a(p, shared, first_m, group, first_k);
  const Loader<Mma, 1> b(p, shared, first_n, group, first_k);
  Mma mma;
  await_previous_kernel();
  find_c_entries(p, shared, first_m, first_n, group, part);
  run_main_loop(p, shared, mma, a, b, steps);
  admit_next_kernel();
  __syncthreads();
  write_tile(p, shared, mma);
}

// If `Mma` is not `Fallback`, it needs Hopper's warpgroups. The two have the same shape.
template <class Mma, class Fallback>
__global__ void __launch_bounds__(Mma::kThreads, Mma::kResident)
    gemm_kernel(const __grid_constant__ Product p) {
  if (std::is_same_v<Mma, Fallback> || has_warpgroups()) {
    run_block<Mma>(p);
  } else {
    run_block<Fallback>(p);
  }
}

template <class Mma, class Fallback>
void launch_gemm(Stream& stream, const Product& p, Index blocks) {
  assert(Mma::can_load(p.operands[0]) && Mma::can_load(p.operands[1]));
  assert(p.part_depth > 0 && p.part_depth % Mma::kDepth == 0);
  // No part is empty.
  assert(Index{p.part_depth} * (p.parts.value - 1) < p.operands[0].sides[kSideK].size);
  const Grid grid{.blocks = blocks,
                  .threads = Mma::kThreads,
                  .shared_bytes = sizeof(SharedLayout<Mma>),
                  .starts_early = true};
  launch<gemm_kernel<Mma, Fallback>>(stream, grid, p);
}

// It does not compile unless `timings` has a row for the tile.
template <class Mma, class Fallback = Mma, std::size_t kRows>
constexpr Tile tile_of(const tuned::StepCycles (&timings)[kRows]) {
  std::size_t row = 0;
  while (timings[row].m != Mma::kM || timings[row].n != Mma::kN) ++row;
  return {.m = Mma::kM,
          .n = Mma::kN,
          .depth = Mma::kDepth,
          .threads = Mma::kThreads,
          .shared_bytes = sizeof(SharedLayout<Mma>),
          .resident = Mma::kResident,
          .step_cycles = timings[row].cycles,
          .launch = launch_gemm<Mma, Fallback>};
}

}  // namespace convops::cuda
