// Winograd's algorithm in one kernel, so that no transform passes through global memory.
//
// At each of the 36 points, a block multiplies a matrix of a's transforms by one of b's. Its warps
// have two roles. Three transform the patches of the next step into shared memory, while nine
// multiply those of this step. At the end all of them take the sums back from the points.
#include "cuda/conv/winograd/kernel.h"

#include <cassert>

#include "cuda/frame/launch.h"

namespace convops::cuda::winograd {
namespace {

constexpr int kAllPoints = kPoints * kPoints;

// Each of a multiprocessor's four schedulers gets three warps: one has three that multiply, and the
// others have two and one that transforms.
constexpr int kMultiplyingWarps = 9, kWarpsOfA = 2, kWarpsOfB = 1;
constexpr int kThreads = (kMultiplyingWarps + kWarpsOfA + kWarpsOfB) * kWarp;

// One step of one operand's transforms. A row is an m or an n. The rows come in two halves, and
// the pitches are padded, so that neither the warps that write nor those that read meet a bank
// twice.
struct Transforms {
  static constexpr int kHalf = kBlockSide / 2;
  static constexpr int kHalfPitch = (kAllPoints + 1) * kHalf, kDepthPitch = 2 * kHalfPitch + 4;

  static constexpr int place(unsigned k, unsigned point, unsigned row) {
    return static_cast<int>(k * kDepthPitch + row / kHalf * kHalfPitch + point * kHalf +
                            row % kHalf);
  }

  alignas(16) float values[kStepDepth * kDepthPitch];
};

// The block's sums at every point, padded likewise.
struct Sums {
  static constexpr int kRowPitch = kBlockSide + 2, kPointPitch = kBlockSide * kRowPitch + 1;

  static constexpr int place(unsigned point, unsigned m, unsigned n) {
    return static_cast<int>(point * kPointPitch + m * kRowPitch + n);
  }

  float values[kAllPoints * kPointPitch];
};

union Shared {
  struct {
    Transforms a[2], b[2];  // of the even steps and of the odd ones
  } stages;
  Sums sums;
};

struct Block {
  int first_m, first_n, first_k, end_k, part, group;

  CONVOPS_DEVICE explicit Block(const Product& p) : group(static_cast<int>(blockIdx.x)) {
    first_n = p.n_blocks.take(group) * kBlockSide;
    first_m = p.m_blocks.take(group) * kBlockSide;
    part = p.parts.take(group);
    first_k = part * p.part_depth;
    end_k = std::min(first_k + p.part_depth, p.depth);
  }

  CONVOPS_DEVICE int steps() const { return (end_k - first_k + kStepDepth - 1) / kStepDepth; }
};

// The sides of the patches, and which of an operand's two indices is k.
template <bool kIsWeightGradient>
struct Form {
  static constexpr int kSideOfB = kIsWeightGradient ? 4 : 3, kSideOfC = result_side(kSideOfB);
  static constexpr bool kSumsOverTiles = kIsWeightGradient;

  template <int kSide>
  static CONVOPS_DEVICE Patch locate(const Patches& patches, int group, int row, int k) {
    return kSumsOverTiles ? patches.locate<kSide>(group, k, row)
                          : patches.locate<kSide>(group, row, k);
  }
};

// A row in the padding reads this again and again, so that only the columns need a test.
__device__ float zero = 0;

template <int kSide>
CONVOPS_DEVICE Square<kSide> load_patch(const Operand& operand, const Patch& patch) {
  Square<kSide> square;
#pragma unroll
  for (int i = 0; i < kSide; ++i) {
    StridedCursor<float> row{operand.values + (patch.offset + operand.step(i, 0)),
                             operand.across.stride * Index{sizeof(float)}};
    if ((patch.rows & 1 << i) == 0) row = {&zero, 0};
#pragma unroll
    for (int j = 0; j < kSide; ++j) square.rows[i][j] = row.load(patch.columns & 1 << j);
  }
  return square;
}

// The role of the `kWarps` warps that transform one operand. A thread takes its patches in batches,
// and reads each batch while it transforms the one before.
template <class Form, int kSide, int kWarps>
class Transformer {
 public:
  CONVOPS_DEVICE Transformer(const Operand& operand, const Block& block, int first_row,
                             unsigned warp)
      : operand_(operand), block_(block), first_row_(first_row) {
    const unsigned lane = threadIdx.x % kWarp;
    if (operand.channels_are_nearer != Form::kSumsOverTiles) {  // The lanes go along k.
      constexpr int kRows = kWarp / kStepDepth;
      first_ = {.row = warp * kRows + lane / kStepDepth, .k = lane % kStepDepth};
      stride_ = {.row = kWarps * kRows, .k = 0};
    } else {
      first_ = {.row = lane, .k = warp};
      stride_ = {.row = 0, .k = kWarps};
    }
  }

  CONVOPS_DEVICE void run(Transforms (&stages)[2]) const {
    Batch even = load(0, 0);
#pragma unroll 1
    for (int step = 0; step < block_.steps(); ++step) {
#pragma unroll 1
      for (int batch = 0; batch < kBatches; batch += 2) {
        const Batch odd = load(step, batch + 1);
        transform(even, batch, stages[step % 2]);
        even = load(step + (batch + 2) / kBatches, (batch + 2) % kBatches);
        transform(odd, batch + 1, stages[step % 2]);
      }
      meet_other_roles();
    }
    meet_other_roles();
  }

 private:
  static constexpr int kBatchSize = kAllPoints / (kSide * kSide);
  static constexpr int kBatches = kBlockSide * kStepDepth / (kWarps * kWarp * kBatchSize);
  static_assert(kBatches % 2 == 0);

  struct Batch {
    Square<kSide> squares[kBatchSize];
  };

  struct Slot {
    unsigned row, k;
  };

  CONVOPS_DEVICE Slot slot(int batch, int i) const {
    const unsigned number = batch * kBatchSize + i;
    return {.row = first_.row + number * stride_.row, .k = first_.k + number * stride_.k};
  }

  CONVOPS_DEVICE Batch load(int step, int batch) const {
    Batch loaded;
#pragma unroll
    for (int i = 0; i < kBatchSize; ++i) {
      const auto [row, k] = slot(batch, i);
      const Patch patch =
          Form::template locate<kSide>(operand_, block_.group, first_row_ + static_cast<int>(row),
                                       block_.first_k + step * kStepDepth + static_cast<int>(k));
      loaded.squares[i] = load_patch<kSide>(operand_, patch);
    }
    return loaded;
  }

  CONVOPS_DEVICE void transform(const Batch& loaded, int batch, Transforms& stage) const {
#pragma unroll
    for (int i = 0; i < kBatchSize; ++i) {
      const auto [row, k] = slot(batch, i);
      float* const first = stage.values + Transforms::place(k, 0, row);
      const Square<kPoints> points = to_points(loaded.squares[i]);
#pragma unroll
      for (int point = 0; point < kAllPoints; ++point) {
        first[Transforms::place(0, point, 0)] = points.rows[point / kPoints][point % kPoints];
      }
    }
  }

  const Operand& operand_;
  const Block& block_;
  const int first_row_;
  Slot first_, stride_;  // of this thread's patches within a step
};

// The role of the warps that multiply. Eight lanes share a point, and each has 8 x 16 of its sums.
class Multiplier {
 public:
  CONVOPS_DEVICE void run(Shared& shared, int steps) {
    meet_other_roles();
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      multiply(shared.stages.a[step % 2], shared.stages.b[step % 2]);
      meet_other_roles();
    }
    store(shared.sums);
  }

 private:
  static constexpr int kLanesM = 4, kLanesN = 2, kRun = kVectorLength;
  static constexpr int kM = kBlockSide / kLanesM, kN = kBlockSide / kLanesN;
  static_assert(kAllPoints * kLanesM * kLanesN == kMultiplyingWarps * kWarp);

  // From a lane's first m or n to its i-th. Lanes take turns, with a run each.
  static constexpr int m_of(int i) { return i / kRun * kRun * kLanesM + i % kRun; }
  static constexpr int n_of(int j) { return j / kRun * kRun * kLanesN + j % kRun; }

  CONVOPS_DEVICE void multiply(const Transforms& a, const Transforms& b) {
    const float* const first_a = a.values + Transforms::place(0, point_, first_m_);
    const float* const first_b = b.values + Transforms::place(0, point_, first_n_);
#pragma unroll 1
    for (int k = 0; k < kStepDepth; ++k) {
      Vector<float, kRun> column[kM / kRun];
#pragma unroll
      for (int i = 0; i < kM; i += kRun) {
        column[i / kRun] = load_vector<kRun>(first_a + Transforms::place(k, 0, m_of(i)));
      }
#pragma unroll
      for (int run = 0; run < kN; run += kRun) {
        const auto row = load_vector<kRun>(first_b + Transforms::place(k, 0, n_of(run)));
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
#pragma unroll
          for (int i = 0; i < kM; ++i) sums_[i][run + j] += column[i / kRun][i % kRun] * row[j];
        }
      }
    }
  }

  // Volatile for the same reason as in SimtMma::store_sums.
  CONVOPS_DEVICE void store(Sums& sums) const {
    volatile float* const first = sums.values + Sums::place(point_, first_m_, first_n_);
#pragma unroll
    for (int i = 0; i < kM; ++i) {
#pragma unroll
      for (int j = 0; j < kN; ++j) first[Sums::place(0, m_of(i), n_of(j))] = sums_[i][j];
    }
  }

  // Lanes lie in Z order, so that pairs of them read the same 16 bytes of either operand.
  const unsigned point_ = threadIdx.x / (kLanesM * kLanesN);
  const unsigned first_m_ = (threadIdx.x % 2 + threadIdx.x / 4 % 2 * 2) * kRun;
  const unsigned first_n_ = threadIdx.x / 2 % 2 * kRun;

  float sums_[kM][kN] = {};
};

// The block's part of row i and column j of c[m, n], as a plain sum of products.
template <class Form>
CONVOPS_DEVICE float sum_directly(const Product& p, const Block& block, int m, int n, int i,
                                  int j) {
  float sum = 0;
#pragma unroll 1
  for (int k = block.first_k; k < block.end_k; ++k) {
    const Patch a = Form::template locate<kPoints>(p.a, block.group, m, k);
    const Patch b = Form::template locate<Form::kSideOfB>(p.b, block.group, n, k);
#pragma unroll 1
    for (int r = 0; r < Form::kSideOfB; ++r) {
#pragma unroll
      for (int s = 0; s < Form::kSideOfB; ++s) {
        if (!a.holds(i + r, j + s) || !b.holds(r, s)) continue;
        sum +=
            p.a.values[a.offset + p.a.step(i + r, j + s)] * p.b.values[b.offset + p.b.step(r, s)];
      }
    }
  }
  return sum;
}

template <int kSide>
CONVOPS_DEVICE bool is_finite(const Square<kSide>& square) {
  float zero_or_nan = 0;
#pragma unroll
  for (const Line<kSide>& row : square.rows) {
#pragma unroll
    for (const float value : row.values) zero_or_nan += 0 * value;
  }
  return zero_or_nan == 0;
}

// The epilogue's fast path, for one patch.
template <int kSide>
CONVOPS_DEVICE void store_clamped(const Product& p, const Patch& patch, float* corner,
                                  const Square<kSide>& results, float bias) {
#pragma unroll
  for (int i = 0; i < kSide; ++i) {
    Vector<float, kSide> row;
#pragma unroll
    for (int j = 0; j < kSide; ++j) row[j] = results.rows[i][j] + bias;
    row = p.epilogue.clamped(row);
    if (kSide == kVectorLength && p.stores_rows) {
      if (patch.holds(i, 0)) store_vector(corner + p.c.step(i, 0), row);
      continue;
    }
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      if (patch.holds(i, j)) corner[p.c.step(i, j)] = row[j];
    }
  }
}

// Takes the sums of one patch of c back from the points, and through the epilogue.
template <class Form>
CONVOPS_DEVICE void write_patch(const Product& p, const Block& block, Sums& sums, int row,
                                int column) {
  constexpr int kSide = Form::kSideOfC;
  const int m = block.first_m + row, n = block.first_n + column;
  const Patch patch = p.c.locate<kSide>(block.group, m, n);
  if (patch.rows == 0) return;
  const Index corner = patch.offset + block.part * p.epilogue.part_stride;
  const float bias = p.epilogue.bias_of<float>(Index{block.group} * p.c.channels + n);

  float* const first = sums.values + Sums::place(0, row, column);
  Square<kPoints> products;
#pragma unroll
  for (int point = 0; point < kAllPoints; ++point) {
    products.rows[point / kPoints][point % kPoints] = first[Sums::place(point, 0, 0)];
  }
  const Square<kSide> results = from_points<kSide>(products);
  if (p.epilogue.has_fast_path<float>() && is_finite(results)) {
    return store_clamped(p, patch, p.epilogue.result.as<float>() + corner, results, bias);
  }

  // The loop below is too long to unroll, so it finds its values in shared memory.
#pragma unroll
  for (int e = 0; e < kSide * kSide; ++e) {
    first[Sums::place(e, 0, 0)] = results.rows[e / kSide][e % kSide];
  }
#pragma unroll 1
  for (int e = 0; e < kSide * kSide; ++e) {
    const int i = e / kSide, j = e % kSide;
    if (!patch.holds(i, j)) continue;
    float sum = first[Sums::place(e, 0, 0)];
    // The transforms spread a NaN or an infinity beyond its windows, and may overflow by
    // themselves.
    if (!std::isfinite(sum)) sum = sum_directly<Form>(p, block, m, n, i, j);
    p.epilogue.store(corner + p.c.step(i, j), Vector<float, 1>{{sum + bias}});
  }
}

// A warp takes 32 channels of one tile, or 16 tiles of two channels, as the result's memory lies.
template <class Form>
CONVOPS_DEVICE void write_block(const Product& p, const Block& block, Sums& sums) {
  constexpr int kHalf = kBlockSide / 2;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < kBlockSide * kBlockSide; i += kThreads) {
    const bool along_n = p.c.channels_are_nearer;
    const int row = along_n ? i / kBlockSide : i % kHalf + i / (kHalf * kBlockSide) * kHalf;
    const int column = (along_n ? i : i / kHalf) % kBlockSide;
    write_patch<Form>(p, block, sums, row, column);
  }
}

template <class Form>
__global__ void __launch_bounds__(kThreads, 1) winograd_kernel(const __grid_constant__ Product p) {
  Shared& shared = *shared_memory<Shared>();
  const Block block(p);
  // The shuffle tells the compiler that it is the same in all lanes.
  const unsigned warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  await_previous_kernel();
  if (warp < kMultiplyingWarps) {
    Multiplier().run(shared, block.steps());
  } else if (warp < kMultiplyingWarps + kWarpsOfA) {
    Transformer<Form, kPoints, kWarpsOfA>(p.a, block, block.first_m, warp - kMultiplyingWarps)
        .run(shared.stages.a);
  } else {
    Transformer<Form, Form::kSideOfB, kWarpsOfB>(p.b, block, block.first_n, 0).run(shared.stages.b);
  }
  admit_next_kernel();
  __syncthreads();
  write_block<Form>(p, block, shared.sums);
}

}  // namespace

int block_shared_bytes() { return sizeof(Shared); }

void launch_product(Stream& stream, const Product& p, bool is_weight_gradient, Index groups) {
  assert(p.part_depth > 0 && p.part_depth % kStepDepth == 0);
  assert(Index{p.part_depth} * (p.parts.value - 1) < p.depth);  // No part is empty.
  const Grid grid{.blocks = Index{p.n_blocks.value} * p.m_blocks.value * p.parts.value * groups,
                  .threads = kThreads,
                  .shared_bytes = sizeof(Shared),
                  .starts_early = true};
  is_weight_gradient ? launch<winograd_kernel<Form<true>>>(stream, grid, p)
                     : launch<winograd_kernel<Form<false>>>(stream, grid, p);
}

}  // namespace convops::cuda::winograd
