// Implicit GEMM on the ordinary multiply-add units, in true float32 or float64, or in integers.
#include "cuda/conv/gemm/kernel.h"
#include "cuda/frame/power_of_two.h"

namespace convops::cuda {
namespace {

// A thread has kThreadM x kThreadN sums, in squares of 4x4, and a warp's lanes are 8 x 4 or, in the
// narrowest tiles, taller. In shared memory each k has a row of a and a row of b.
template <class Element, class Accumulator, int kTileM, int kTileN, int kThreadM, int kThreadN,
          int kBlocks>
class SimtMma {
 public:
  using Sum = Accumulator;
  using FastResults = std::conditional_t<std::is_same_v<Sum, double>, TypeList<>, TypeList<float>>;
  static constexpr int kM = kTileM, kN = kTileN, kDepth = 16, kStages = 3, kResident = kBlocks;
  static constexpr int kThreads = kM / kThreadM * (kN / kThreadN);
  static constexpr int kPad = 4;  // so that lanes along k meet different banks
  static constexpr int kBytesOfA = kDepth * (kM + kPad) * sizeof(Element);
  static constexpr int kStageBytes = kBytesOfA + kDepth * (kN + kPad) * sizeof(Element);

  static bool can_load(const Operand& operand) {
    const bool has_type = operand.values.dtype == kDTypeOf<Element>;
    return operand.run_side == kSideMN && (has_type || operand.access == Access::converted);
  }

  static CONVOPS_DEVICE int run_length(const Operand& operand, int side) {
    return side == kSideMN && operand.access == Access::vectors ? kCopyLength : 1;
  }

  template <class Body>
  static CONVOPS_DEVICE void with_access_tags(const Product& /*p*/, const Body& body) {
    body(AnyAccess{}, AnyAccess{});
  }

  template <int kRows>
  static CONVOPS_DEVICE void load(AnyAccess, const Product& p, const Operand& operand,
                                  const Entry* mn_entries, const Entry* k_entries, char* memory) {
    Element* const tile = reinterpret_cast<Element*>(memory);
    if (operand.access == Access::vectors) {
      copy<kRows, kCopyLength, /*kAlongK=*/false>(operand, mn_entries, k_entries, tile);
    } else if (operand.access == Access::elements) {
      operand.lane_side == kSideK ? copy<kRows, 1, true>(operand, mn_entries, k_entries, tile)
                                  : copy<kRows, 1, false>(operand, mn_entries, k_entries, tile);
    } else {
      load_converted<kRows>(p, operand, mn_entries, k_entries, tile);
    }
  }

  template <class LoadNext>
  CONVOPS_DEVICE void multiply(AnyAccess, AnyAccess, const Product& /*p*/, bool is_loaded,
                               const char* stage, const LoadNext& load_next) {
    load_next();
    if (!is_loaded) return;
    const Element* const a = reinterpret_cast<const Element*>(stage) + first_m();
    const Element* const b = reinterpret_cast<const Element*>(stage + kBytesOfA) + first_n();
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      Vector<Element, 4> column[kThreadM / 4], row[kThreadN / 4];
#pragma unroll
      for (int i = 0; i < kThreadM / 4; ++i) {
        column[i] = load_vector<4>(a + k * (kM + kPad) + i * 4 * kLanesM);
      }
#pragma unroll
      for (int j = 0; j < kThreadN / 4; ++j) {
        row[j] = load_vector<4>(b + k * (kN + kPad) + j * 4 * kLanesN);
      }
#pragma unroll
      for (int i = 0; i < kThreadM; ++i) {
#pragma unroll
        for (int j = 0; j < kThreadN; ++j) {
          sums_[i][j] += Sum{column[i / 4][i % 4]} * Sum{row[j / 4][j % 4]};
        }
      }
    }
  }

  // The stores are volatile so that they stay apart. To store four sums at once, the compiler would
  // keep them in adjacent registers, and that causes register bank conflicts in the loop above.
  template <bool kAlongN, int kPitch>
  CONVOPS_DEVICE void store_sums(Sum* tile) const {
    constexpr int kStrideM = kAlongN ? kPitch : 1, kStrideN = kAlongN ? 1 : kPitch;
    volatile Sum* const first = tile + first_m() * kStrideM + first_n() * kStrideN;
#pragma unroll
    for (int i = 0; i < kThreadM; ++i) {
#pragma unroll
      for (int j = 0; j < kThreadN; ++j) {
        const int m = i / 4 * 4 * kLanesM + i % 4, n = j / 4 * 4 * kLanesN + j % 4;
        first[m * kStrideM + n * kStrideN] = sums_[i][j];
      }
    }
  }

 private:
  static constexpr int kCopyLength = 16 / sizeof(Element);  // of Access::vectors
  static constexpr int kLanesN = std::min(4, kN / kThreadN), kLanesM = kWarp / kLanesN;
  static constexpr int kWarpsM = kM / (kLanesM * kThreadM);

  struct Slot {
    unsigned row, k;
  };

  // The place in the tile of copy number `i`. Along k, a warp takes 8 values from each of 4 rows.
  template <int kRuns, bool kAlongK>
  static CONVOPS_DEVICE Slot slot(unsigned i) {
    if (kAlongK) return {i / 8 % 4 + i / 64 * 4, i % 8 + i / 32 % 2 * 8};
    return {i % kRuns, i / kRuns};
  }

  // Starts asynchronous copies of `kCount` rows each.
  template <int kRows, int kCount, bool kAlongK>
  static CONVOPS_DEVICE void copy(const Operand& operand, const Entry* mn_entries,
                                  const Entry* k_entries, Element* tile) {
    constexpr int kRuns = kRows / kCount, kSlots = kRuns * kDepth;
    if (kSlots < kThreads && threadIdx.x >= kSlots) return;
    const Slot first = slot<kRuns, kAlongK>(threadIdx.x);
    const auto step = [](int i) { return slot<kRuns, kAlongK>(i * kThreads); };
    Element* const corner = tile + first.k * (kRows + kPad) + first.row * kCount;
    const auto find = [&](int i) {
      return read_entries(mn_entries + first.row + step(i).row, k_entries + first.k + step(i).k);
    };
    const auto target = [&](int i) {
      return corner + step(i).k * (kRows + kPad) + step(i).row * kCount;
    };
    constexpr int kBytes = kCount * sizeof(Element);
    copy_elements<ceil_div(kSlots, kThreads), kBytes, /*kReused=*/true>(operand, find, target);
  }

  // Values that must be converted or quantized go through registers.
  template <int kRows>
  static CONVOPS_DEVICE void load_converted(const Product& p, const Operand& operand,
                                            const Entry* mn_entries, const Entry* k_entries,
                                            Element* tile) {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < kRows * kDepth; i += kThreads) {
      const Slot s = operand.lane_side == kSideK ? slot<kRows, true>(i) : slot<kRows, false>(i);
      const Entry &row = mn_entries[s.row], &column = k_entries[s.k];
      Floats source = operand.values;
      source.data = reinterpret_cast<void*>(row.offset + column.offset);
      const Element value = operand.holds(row, column) ? source.get<Element>(0) : Element(0);
      tile[s.k * (kRows + kPad) + s.row] = p.log_quantize ? nearest_power_of_two(value) : value;
    }
  }

  // Lanes lie in Z order, so that pairs of them read the same 16 bytes of either operand.
  static CONVOPS_DEVICE int first_m() {
    const unsigned lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    return warp % kWarpsM * kLanesM * kThreadM + (lane % 2 + lane / (2 * kLanesN) * 2) * 4;
  }

  static CONVOPS_DEVICE int first_n() {
    const unsigned lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    return warp / kWarpsM * kLanesN * kThreadN + lane / 2 % kLanesN * 4;
  }

  Sum sums_[kThreadM][kThreadN] = {};
};

// The same tile for eight-bit operands. Each value loses its zero point on the way to shared
// memory, so the padding is zero there, and the sums need no correction.
template <class Sum, int kBlocks>
class Int8Mma : public SimtMma<std::int32_t, Sum, 64, 64, 8, 4, kBlocks> {
  using Base = SimtMma<std::int32_t, Sum, 64, 64, 8, 4, kBlocks>;

 public:
  using Base::kDepth, Base::kPad, Base::kThreads;
  using FastResults = TypeList<>;

  // A thread loads from one row of each operand throughout, so it needs one zero point of each.
  struct RowAccess : AnyAccess {
    int zero_point;
  };

  static bool can_load(const Operand& operand) {
    return has_eight_bits(operand.values.dtype) && operand.access == Access::converted;
  }

  template <class Body>
  static CONVOPS_DEVICE void with_access_tags(const Product& p, const Body& body) {
    const BlockPlace block = place_of_block<Base>(p);
    int n = block.first_n + static_cast<int>(threadIdx.x % Base::kN);
    const Index channel = Index{block.group} * p.channels.value + p.channels.take(n);
    body(RowAccess{{}, p.zero_points.data[0]}, RowAccess{{}, p.zero_points.weights[channel]});
  }

  template <int kRows>
  static CONVOPS_DEVICE void load(RowAccess access, const Product& /*p*/, const Operand& operand,
                                  const Entry* mn_entries, const Entry* k_entries, char* memory) {
    static_assert(kThreads % kRows == 0 && kDepth * kRows % kThreads == 0);
    constexpr unsigned kCount = kDepth * kRows / kThreads;
    const unsigned row = threadIdx.x % kRows, first_k = threadIdx.x / kRows * kCount;
    std::int32_t* const tile = reinterpret_cast<std::int32_t*>(memory);
#pragma unroll 1
    for (unsigned k = first_k; k < first_k + kCount; ++k) {
      const auto [a, b] = read_entries(mn_entries + row, k_entries + k);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the offset of a row is an address
      const void* const source = reinterpret_cast<const void*>(a.offset + b.offset);
      tile[k * (kRows + kPad) + row] =
          operand.holds(a, b) ? read_eight_bits(source, operand.values.dtype) - access.zero_point
                              : 0;
    }
  }
};

// Each has the tile's m and n, a thread's m and n, and the blocks that are resident.
constexpr Tile kFloatTiles[] = {
    tile_of<SimtMma<float, float, 128, 128, 8, 8, 2>>(tuned::kFloatSteps),
    tile_of<SimtMma<float, float, 128, 64, 8, 8, 3>>(tuned::kFloatSteps),
    tile_of<SimtMma<float, float, 64, 64, 8, 4, 4>>(tuned::kFloatSteps),
    tile_of<SimtMma<float, float, 128, 32, 8, 4, 4>>(tuned::kFloatSteps),
    tile_of<SimtMma<float, float, 128, 16, 4, 4, 5>>(tuned::kFloatSteps),
};

constexpr Tile kDoubleTiles[] = {
    tile_of<SimtMma<double, double, 64, 64, 8, 4, 2>>(tuned::kDoubleSteps),
};

// These have not been timed, and borrow the cycles of floats as wide as their sums. With one tile
// to a set and no split, no choice rests on that.
constexpr Tile kInt32Tiles[] = {tile_of<Int8Mma<std::int32_t, 4>>(tuned::kFloatSteps)};
constexpr Tile kInt64Tiles[] = {tile_of<Int8Mma<std::int64_t, 2>>(tuned::kDoubleSteps)};

}  // namespace

TileSet simt_tiles(DType arithmetic) {
  assert(arithmetic == DType::f32 || arithmetic == DType::f64);
  using Tiles = std::span<const Tile>;
  const Tiles tiles = arithmetic == DType::f64 ? Tiles(kDoubleTiles) : Tiles(kFloatTiles);
  return {.tiles = tiles, .sum_type = arithmetic, .cycles = tuned::kSimtBlock};
}

TileSet int8_tiles(Index products) {
  if (products <= kLongestInt32Sum) {
    return {.tiles = kInt32Tiles, .sum_type = DType::i32, .cycles = tuned::kSimtBlock};
  }
  return {.tiles = kInt64Tiles, .sum_type = DType::i64, .cycles = tuned::kSimtBlock};
}

}  // namespace convops::cuda
