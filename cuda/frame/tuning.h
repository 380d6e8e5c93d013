// Every number by which a driver chooses how to run a call, and the means for tests to overrule the
// choices. The shapes of the kernels themselves (threads, tiles, registers) stand beside them.
//
// Cycle counts were fitted to timings on an H100. The thresholds are rules of thumb.
#pragma once

#include <optional>
#include <string>

#include "core/array.h"

namespace convops::cuda {
namespace tuned {

// ---- The choice of algorithm. Channels are those of one group.

// Up to this many rows, a linear layer is bound by reading its weights, as few_rows assumes.
constexpr Index kFewRows = 8;
// Up to this many inputs times outputs, a GEMM tile is mostly padding, and the stencil is faster.
constexpr Index kStencilChannelPairs = 32;
// The same for the weight gradient of a grouped layer, where it cannot use the tensor cores.
constexpr Index kStencilGradientChannelPairs = 256;
// With up to this many outputs, which one stencil thread holds, any number of inputs will do.
constexpr Index kStencilOutputs = 4;

// ---- Copying C-order data to channels-last, for the tensor cores.

// The copy must save this many gathers of each value, to repay reading and writing it once more.
constexpr double kReorderMinReads = 6;
// It must also save this many gathers in all, to repay its launch.
constexpr double kReorderMinGathers = 1 << 23;
// Layers with fewer outputs in a group are mostly run by the stencil, which gains nothing.
constexpr Index kReorderMinOutputs = 8;
// The data is gathered again for each tile of outputs, which typically has this many.
constexpr Index kTypicalTileOutputs = 128;

// ---- Implicit GEMM. Cycles are those of one multiprocessor.

// The cycles for one step along k of an m x n tile, with enough resident blocks to hide all stalls.
struct StepCycles {
  int m, n;
  float cycles;
};
constexpr StepCycles kFloatSteps[] = {
    {128, 128, 2630}, {128, 64, 1440}, {64, 64, 780}, {128, 32, 860}, {128, 16, 600}};
constexpr StepCycles kDoubleSteps[] = {{64, 64, 1600}};
constexpr StepCycles kTensorSteps[] = {
    {128, 256, 1630}, {128, 128, 1070}, {128, 64, 800}, {64, 64, 550}};

// The other cycles of a block. An operand is gathered if it cannot be copied in 16-byte vectors.
struct BlockCycles {
  float gathered_row;  // added to a step, for each row of a gathered operand
  float store;         // for each sum
  float step_stall;    // in each step of a block that is alone on its multiprocessor
  float gather_stall;  // added to that, for each gathered operand
  float start_stall;   // at the start and the end of such a block
};
constexpr BlockCycles kSimtBlock{
    .gathered_row = 2.5, .store = 0.27, .step_stall = 530, .gather_stall = 110, .start_stall = 550};
constexpr BlockCycles kTensorBlock{.gathered_row = 5.9,
                                   .store = 0.15,
                                   .step_stall = 540,
                                   .gather_stall = 610,
                                   .start_stall = 3500};

// A split sum needs a second kernel. These are its fixed cycles, and those for each partial sum.
constexpr double kSplitKCycles = 7500, kPartialSumCycles = 0.3;
// Splits are tried until they fill the GPU this many times over. More only add partial sums.
constexpr int kMaxSplitKWaves = 3;
// Partial sums may take this many times the weights' bytes, on top of Tuning::scratch_bytes.
constexpr Index kSplitKScratchPerWeight = 4;
// With fewer pixels, repacking the weights costs more than the wide loads that it allows save.
constexpr Index kRepackMinPixels = 4096;
// A smaller weight gradient has many parts of each weight, so its writes hardly count.
constexpr Index kTransposingSumMinWeights = 1 << 16;
// The warps of a block of that sum. Each takes a tap, so a long loop over the parts wants more.
constexpr Index kTransposingSumFewParts = 4, kTransposingSumFewWarps = 4,
                kTransposingSumManyWarps = 16;

// ---- Winograd.

// The cycles of one step of a block, and those of its start and its end together.
constexpr double kWinogradStepCycles = 6500, kWinogradBlockCycles = 14000;
// It is chosen where that beats a GEMM with these typical figures.
constexpr double kGemmProductsPerCycle = 75, kGemmStartCycles = 8000;

// ---- few_rows splits its sums until this many warps keep each multiprocessor's loads in flight,
// but leaves each warp enough loads to repay its store.
constexpr Index kFewRowsWarpsPerMultiprocessor = 32, kFewRowsMinLoads = 16;

// ---- The stencil's weight gradient splits its sums into this many blocks for each multiprocessor.
// Channels-last has fewer, for there each block writes the partial sums of many channels.
constexpr Index kStencilGradientBlocks = 16, kStencilGradientBlocksChannelsLast = 4;
// Each thread keeps at least this many strips, to repay the reduction at the end of its block.
constexpr Index kStencilGradientMinStrips = 2;

// ---- Adding up partial sums, and the bias gradient.

// This many threads fill the GPU. With fewer sums than that, several threads share each one.
constexpr Index kSumPartsThreads = 1 << 17;
// Sharing pays while each thread keeps this many parts, and for up to this many threads.
constexpr Index kSumPartsPerThread = 8, kSumPartsMaxThreadsPerSum = 128;
// A thread of the bias gradient adds this many values, to repay the reduction of its block.
constexpr Index kBiasValuesPerThread = 32;
// Where channels are adjacent in memory, a block takes up to this many, to read whole cache lines.
constexpr Index kBiasBlockChannels = 64;
// The bound on its partial sums, and so on its scratch.
constexpr Index kBiasMaxPartialSums = 1 << 20;

// ---- Other ops.

// Pooling gives a whole warp to each large window if there are fewer windows than fill the GPU, or
// if a stride above this puts the reads of neighbouring threads far apart.
constexpr Index kPoolThreads = 1 << 15, kPoolMaxCoalescedStride = 4;
// Up to this many rows, decoding packed weights in registers costs less than writing them out.
constexpr Index kPackedFewRows = 32;
// With more rows, this many weights are decoded at a time, which bounds the scratch.
constexpr Index kPackedMaxDecoded = Index{1} << 24;
// largest_magnitude leaves few enough partial results for one warp to finish.
constexpr Index kLargestMaxBlocks = 512, kLargestValuesPerThread = 16;
// Up to this block size, one thread of space2depth copies a whole block.
constexpr Index kDepthMaxBlockPerThread = 4;
// The bound on CTC's tables. A batch that needs more is run a few sequences at a time.
constexpr Index kCtcTableBytes = Index{1} << 28;

}  // namespace tuned

// What tests and benchmarks may overrule, in the convolutions that this thread calls.
struct Tuning {
  // An algorithm, or a GEMM tile such as "128x64". Where it does not apply, GEMM chooses a tile.
  std::string kernel;
  Index parts = 0;  // into which a sum is split, where it can be. 0 leaves the choice
  std::optional<bool>
      reorders;  // whether C-order data is copied for the tensor cores, if it can be
  Index scratch_bytes = Index{16} << 20;  // for partial sums, and as much again for copied data
  Index max_elements = Index{1} << 29;    // of one launch, so that its counts fit in 32 bits

  std::string last_choice;  // the last kernel and its number of parts, as "128x64 / 4"
};

Tuning& tuning();

void report_choice(const std::string& kernel, Index parts);

}  // namespace convops::cuda
