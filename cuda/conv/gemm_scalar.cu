// Implicit GEMM on the ordinary multiply-add units, in true float32 or float64.
#include "cuda/conv/gemm_kernel.h"
#include "cuda/frame/power_of_two.h"

namespace convops::cuda {
namespace {

// A thread has kThreadM x kThreadN sums, in squares of 4x4, and a warp's lanes are 8 x 4 or, in the
// narrowest tiles, taller. In shared memory each k has a row of a and a row of b.
template <class T, int kTileM, int kTileN, int kThreadM, int kThreadN, int kBlocks>
class ScalarCore {
 public:
  using Sum = T;
  static constexpr int kM = kTileM, kN = kTileN, kDepth = 16, kStages = 3, kResident = kBlocks;
  static constexpr int kThreads = kM / kThreadM * (kN / kThreadN);
  static constexpr int kPad = 4;  // lanes along k then meet different banks
  static constexpr int kBytesOfA = kDepth * (kM + kPad) * sizeof(T);
  static constexpr int kStageBytes = kBytesOfA + kDepth * (kN + kPad) * sizeof(T);
  static constexpr bool kHasHalves = false;

  static CONVOPS_DEVICE int run_length(const Operand& operand, int side) {
    return side == kOwn && operand.route == Route::packs ? kPack : 1;
  }

  template <class Body>
  static CONVOPS_DEVICE void with_routes(const Product& /*p*/, const Body& body) {
    body(AnyRoute{}, AnyRoute{});
  }

  template <int kRows>
  static CONVOPS_DEVICE void load(AnyRoute, const Product& p, const Operand& operand,
                                  const Entry* own, const Entry* deep, char* memory) {
    T* const tile = reinterpret_cast<T*>(memory);
    const auto copy = [&]<int kCount, bool kAlongK>() {
      constexpr int kRuns = kRows / kCount, kSlots = kRuns * kDepth;
      if (kSlots < kThreads && threadIdx.x >= kSlots) return;
      const Slot first = slot<kRuns, kAlongK>(threadIdx.x);
      const auto step = [](int i) { return slot<kRuns, kAlongK>(i * kThreads); };
      T* const corner = tile + first.k * (kRows + kPad) + first.row * kCount;
      copy_elements<ceil_div(kSlots, kThreads), kCount * sizeof(T), true>(
          operand,
          [&](int i) {
            return read_entries(own + first.row + step(i).row, deep + first.k + step(i).k);
          },
          [&](int i) { return corner + step(i).k * (kRows + kPad) + step(i).row * kCount; });
    };
    if (operand.route == Route::packs) return copy.template operator()<kPack, false>();
    if (operand.route == Route::elements) {
      return operand.lane_side == kDeep ? copy.template operator()<1, true>()
                                        : copy.template operator()<1, false>();
    }
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < kRows * kDepth; i += kThreads) {
      const Slot s = operand.lane_side == kDeep ? slot<kRows, true>(i) : slot<kRows, false>(i);
      Floats element = operand.values;
      element.data = reinterpret_cast<void*>(own[s.row].offset + deep[s.k].offset);
      const T value = operand.holds(own[s.row], deep[s.k]) ? element.get<T>(0) : T(0);
      tile[s.k * (kRows + kPad) + s.row] = p.log_quantize ? nearest_power_of_two(value) : value;
    }
  }

  template <class LoadNext>
  CONVOPS_DEVICE void multiply(AnyRoute, AnyRoute, const Product& /*p*/, bool is_full,
                               const char* stage, const LoadNext& load_next) {
    load_next();
    if (!is_full) return;
    const T* const a = reinterpret_cast<const T*>(stage) + first_m();
    const T* const b = reinterpret_cast<const T*>(stage + kBytesOfA) + first_n();
#pragma unroll kUnroll
    for (int k = 0; k < kDepth; ++k) {
      Pack<T, 4> column[kThreadM / 4], row[kThreadN / 4];
#pragma unroll
      for (int i = 0; i < kThreadM / 4; ++i) {
        column[i] = load_pack<4>(a + k * (kM + kPad) + i * 4 * kLanesM);
      }
#pragma unroll
      for (int j = 0; j < kThreadN / 4; ++j) {
        row[j] = load_pack<4>(b + k * (kN + kPad) + j * 4 * kLanesN);
      }
#pragma unroll
      for (int i = 0; i < kThreadM; ++i) {
#pragma unroll
        for (int j = 0; j < kThreadN; ++j) {
          sums_[i][j] += column[i / 4][i % 4] * row[j / 4][j % 4];
        }
      }
    }
  }

  // One at a time: to store four at once, the compiler would have to give up its choice of
  // register banks in the loop above.
  template <bool kAlongN, int kPitch>
  CONVOPS_DEVICE void spill(T* tile) const {
    constexpr int kStrideM = kAlongN ? kPitch : 1, kStrideN = kAlongN ? 1 : kPitch;
    volatile T* const first = tile + first_m() * kStrideM + first_n() * kStrideN;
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
  static constexpr int kPack = 16 / sizeof(T);
  static constexpr int kLanesN = std::min(4, kN / kThreadN), kLanesM = kWarp / kLanesN;
  static constexpr int kWarpsM = kM / (kLanesM * kThreadM);
  static constexpr int kUnroll = kThreadM * kThreadN > 64 ? 8 : kDepth;

  struct Slot {
    unsigned row, k;
  };

  // Along k, a warp takes 8 of them in each of 4 rows.
  template <int kRuns, bool kAlongK>
  static CONVOPS_DEVICE Slot slot(unsigned i) {
    if (kAlongK) return {i / 8 % 4 + i / 64 * 4, i % 8 + i / 32 % 2 * 8};
    return {i % kRuns, i / kRuns};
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

  T sums_[kThreadM][kThreadN] = {};
};

constexpr Tile kFloatTiles[] = {
    tile_of<ScalarCore<float, 128, 128, 8, 8, 2>>(2630),
    tile_of<ScalarCore<float, 128, 64, 8, 8, 3>>(1440),
    tile_of<ScalarCore<float, 64, 64, 8, 4, 4>>(780),
    tile_of<ScalarCore<float, 128, 32, 8, 4, 4>>(860),
    tile_of<ScalarCore<float, 128, 16, 4, 4, 5>>(600),
};

constexpr Tile kDoubleTiles[] = {
    tile_of<ScalarCore<double, 64, 64, 8, 4, 2>>(1600),
};

}  // namespace

TileSet scalar_tiles(DType arithmetic) {
  using Tiles = std::span<const Tile>;
  return {arithmetic == DType::f64 ? Tiles(kDoubleTiles) : Tiles(kFloatTiles),
          2.5,
          0.27,
          530,
          110,
          550};
}

}  // namespace convops::cuda
