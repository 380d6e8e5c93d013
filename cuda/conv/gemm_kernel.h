// The implicit GEMM kernel, apart from how a tile is loaded and multiplied. That is up to a Core:
//
//   Sum, kM, kN, kDepth, kThreads, kStages, kResident, kStageBytes, kBytesOfA, kHasHalves
//   run_length(operand, side)       how many rows or columns share an Entry
//   with_routes(product, body)      calls body with two tags, for each of which the loop is
//   compiled load<kRows>(tag, ...)           starts to bring one operand's tile to shared memory
//   multiply(tags, ..., load_next)  adds one stage's products to the sums, and calls load_next
//   spill<kAlongN, kPitch>(tile)    writes the sums to shared memory
#pragma once

#include <algorithm>
#include <utility>

#include "cuda/conv/product.h"

namespace convops::cuda {

// Entries of the summed side are found this many at a time, into one half of a ring.
constexpr unsigned kEntryBatch = 128;

// The tag of an operand whose route is read at run time.
struct AnyRoute {};

template <class Core>
struct SharedLayout {
  using Sum = typename Core::Sum;
  static constexpr int kPitchAlongN = Core::kN + 8, kPitchAlongM = Core::kM + 4;
  static constexpr int kSumsBytes =
      std::max(Core::kM * kPitchAlongN, Core::kN* kPitchAlongM) * sizeof(Sum);

  alignas(16) char stages[std::max(Core::kStages * Core::kStageBytes, kSumsBytes)];
  Entry own[Core::kM + Core::kN];
  Entry deep[2][2 * kEntryBatch];
  Entry results[Core::kM + Core::kN];
  alignas(16) Sum bias[Core::kN];
};

// Starts `kCount` copies of `kBytes`. `find(i)` gives the two entries of one, and `target(i)` its
// place. All entries are read first, or each copy would wait for its own.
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

// Walks the tiles of one operand along the sum.
template <class Core, int kWhich>
class Loader {
 public:
  CONVOPS_DEVICE Loader(const Product& p, SharedLayout<Core>& shared, int first_row, int group,
                        int first_k)
      : product_(p), shared_(shared), first_k_(first_k), pace_(Core::kDepth / deep_run()) {
    const Operand& operand = p.operands[kWhich];
    const int run = Core::run_length(operand, kOwn);
#pragma unroll 1
    for (int i = thread(); i * run < kRows; i += Core::kThreads) {
      Entry entry = locate(operand.sides[kOwn], operand.windows, first_row + i * run,
                           operand.run_side == kOwn);
      entry.offset =
          reinterpret_cast<Index>(operand.values.data) +
          (entry.offset + operand.origin + group * operand.group_stride) * operand.item_bytes;
      own()[i] = entry;
    }
    find_entries(0);
  }

  template <class Tag>
  CONVOPS_DEVICE void load(Tag tag, unsigned step, char* stage) const {
    Core::template load<kRows>(tag, product_, product_.operands[kWhich], own(),
                               shared_.deep[kWhich] + step * pace_ % (2 * kEntryBatch),
                               stage + kWhich * Core::kBytesOfA);
  }

  // A barrier must come between this and the next load.
  CONVOPS_DEVICE void look_ahead(unsigned step, unsigned steps) const {
    const unsigned next = step * pace_ + kEntryBatch;
    if (next % kEntryBatch == 0 && next < steps * pace_) find_entries(next);
  }

 private:
  static constexpr int kRows = kWhich == 0 ? Core::kM : Core::kN;

  // The two operands begin at different threads, so that their entries are found side by side.
  static CONVOPS_DEVICE unsigned thread() {
    return (threadIdx.x + kWhich * Core::kThreads / 2) % Core::kThreads;
  }

  CONVOPS_DEVICE Entry* own() const { return shared_.own + kWhich * Core::kM; }
  CONVOPS_DEVICE int deep_run() const { return Core::run_length(product_.operands[kWhich], kDeep); }

  CONVOPS_DEVICE void find_entries(unsigned first) const {
    const Operand& operand = product_.operands[kWhich];
#pragma unroll 1
    for (unsigned i = thread(); i < kEntryBatch; i += Core::kThreads) {
      Entry entry = locate(operand.sides[kDeep], operand.windows,
                           first_k_ + (first + i) * deep_run(), operand.run_side == kDeep);
      entry.offset *= operand.item_bytes;
      shared_.deep[kWhich][first % (2 * kEntryBatch) + i] = entry;
    }
  }

  const Product& product_;
  SharedLayout<Core>& shared_;
  const int first_k_;
  const unsigned pace_;  // entries in a tile
};

// Calls `store` for each run of W sums in the block's tile, with lanes along the result's memory.
template <class Core, int W, bool kAlongN, int kUnroll, class Store>
CONVOPS_DEVICE void for_each_sum(const Product& p, const SharedLayout<Core>& shared,
                                 const Store& store) {
  using Layout = SharedLayout<Core>;
  using T = typename Core::Sum;
  constexpr int kInner = kAlongN ? Core::kN : Core::kM, kOuter = kAlongN ? Core::kM : Core::kN;
  constexpr int kPitch = kAlongN ? Layout::kPitchAlongN : Layout::kPitchAlongM;
  constexpr int kLanes = std::min(kInner / W, kWarp), kLines = Core::kThreads / kLanes;
  constexpr int kAtOnce = std::min(kUnroll, kOuter / kLines);
  const Entry* const inner_entries = shared.results + (kAlongN ? Core::kM : 0);
  const Entry* const outer_entries = shared.results + (kAlongN ? 0 : Core::kM);
  const T* const tile = reinterpret_cast<const T*>(shared.stages);
#pragma unroll 1
  for (unsigned inner = threadIdx.x % kLanes * W; inner < kInner; inner += kLanes * W) {
    const Entry entry = load_aligned<Entry>(inner_entries + inner);
    const Pack<T, W> inner_bias = kAlongN ? load_pack<W>(shared.bias + inner) : Pack<T, W>{};
#pragma unroll 1
    for (unsigned first = threadIdx.x / kLanes; first < kOuter; first += kAtOnce * kLines) {
      Entry others[kAtOnce];
      Pack<T, W> sums[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const unsigned outer = first + i * kLines;
        others[i] = load_aligned<Entry>(outer_entries + outer);
        sums[i] = load_pack<W>(tile + outer * kPitch + inner);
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

template <class Core, int W, bool kAlongN>
CONVOPS_DEVICE void store_sums(const Product& p, const SharedLayout<Core>& shared) {
  using T = typename Core::Sum;
  const auto plain = [&]<class S>(S* out) {
    for_each_sum<Core, W, kAlongN, 4>(p, shared,
                                      [&](bool holds, Index inner, Index outer, const auto& sums) {
                                        Spaced<Pack<S, W>>{out + inner + outer, 0}.store(
                                            holds, convert<S>(p.sink.rectified(sums)));
                                      });
  };
  if constexpr (sizeof(T) == 4) {
    if (p.sink.is_plain(DType::f32)) return plain(p.sink.out.as<float>());
  }
  if constexpr (Core::kHasHalves) {
    if (p.sink.is_plain(DType::f16)) return plain(p.sink.out.as<Half>());
    if (p.sink.is_plain(DType::bf16)) return plain(p.sink.out.as<BFloat16>());
  }
  for_each_sum<Core, W, kAlongN, 1>(p, shared,
                                    [&](bool holds, Index inner, Index outer, const auto& sums) {
                                      if (holds) p.sink.store(inner + outer, sums);
                                    });
}

// Finds where the tile's rows and columns go, and their biases.
template <class Core>
CONVOPS_DEVICE void find_results(const Product& p, SharedLayout<Core>& shared, int first_m,
                                 int first_n, int group, int part) {
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < Core::kM + Core::kN; i += Core::kThreads) {
    const int side = i >= Core::kM;
    int index = side == 0 ? first_m + i : first_n + i - Core::kM;
    Entry entry = locate(p.c.sides[side], p.c.windows, index, false);
    if (side == 1) {
      entry.offset += p.c.origin + group * p.c.group_stride + part * p.sink.part_stride;
      const Index channel = Index{group} * p.channels.value + p.channels.take(index);
      shared.bias[i - Core::kM] = p.sink.bias_of<typename Core::Sum>(channel);
    }
    shared.results[i] = entry;
  }
}

template <class Core>
CONVOPS_DEVICE void run_block(const Product& p) {
  using Layout = SharedLayout<Core>;
  Layout& shared = *shared_memory<Layout>();
  int group = static_cast<int>(blockIdx.x);
  const int first_n = p.n_tiles.take(group) * Core::kN, first_m = p.m_tiles.take(group) * Core::kM;
  const int part = p.parts.take(group), first_k = part * p.part_depth;
  const unsigned depth = std::min(p.part_depth, p.operands[0].sides[kDeep].size - first_k);
  const unsigned steps = (depth + Core::kDepth - 1) / Core::kDepth;

  const Loader<Core, 0> a(p, shared, first_m, group, first_k);
  const Loader<Core, 1> b(p, shared, first_n, group, first_k);
  Core core;
  await_previous_kernel();
  find_results(p, shared, first_m, first_n, group, part);

  // Each turn loads one tile while it multiplies an earlier one. The first few only load.
  constexpr unsigned kAhead = Core::kStages - 1;
  Core::with_routes(p, [&](auto route_a, auto route_b) {
#pragma unroll 1
    for (unsigned step = 0, stage = 0; step < steps + kAhead; ++step) {
      const unsigned oldest = stage == kAhead * Core::kStageBytes ? 0 : stage + Core::kStageBytes;
      await_copies<kAhead - 1>();
      __syncthreads();
      core.multiply(route_a, route_b, p, step >= kAhead, shared.stages + oldest, [&] {
        if (step < steps) {
          a.load(route_a, step, shared.stages + stage);
          b.load(route_b, step, shared.stages + stage);
        }
        commit_copies();
        a.look_ahead(step, steps);
        b.look_ahead(step, steps);
      });
      stage = oldest;
    }
  });
  admit_next_kernel();
  __syncthreads();

  // The sums pass through shared memory, to be written in the order of the result.
  with_constant(p.store_side == 1, [&](auto along_n) {
    constexpr bool kAlongN = decltype(along_n)::value;
    constexpr int kPitch = kAlongN ? Layout::kPitchAlongN : Layout::kPitchAlongM;
    core.template spill<kAlongN, kPitch>(reinterpret_cast<typename Core::Sum*>(shared.stages));
    __syncthreads();
    p.stores_packs ? store_sums<Core, 4, kAlongN>(p, shared)
                   : store_sums<Core, 1, kAlongN>(p, shared);
  });
}

// `Core` needs warpgroups if it is not `Fallback`. They have the same shape.
template <class Core, class Fallback>
__global__ void __launch_bounds__(Core::kThreads, Core::kResident)
    gemm_kernel(const __grid_constant__ Product p) {
  if (std::is_same_v<Core, Fallback> || has_warpgroups()) {
    run_block<Core>(p);
  } else {
    run_block<Fallback>(p);
  }
}

template <class Core, class Fallback = Core>
constexpr Tile tile_of(float cycles) {
  constexpr int kBytes = sizeof(SharedLayout<Core>);
  const auto start = [](Stream& stream, const Product& product, Index blocks) {
    launch<gemm_kernel<Core, Fallback>>(stream, {blocks, Core::kThreads, kBytes, true}, product);
  };
  return {Core::kM, Core::kN, Core::kDepth, Core::kThreads, kBytes, Core::kResident, cycles, start};
}

}  // namespace convops::cuda
