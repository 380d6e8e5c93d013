// The implicit GEMM kernel, apart from how a tile is loaded and multiplied. That is up to a Core:
//
//   Sum, kM, kN, kDepth, kThreads, kStages, kResident, kStageBytes
//   run_length(operand, side)    how many rows or columns share an Entry
//   load<kRows>(operand, own entries, deep entries, tile)
//   multiply(product, stage, load_next)
//   spill<kAlongN>(tile, pitch)
#pragma once

#include <algorithm>
#include <utility>

#include "conv/product.h"

namespace convops::cuda {

// Entries of the summed side are found this many at a time, into one half of a ring.
constexpr int kEntryBatch = 128;

template <class Core>
struct SharedLayout {
  using Sum = typename Core::Sum;
  static constexpr int kPitchAlongN = Core::kN + 8, kPitchAlongM = Core::kM + 4;
  static constexpr int kSumsBytes =
      std::max(Core::kM * kPitchAlongN, Core::kN* kPitchAlongM) * sizeof(Sum);

  alignas(16) char stages[std::max(Core::kStages * Core::kStageBytes, kSumsBytes)];
  Entry own[Core::kM + Core::kN];
  Entry deep[2][2 * kEntryBatch];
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
      : product_(p), shared_(shared), next_k_(first_k) {
    const Operand& operand = p.operands[kWhich];
    const int run = Core::run_length(operand, kOwn);
#pragma unroll 1
    for (int i = thread(); i * run < kRows; i += Core::kThreads) {
      Entry entry = locate(operand.sides[kOwn], operand.windows, first_row + i * run,
                           operand.run_side == kOwn);
      entry.offset = reinterpret_cast<Index>(operand.values.data) +
                     (entry.offset + operand.origin + group * operand.group_stride) * item_bytes();
      own()[i] = entry;
    }
    find_entries(0);
  }

  CONVOPS_DEVICE void load(char* stage) const {
    Core::template load<kRows>(product_, product_.operands[kWhich], own(),
                               shared_.deep[kWhich] + place_, stage + kWhich * Core::kBytesOfA);
  }

  // A barrier must come between this and the next load.
  CONVOPS_DEVICE void advance(int end_k) {
    if (place_ % kEntryBatch == 0 && next_k_ < end_k) find_entries(place_ ^ kEntryBatch);
    place_ = (place_ + Core::kDepth / deep_run()) % (2 * kEntryBatch);
  }

 private:
  static constexpr int kRows = kWhich == 0 ? Core::kM : Core::kN;

  // The two operands begin at different threads, so that their entries are found side by side.
  static CONVOPS_DEVICE int thread() {
    return static_cast<int>(threadIdx.x + kWhich * Core::kThreads / 2) % Core::kThreads;
  }

  CONVOPS_DEVICE Entry* own() const { return shared_.own + kWhich * Core::kM; }
  CONVOPS_DEVICE int deep_run() const { return Core::run_length(product_.operands[kWhich], kDeep); }

  CONVOPS_DEVICE int item_bytes() const {
    const DType dtype = product_.operands[kWhich].values.dtype;
    return dtype == DType::f64 ? 8 : dtype == DType::f32 ? 4 : 2;
  }

  CONVOPS_DEVICE void find_entries(int place) {
    const Operand& operand = product_.operands[kWhich];
#pragma unroll 1
    for (int i = thread(); i < kEntryBatch; i += Core::kThreads) {
      Entry entry = locate(operand.sides[kDeep], operand.windows, next_k_ + i * deep_run(),
                           operand.run_side == kDeep);
      entry.offset *= item_bytes();
      shared_.deep[kWhich][place + i] = entry;
    }
    next_k_ += kEntryBatch * deep_run();
  }

  const Product& product_;
  SharedLayout<Core>& shared_;
  int next_k_, place_ = 0;
};

// Calls `store` for each run of W sums in the block's tile, with lanes along the result's memory.
template <class Core, int W, class Store>
CONVOPS_DEVICE void for_each_sum(const Product& p, const SharedLayout<Core>& shared,
                                 const Store& store) {
  using Layout = SharedLayout<Core>;
  using T = typename Core::Sum;
  const bool along_n = p.store_side == 1;
  const int inner_size = along_n ? Core::kN : Core::kM, outer_size = along_n ? Core::kM : Core::kN;
  const int pitch = along_n ? Layout::kPitchAlongN : Layout::kPitchAlongM;
  const Entry* const inner_entries = shared.own + (along_n ? Core::kM : 0);
  const Entry* const outer_entries = shared.own + (along_n ? 0 : Core::kM);
  constexpr int kLanesN = std::min(Core::kN / W, kWarp), kLanesM = std::min(Core::kM / W, kWarp);
  const int lanes = along_n ? kLanesN : kLanesM;
  const int lines = along_n ? Core::kThreads / kLanesN : Core::kThreads / kLanesM;
  const int first_line = along_n ? threadIdx.x / kLanesN : threadIdx.x / kLanesM;
#pragma unroll 1
  for (int inner = (threadIdx.x & (lanes - 1)) * W; inner < inner_size; inner += lanes * W) {
    const Entry entry = inner_entries[inner];
    const Pack<T, W> inner_bias = along_n ? load_pack<W>(shared.bias + inner) : Pack<T, W>{};
#pragma unroll 2
    for (int outer = first_line; outer < outer_size; outer += lines) {
      const Entry other = load_aligned<Entry>(outer_entries + outer);
      auto sums = load_pack<W>(reinterpret_cast<const T*>(shared.stages) + outer * pitch + inner);
#pragma unroll
      for (int i = 0; i < W; ++i) sums[i] += along_n ? inner_bias[i] : shared.bias[outer];
      if (p.c.holds(entry, other)) store(entry.offset + other.offset, sums);
    }
  }
}

template <class Core, int W>
CONVOPS_DEVICE void store_sums(const Product& p, const SharedLayout<Core>& shared) {
  const auto plain = [&]<class S>(S* out) {
    for_each_sum<Core, W>(p, shared, [&](Index offset, const auto& sums) {
      Pack<typename Core::Sum, W> values[] = {sums};
      p.sink.rectify(values);
      store_pack(out + offset, convert<S>(values[0]));
    });
  };
  if (p.sink.is_plain(kArithmeticType<typename Core::Sum>)) {
    return plain(p.sink.out.as<typename Core::Sum>());
  }
  if constexpr (Core::kHasHalves) {
    if (p.sink.is_plain(DType::f16)) return plain(p.sink.out.as<Half>());
    if (p.sink.is_plain(DType::bf16)) return plain(p.sink.out.as<BFloat16>());
  }
  for_each_sum<Core, W>(p, shared,
                        [&](Index offset, const auto& sums) { p.sink.store(offset, sums); });
}

template <class Core>
CONVOPS_DEVICE void run_block(const Product& p) {
  using Layout = SharedLayout<Core>;
  using T = typename Core::Sum;
  Layout& shared = *shared_memory<Layout>();
  int group = static_cast<int>(blockIdx.x);
  const int first_n = p.n_tiles.take(group) * Core::kN, first_m = p.m_tiles.take(group) * Core::kM;
  const int part = p.parts.take(group), first_k = part * p.part_depth;
  const int end_k = lesser(first_k + p.part_depth, p.operands[0].sides[kDeep].size);
  const int steps = (end_k - first_k + Core::kDepth - 1) / Core::kDepth;

  Loader<Core, 0> a(p, shared, first_m, group, first_k);
  Loader<Core, 1> b(p, shared, first_n, group, first_k);
  Core core;
  await_previous_kernel();

  // Each turn loads one tile while it multiplies an earlier one. The first few only load.
  constexpr int kAhead = Core::kStages - 1;
  int stage = 0;
#pragma unroll 1
  for (int step = 0; step < steps + kAhead; ++step) {
    const int oldest = stage == kAhead ? 0 : stage + 1;
    await_copies<kAhead - 1>();
    if constexpr (Core::kHasHalves) publish_to_warpgroups();
    __syncthreads();
    core.multiply(p, step >= kAhead ? shared.stages + oldest * Core::kStageBytes : nullptr, [&] {
      if (step < steps) {
        a.load(shared.stages + stage * Core::kStageBytes);
        b.load(shared.stages + stage * Core::kStageBytes);
      }
      commit_copies();
      a.advance(end_k);
      b.advance(end_k);
    });
    stage = oldest;
  }
  admit_next_kernel();
  __syncthreads();

  // The sums pass through shared memory, to be written in the order of the result.
  T* const sums = reinterpret_cast<T*>(shared.stages);
  p.store_side == 1 ? core.template spill<true, Layout::kPitchAlongN>(sums)
                    : core.template spill<false, Layout::kPitchAlongM>(sums);
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < Core::kM + Core::kN; i += Core::kThreads) {
    const int side = i >= Core::kM;
    int index = side == 0 ? first_m + i : first_n + i - Core::kM;
    Entry entry = locate(p.c.sides[side], p.c.windows, index, false);
    if (side == 1) {
      entry.offset += p.c.origin + group * p.c.group_stride + part * p.sink.part_stride;
      const Index channel = Index{group} * p.channels.value + p.channels.take(index);
      shared.bias[i - Core::kM] = p.sink.bias_of<T>(channel);
    }
    shared.own[i] = entry;
  }
  __syncthreads();
  p.stores_packs ? store_sums<Core, 4>(p, shared) : store_sums<Core, 1>(p, shared);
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
  return {Core::kM, Core::kN, Core::kDepth, kBytes, Core::kResident, cycles, start};
}

}  // namespace convops::cuda
