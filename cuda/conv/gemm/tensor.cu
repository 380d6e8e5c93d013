// Implicit GEMM on the tensor cores, for float16 and bfloat16, with sums in float32.
#include "cuda/conv/gemm/kernel.h"
#include "cuda/conv/tensor_cores.h"

namespace convops::cuda {
namespace {

constexpr int kRun = kTensorRun, kPanelLines = 64, kLineBytes = 128,
              kPanelBytes = kPanelLines * kLineBytes;

// What a gather reads in place of the padding.
__device__ std::uint16_t zero = 0;

// Where a run lies in a panel. The runs of a line are permuted, so that those of 8 lines meet
// different banks.
CONVOPS_DEVICE unsigned swizzled(unsigned line, unsigned run) {
  return line * kLineBytes + (run ^ line % 8) * 16;
}

// An operand's tile is made of panels of 64 x 64. A panel's lines hold runs of 8 along whichever
// side suits the operand's memory: the tensor cores can read it either way round.
template <int kTileM, int kTileN, int kWarps, int kPipelineStages, int kBlocks>
struct Panels {
  using Sum = float;
  using FastResults = TypeList<float, Half, BFloat16>;
  static constexpr int kM = kTileM, kN = kTileN, kDepth = 64, kThreads = kWarps * kWarp;
  static constexpr int kStages = kPipelineStages, kResident = kBlocks;
  static constexpr int kBytesOfA = kM * kLineBytes, kStageBytes = (kM + kN) * kLineBytes;

  static bool can_load(const Operand& operand) {
    const DType dtype = operand.values.dtype;
    return (dtype == DType::f16 || dtype == DType::bf16) && operand.access != Access::converted;
  }

  static CONVOPS_DEVICE int run_length(const Operand& operand, int side) {
    return side == operand.run_side ? kRun : 1;
  }

  template <int kRows>
  static CONVOPS_DEVICE void load(AnyAccess, const Product& p, const Operand& operand,
                                  const Entry* mn_entries, const Entry* k_entries, char* tile) {
    if (operand.access != Access::vectors) {
      const int length = operand.sides[operand.run_side].first_length;
      if (length % kRun == 0)
        return gather<kRows, kRun, true>(operand, mn_entries, k_entries, tile);
      if (length <= kRun / 2)
        return gather<kRows, kRun / 2, false>(operand, mn_entries, k_entries, tile);
      return gather<kRows, kRun, false>(operand, mn_entries, k_entries, tile);
    }
    with_constant(operand.run_side == kSideK, [&](auto is_k_major) {
      load<kRows>(is_k_major, p, operand, mn_entries, k_entries, tile);
    });
  }

  // The tag of an operand that comes in vectors says whether they run along the sum.
  template <int kRows, bool kKMajor>
  static CONVOPS_DEVICE void load(std::bool_constant<kKMajor>, const Product& /*p*/,
                                  const Operand& operand, const Entry* mn_entries,
                                  const Entry* k_entries, char* tile) {
    constexpr int kLines = kThreads / 8;  // that the block copies at once
    const unsigned run = threadIdx.x % 8, line = threadIdx.x / 8;
    char* const first = tile + swizzled(line, run);
    const auto find = [&](int i) {
      const int step = i * kLines;
      if (kKMajor) return read_entries(mn_entries + line + step, k_entries + run);
      return read_entries(mn_entries + run + step / kPanelLines * 8,
                          k_entries + line + step % kPanelLines);
    };
    copy_elements<kRows / kLines, 16, false>(
        operand, find, [&](int i) { return first + i * kLines * kLineBytes; });
  }

  // For runs that are scattered or not aligned. They have kLength elements, or fewer unless kWhole.
  template <int kRows, int kLength, bool kWhole>
  static CONVOPS_DEVICE void gather(const Operand& operand, const Entry* mn_entries,
                                    const Entry* k_entries, char* tile) {
    constexpr int kPerPanel = kPanelLines * 8 / kThreads, kRuns = kRows * 8 / kThreads;
    constexpr int kAtOnce = std::min(kRuns, kWhole || kLength < kRun ? 4 : 2);
    const Index bytes_apart = 2 * operand.sides[operand.run_side].digits[0].stride;
    const bool is_k_major = operand.run_side == kSideK,
               by_run = operand.lane_side == operand.run_side;
    const unsigned thread = threadIdx.x;
    struct Slot {
      unsigned panel, line, run;
    };
    const auto place = [&](unsigned i) {
      const unsigned slot = thread + i % kPerPanel * kThreads;
      return Slot{i / kPerPanel, by_run ? slot / 8 : slot % kPanelLines,
                  by_run ? slot % 8 : slot / kPanelLines};
    };
#pragma unroll 1
    for (unsigned first = 0; first < kRuns; first += kAtOnce) {
      std::uint32_t values[kAtOnce][kRun] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const auto [panel, line, run] = place(first + i);
        const auto [a, b] =
            read_entries(mn_entries + (is_k_major ? panel * kPanelLines + line : panel * 8 + run),
                         k_entries + (is_k_major ? run : line));
        // A run in the padding reads one zero again and again, so that its loads need no test.
        StridedCursor<std::uint16_t> source{reinterpret_cast<const void*>(a.offset + b.offset),
                                            bytes_apart};
        if (!operand.holds(a, b)) source = {&zero, 0};
#pragma unroll
        for (int j = 0; j < kLength; ++j) {
          values[i][j] = source.load<std::uint32_t>(kWhole || j < a.count() + b.count());
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        Vector<std::uint32_t, 4> pairs;
#pragma unroll
        for (int j = 0; j < 4; ++j) pairs[j] = values[i][2 * j] + (values[i][2 * j + 1] << 16);
        const auto [panel, line, run] = place(first + i);
        store_aligned(tile + panel * kPanelBytes + swizzled(line, run), pairs);
      }
    }
    publish_to_warpgroups();
  }

  // Stores this lane's share of a 16x8 result, whose corner is at (m, n).
  template <bool kAlongN, int kPitch>
  static CONVOPS_DEVICE void store_fragment(float* tile, int m, int n, const float* sums) {
    m += threadIdx.x % kWarp / 4;
    n += threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      if constexpr (kAlongN) {
        store_vector(tile + (m + 4 * i) * kPitch + n, Vector<float, 2>{{sums[i], sums[i + 1]}});
      } else {
        tile[n * kPitch + m + 4 * i] = sums[i];
        tile[(n + 1) * kPitch + m + 4 * i] = sums[i + 1];
      }
    }
  }
};

// Hopper: each warpgroup has 64 rows, and loads the next tile while the tensor cores work.
template <class Shape>
class WarpgroupMma : public Shape {
 public:
  // A step is so short that testing each operand's Access in it would slow it.
  template <class Body>
  static CONVOPS_DEVICE void with_access_tags(const Product& p, const Body& body) {
    const auto& [a, b] = p.operands;
    if (a.access != Access::vectors || b.access != Access::vectors)
      return body(AnyAccess{}, AnyAccess{});
    with_sides(p, body);
  }

  template <class TagA, class TagB, class LoadNext>
  CONVOPS_DEVICE void multiply(TagA tag_a, TagB tag_b, const Product& p, bool is_loaded,
                               const char* stage, const LoadNext& load_next) {
    const auto start = [&]<bool kKMajorA, bool kKMajorB>(std::bool_constant<kKMajorA>,
                                                         std::bool_constant<kKMajorB>) {
      const char* const a = stage + group_ % kGroupsM * kPanelBytes;
      const char* const b = stage + Shape::kBytesOfA + group_ / kGroupsM * kColumns * kLineBytes;
      p.operands[0].values.dtype == DType::f16
          ? start_warpgroup_product<Half, kKMajorA, kKMajorB>(sums_, a, b)
          : start_warpgroup_product<BFloat16, kKMajorA, kKMajorB>(sums_, a, b);
    };
    if constexpr (std::is_same_v<TagA, AnyAccess>) {
      if (is_loaded) with_sides(p, start);
    } else {
      if (is_loaded) start(tag_a, tag_b);
    }
    load_next();
    await_warpgroup_product(sums_);
  }

  template <bool kAlongN, int kPitch>
  CONVOPS_DEVICE void store_sums(float* tile) const {
    const int m = group_ % kGroupsM * 64 + threadIdx.x / kWarp % 4 * 16;
    const int n = group_ / kGroupsM * kColumns;
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) {
      Shape::template store_fragment<kAlongN, kPitch>(tile, m, n + 8 * j, sums_ + 4 * j);
    }
  }

 private:
  static constexpr int kGroupsM = Shape::kM / 64;
  static constexpr int kColumns = Shape::kN / (Shape::kThreads / 128 / kGroupsM);
  template <class Body>
  static CONVOPS_DEVICE void with_sides(const Product& p, const Body& body) {
    with_constant(p.operands[0].run_side == kSideK, [&](auto k_major_a) {
      with_constant(p.operands[1].run_side == kSideK,
                    [&](auto k_major_b) { body(k_major_a, k_major_b); });
    });
  }

  // The warpgroup's number. The shuffle tells the compiler that it is the same in all lanes.
  const unsigned group_ = __shfl_sync(kAllLanes, threadIdx.x / 128, 0);

  float sums_[kColumns / 2] = {};
};

// Every other GPU: each warp has 32 rows, and reads its operands into registers.
template <class Shape>
class WarpMma : public Shape {
 public:
  template <class Body>
  static CONVOPS_DEVICE void with_access_tags(const Product& /*p*/, const Body& body) {
    body(AnyAccess{}, AnyAccess{});
  }

  template <class LoadNext>
  CONVOPS_DEVICE void multiply(AnyAccess, AnyAccess, const Product& p, bool is_loaded,
                               const char* stage, const LoadNext& load_next) {
    load_next();
    if (!is_loaded) return;
    p.operands[0].values.dtype == DType::f16 ? multiply<Half>(p, stage)
                                             : multiply<BFloat16>(p, stage);
  }

  template <bool kAlongN, int kPitch>
  CONVOPS_DEVICE void store_sums(float* tile) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / 8; ++j) {
        Shape::template store_fragment<kAlongN, kPitch>(tile, first_m() + 16 * i, first_n() + 8 * j,
                                                        sums_[i][j]);
      }
    }
  }

 private:
  static constexpr int kWarpsM = Shape::kM / 32;
  static constexpr int kColumns = Shape::kN / (Shape::kThreads / kWarp / kWarpsM);
  static CONVOPS_DEVICE unsigned first_m() { return threadIdx.x / kWarp % kWarpsM * 32; }
  static CONVOPS_DEVICE unsigned first_n() { return threadIdx.x / kWarp / kWarpsM * kColumns; }

  // The 16x16 square at (row, k), as four 8x8 ones: two rows of them, then the two at k + 8.
  static CONVOPS_DEVICE void load_square(std::uint32_t (&square)[4], const Operand& operand,
                                         const char* tile, unsigned row, unsigned k) {
    const unsigned lane = threadIdx.x % kWarp;
    row += lane / 8 % 2 * 8;
    k += lane / 16 * 8;
    if (operand.run_side == kSideK) {
      load_matrices<false>(square, tile + swizzled(row + lane % 8, k / 8));
    } else {
      load_matrices<true>(square,
                          tile + row / 64 * kPanelBytes + swizzled(k + lane % 8, row % 64 / 8));
    }
  }

  template <class S>
  CONVOPS_DEVICE void multiply(const Product& p, const char* stage) {
#pragma unroll 1
    for (int k = 0; k < Shape::kDepth; k += 16) {
      std::uint32_t a[2][4], b[4];
      load_square(a[0], p.operands[0], stage, first_m(), k);
      load_square(a[1], p.operands[0], stage, first_m() + 16, k);
#pragma unroll
      for (int j = 0; j < kColumns / 8; j += 2) {
        load_square(b, p.operands[1], stage + Shape::kBytesOfA, first_n() + 8 * j, k);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          multiply_matrices(S{}, sums_[i][j], a[i], b[0], b[2]);
          multiply_matrices(S{}, sums_[i][j + 1], a[i], b[1], b[3]);
        }
      }
    }
  }

  float sums_[2][kColumns / 8][4] = {};
};

template <int... kShape>
constexpr Tile tensor_tile() {
  return tile_of<WarpgroupMma<Panels<kShape...>>, WarpMma<Panels<kShape...>>>(tuned::kTensorSteps);
}

// Each has m and n, the warps, the stages, and the blocks that are resident.
constexpr Tile kTiles[] = {
    tensor_tile<128, 256, 16, 4, 1>(),
    tensor_tile<128, 128, 8, 3, 2>(),
    tensor_tile<128, 64, 8, 4, 2>(),
    tensor_tile<64, 64, 4, 3, 3>(),
};

}  // namespace

TileSet tensor_tiles() {
  return {.tiles = kTiles, .sum_type = DType::f32, .cycles = tuned::kTensorBlock};
}

}  // namespace convops::cuda
