// Every number in csrc/conv that was chosen for speed. They were tuned on two threads, with AVX2
// and with AVX-512: the costs, the pipelines and the streaming of weights on AMD Zen 5, and the
// rest on Zen 4. Numbers that bound an error stand beside the code they guard.
//
// A "block" is kBlockBytes of elements. A constant that sets the depth of a sum, the parts of a
// weight gradient or the choice of an algorithm also sets the last bits of the results.
#pragma once

#include "core/array.h"

namespace convops::cpu::tuning {

// What the steps of an algorithm cost, in slots: the time of one vector multiply-add at peak. These
// are a fit to the times of every algorithm on a few hundred random layers and inside networks, so
// they include the usual share of cache misses. `python -m benchmarks.fit_cost_model` fits them
// again.
struct Costs {
  // For each vector:
  double multiply = 1.03;        // a multiply-add of an outer product or a stencil
  double inner_multiply = 1.09;  // a multiply-add of a dot product
  double unaligned_load = 2.2;   // a load that a tap has shifted across cache lines
  double dot_load = 1.35;        // a load of weights that a dot product streams
  double dot_row_load = 2.6;     // a load of its source, once that has left L1
  double stencil_load = 1.41;    // a load through a table of pixel pointers
  double store = 4.7;
  double copy = 8.8;  // between an operand and a tile
  double transpose = 4;
  double read_weights = 8.3;
  double pack_weights = 8.7;
  double border_weights = 6.1;  // reading them again for each region of a border
  double write_weights = 20;    // of a weight gradient
  double spread_vector = 5;     // adding products to the sums around their pixel
  double reduce = 22;           // adding up its lanes
  double revisit = 2.8;         // reading it again after it has left L2

  // For each of what they name:
  double element = 2;          // that is moved alone
  double line = 1.5;           // a row of a plane that is moved
  double stream_weights = 20;  // a cache line of constant ones, from memory
  double pixel_pointer = 3;
  double tile = 18;       // a register tile, or a Winograd tile
  double segment = 4.5;   // of a register tile's sum
  double column = 6.5;    // of a stencil's taps, for a block of outputs
  double spread_run = 6;  // of a pixel's taps
  double group = 480;
  double layer = 2000;
  double packer = 4000;   // setting up to pack weights
  double slice = 100000;  // of a layer with too many phases

  // Factors on the costs above:
  double gemm_pixels_products = 1.07;
  double stencil_reduce = 0.68;
  double winograd_products = 1.09;
  double fft = 1.33;  // on the estimate by which the FFT chooses its tile

  double ragged_row = 0.42;  // the vectors that the masked end of a dot product's row is worth

  // Winograd's transforms, for a vector at one point of a tile:
  double winograd_point = 2.1;        // for each cache line that it moves
  double winograd_axis = 0.71;        // more for each transformed axis,
  double winograd_axis_point = 0.87;  // and more again for each point along it
  double winograd_weight_point = 5.2;
  double winograd_repeat = 1.42;  // how often threads repeat the transform of one panel
  double winograd_piece = 13000;  // setting up the transforms of a piece

  double fft_weight = 3.1;  // measuring one weight
};

// ---- The core

// What one operand of a task may take. Two or three of these fit the L2 of any recent core.
constexpr Index kBlockBytes = 256 << 10;
constexpr double kBlocksPerL1 = 12;     // so the data that is to stay in L1 takes 21 KiB
constexpr double kMultiplyLatency = 4;  // cycles; a register tile needs enough sums to hide it
constexpr Index kAliasingBytes = 1024;  // rows a multiple of this apart share a few sets of L1
// The longest stride that shuffles can gather or scatter. Beyond it, elements move one by one.
constexpr double kLongestGatherShuffle = 4, kLongestScatterShuffle = 2;
// Blocks of channels are multiples of this, which is whole vectors on every path.
constexpr Index kChannelUnit = 16;
// With fewer adjacent channels than this, a channels-last array is best treated as strided planes.
constexpr Index kFewestInterleaved = 4;
// An operand whose axes are permuted is copied, unless a layer reads less than this share of it.
constexpr double kLeastShareToReorder = 0.125;
// Nor is it if its rows only step over a few interleaved signals, as in stereo or RGB.
constexpr Index kShortestStrideToReorder = 8;

// ---- Boxes and threads

namespace boxes {
// A task of a matrix product has about this many products, which makes its set-up negligible,
constexpr double kProductsPerTask = 2e6;
// with enough steps to reuse its weights, and few enough to keep its sums in L2.
constexpr double kFewestTaskSteps = 256, kMostTaskSteps = 1024;
// One side shrinks by at most this factor at a time, so that the sides shrink together.
constexpr double kLargestCut = 1.5;
}  // namespace boxes

namespace threads {
constexpr double kBalanced = 1.04;    // cutting ends when the last thread is late by no more
constexpr double kCutPenalty = 1.02;  // each cut repeats a little work, and must gain more
constexpr Index kManyTasks = 6;       // for each thread: with so many, stealing evens them out
// A cut leaves at most 4/5 of a block of channels, or 0.9 of a box, so few shares are passed over.
constexpr Index kChannelCutNumerator = 4, kChannelCutDenominator = 5;
constexpr double kBoxCut = 0.9;
// A box of Granularity::steps loses this share of its time to set-up. It is cut no further once it
// has this fraction of them.
constexpr double kBoxOverhead = 0.15, kSmallestBox = 0.25;
}  // namespace threads

// The parts into which a weight gradient's sum is cut, whatever the number of threads.
namespace parts {
constexpr double kMostParts = 256;
// Each has a filter of its own. This many are always allowed, and more as fit these bytes.
constexpr double kFreeParts = 4, kSpareBytes = 4 << 20;
// All the parts may cost this share of the work. A second part lets a second thread in, so it is
// worth more than any later one.
constexpr double kBudget = 0.015, kSecondPartBudget = 0.06;
constexpr Index kWeightsPerTask = 2048;   // in adding the parts up: they stay in L1
constexpr double kCyclesPerWeight = 0.5;  // likewise, for each part
}  // namespace parts

// What one more part costs, in cycles.
struct PartCost {
  double per_weight, fixed;
};

// ---- Tiles

// For vectors that run along the pixels of planes.
namespace planes {
constexpr Index kAspect = 16;         // rows are long, since each ends in a ragged vector
constexpr Index kLongRow = 4;         // panels: a longer row is cut between panels, not vectors
constexpr Index kGroupChannels = 64;  // narrow interleaved groups are read so many at a time
// A line of up to two vectors makes narrow register tiles, and one with gaps needs another copy.
constexpr Index kShortLine = 2;
constexpr double kShortLinePenalty = 1.2, kGapPenalty = 1.06;
}  // namespace planes

// For skipping the taps that meet only padding.
namespace borders {
constexpr double kOverhead = 1.15;      // regions end in register tiles that are not full
constexpr double kLargestShare = 0.95;  // of the work that is left: a smaller gain is noise
constexpr Index kFewestPairs = 1024;    // of channels, to repay a call for each region
constexpr Index kMostTaps = 128;        // since the regions multiply with them
}  // namespace borders

namespace prefetch {
// Smaller operands are probably in a cache, and listing their lines would cost more than it saves.
constexpr double kFewestBytes = 8 << 20;
// Transforms do so little work for each value that they wait for the last cache too.
constexpr double kFewestFftBytes = 2 << 20;
constexpr Index kMostBytes = 2 << 20;  // of one box: more would leave L2 before it was used
constexpr Index kShortestSpan = 32;    // bytes: with less, most of each line would be wasted
constexpr double kMostGaps = 1.5;      // a window that is spread wider is left to the hardware
}  // namespace prefetch

namespace moves {
constexpr Index kPanelRows = 8;  // gathered at a time, so each is read to its end while in L1
constexpr Index kFewestTransposed = 4;  // pixels in a line that repay a transposition
constexpr Index kLongestPlainRow = 4;   // cache lines: longer rows are spread over the cache sets
// The sums of a layer that runs in parts are held this many bytes at a time.
constexpr Index kStagingBytes = 2 << 20;
constexpr Index kSparePerStaged = 6;  // or, if that is more, this part of a layer's spare memory
// Boxes of the target leave room in those bytes for padding that is this many times shorter.
constexpr Index kThinPadding = 4;
constexpr Index kFoldedChannels = 64;  // of a task that folds interleaved padding
constexpr double kFoldCycles = 2;      // for each value
}  // namespace moves

// ---- Packed weights

namespace packing {
// A thread may hold these bytes of scratch and packed weights, and its share of this many copies of
// the filter besides.
constexpr double kThreadBytes = 11 << 20, kThreadCopies = 6;
// A shared form may take this many copies of the filter, and these bytes besides.
constexpr double kSharedCopies = 6.5;
constexpr Index kSharedSpareBytes = 4 << 20;
constexpr double kReadsPerPacking = 3;  // packing takes as long as reading a shared form so often
// Cycles for each pixel, when threads write different channels of one cache line.
constexpr double kFalseSharing = 200;
// A thread keeps the weights of all the channels if they take at most so many blocks. Each group is
// needed for only a short while, so with groups they need not fit L2.
constexpr Index kLightBlocks = 2, kLightBlocksWithGroups = 16;
}  // namespace packing

// For fetching shared weights from memory, ahead of the products that use them.
namespace streaming {
// With more steps the wait for memory is negligible, and with fewer there is nothing to overlap it.
constexpr Index kFewestSteps = 4, kMostSteps = 200;
// The bytes that are fetched ahead at a time. Lighter weights are left to the hardware.
constexpr Index kBytes = 64 << 10;
}  // namespace streaming

// ---- The algorithms

namespace gemm_channels {
constexpr Index kDeepest = 512;        // source channels in a block of weights
constexpr Index kPhasesPerBlock = 2;   // one phase is read at a time, so a block may hold more
constexpr Index kGroupChannels = 128;  // narrow groups are taken together, up to this many
constexpr Index kAspect = 4;
constexpr double kWindowBlocks = 1.5, kSumBlocks = 4;  // the most that a task holds of each
constexpr double kScratchBlocks = 8;                   // all that a thread holds, but for weights
// With so few steps a layer is one box, with a larger window, so heavy weights are packed just once
// and go straight to the kernel.
constexpr Index kSingleBoxSteps = 400, kSingleBoxWindowBlocks = 4;
// In multiply-adds: packing a weight, and reading a value of the source in either memory order.
constexpr double kPackWeight = 12, kReadPixels = 4, kReadPlanes = 10;
// The steps of the smallest efficient box, and of one that must also repay packing its weights.
constexpr double kFewestSteps = 12, kFewestStepsToRepack = 96;
constexpr Index kFewBoxes = 2;  // with so few, tasks that follow each other share their weights
// So few rows cannot repay packing. Wide panels bear being read with a stride for longer.
constexpr Index kUnpackedRows = 8, kUnpackedRowsIfWide = 64, kWidePanelBytes = 256;
constexpr double kTileVectors = 24;  // the sums of a typical register tile
}  // namespace gemm_channels

namespace gemm_gradient {
// Exchanging the operands saves a transposition, which is worth a tenth of the lanes.
constexpr double kLanesForExchange = 0.9;
constexpr Index kWidestRankOne = 4096;   // columns, which stay in L1
constexpr Index kTypicalSteps = 256;     // of a box, in sizing the columns that stay in L2
constexpr double kEstimatedSteps = 200;  // likewise, in the estimate
constexpr Index kSumBlocks = 2, kTallest = 256;
constexpr Index kGroupChannels = 128;
// A box has this many times fewer products than a forward one, since it holds both operands.
constexpr Index kProductsFactor = 4;
constexpr double kWindowBlocks = 1.5;
constexpr Index kAspect = 8;
// The source channels of the smallest task: enough rows for register tiles under few taps, and half
// a cache line of an interleaved source.
constexpr Index kFewTaps = 4, kFewestInterleavedSources = 8;
constexpr PartCost kPart = {.per_weight = 0.6, .fixed = 2000};
}  // namespace gemm_gradient

namespace gemm_pixels {
constexpr Index kTileRows = 6;  // of a typical register tile
constexpr Index kRowUnit = 48;  // target channels that fill whole tiles and vectors on every path
// The weights of a register tile's row stay in L1, or nearly: 256 channels of 3x3 taps. One phase
// is read at a time, so a few phases allow more.
constexpr Index kDeepest = 256, kRowWeights = 2304, kPhasesPerBlock = 4;
constexpr Index kWidestGroup = 64;  // target channels of groups that are taken together
constexpr double kMostSteps = 4096, kFewestSteps = 16;
constexpr Index kPanelsPerBox = 2;  // a smaller box does not fill its register tiles
}  // namespace gemm_pixels

namespace gemm_taps {
// Of one product. Its two operands and its result stay in L2. In float64 it has half the columns.
constexpr Index kPixels = 192, kColumns = 256, kDeepest = 192;
constexpr double kTileBlocks = 1, kMostTileBlocks = 16;  // what sums should take, and may take
// A side is halved only if it is this many times the filter's: neighbours repeat some products.
constexpr double kShortestSide = 1.9;
constexpr double kBalanced = 1.2;  // cutting ends when the last thread is late by no more
// Threads share products that take no more than these bytes, if their sums are at least so deep.
constexpr Index kSharedBytes = 2 << 20, kShallowestShared = 128;
}  // namespace gemm_taps

namespace dot_products {
constexpr Index kDeepest = 512;                     // channel units in one sum
constexpr Index kFewestRows = 10, kMostRows = 256;  // of the source, which stay in L2
constexpr double kEstimatedRows = 80;               // the rows of a typical task, in the estimate
constexpr Index kMostTargets = 128;                 // so that the sums stay in L2
constexpr double kFewestSteps = 32;
constexpr Index kConvertedRows = 8;       // of the filter at a time, which then stay in L1
constexpr double kColdBytesPerCycle = 6;  // that one core of a Zen 3 reads from beyond its L2
}  // namespace dot_products

namespace dot_gradient {
constexpr Index kMostColumns = 2048, kDeepest = 256;  // taps of source channels, and the channels
// The planes of so many target channels stay in L2, while those of the source stream past them.
constexpr Index kMostTargets = 80;
constexpr double kMostSteps = 4096;
constexpr Index kWindowBlocks = 3;
constexpr double kEstimatedDepth = 50;  // the vectors of a typical sum, in the estimate
constexpr Index kTileRows = 5;          // of the tallest register tile
constexpr PartCost kPart = {.per_weight = 0.3, .fixed = 500};
}  // namespace dot_gradient

namespace dot_windows {
// Two of the widest vectors, so that the ragged end of a row adds at most half to its steps.
constexpr Index kShortestRow = 32;
constexpr double kMostSteps = 1024, kFewestSteps = 16;
// Neighbouring boxes read their borders twice, so a window holds at least so many filters' worth.
constexpr double kFiltersPerWindow = 4;
}  // namespace dot_windows

namespace stencil {
// A kernel slides only where taps that are far apart still leave strips of so many outputs.
constexpr Index kShortestStrip = 4;
constexpr double kGradientWeightLoads = 4;  // a gradient's sums are loaded, added to and stored
}  // namespace stencil

namespace stencil_pixels {
constexpr Index kMostChannels = 64;   // of a group, beyond which a matrix product always wins
constexpr Index kPlanesPerBlock = 4;  // a lone plane takes a quarter, to stay near L1
constexpr double kFewestSteps = 1024;
constexpr double kHeldPerWindow = 1.7;    // with its sums, a window takes so many times its size
constexpr double kEstimatedSteps = 3000;  // of a box, after which a gradient reduces its sums
constexpr PartCost kPart = {.per_weight = 0.3, .fixed = 200};
}  // namespace stencil_pixels

namespace stencil_channels {
// The channels of a task. Planes must be transposed, which is best done a few at a time.
constexpr Index kMostInterleaved = 512, kMostPlanes = 32;
// Threads that shared fewer of a pixel's channels would each read scattered pieces.
constexpr Index kFewestShared = 256;
constexpr Index kMostTurns = 8;  // wider groups are faster as matrix products
// So many turns over a window repay a copy, if its pixels share a few cache sets.
constexpr Index kFewestTurnsToCopy = 4;
constexpr double kSumBlocks = 0.5, kWindowPerSums = 3;
constexpr Index kAspect = 16;
constexpr double kFewestSteps = 16;
constexpr PartCost kPart = {.per_weight = 1.5, .fixed = 200};
}  // namespace stencil_channels

namespace pipeline {
// The buffers of a band stay in L2 beside the weights. Every core with AVX-512 has 1 MiB or more.
constexpr Index kBufferBytes = 300 << 10, kWideBufferBytes = 512 << 10;
constexpr double kProductsPerCycle = 12;  // on the slowest paths; it only counts the threads
// A pipeline pays once the results between its layers would leave L2. Each thread reads all the
// weights for each band, so those must be light, and the threads need rows to share.
constexpr Index kFewestBytes = 512 << 10, kBytesPerWeightByte = 2, kFewestRows = 8;
}  // namespace pipeline

namespace winograd {
constexpr double kFloor = 40e3;           // slots: no smaller layer repays the set-up
constexpr Index kMostPieces = 256;        // each has tables and transforms of its own
constexpr Index kScratchBytes = 9 << 20;  // that a thread may take
constexpr double kOutputsPerProduct = 4;  // transforming so many back costs about one product
constexpr Index kGroupChannels = 64;      // narrow groups are taken together, up to this many
constexpr Index kAspect = 2;
// A box's points should take kPointBlocks, and never take more than kMostPointBlocks. Its window
// is read a strip of channels at a time, and may take kWindowBlocks for each channel.
constexpr Index kPointBlocks = 2;
constexpr double kMostPointBlocks = 16, kWindowBlocks = 0.25;
constexpr Index kStripChannels = 32;
constexpr Index kTransformBytes = 22 << 10;  // between the axes of a transform: it stays in L1

// The forward pass and the input gradient:
constexpr Index kWeightBlocks = 10;    // in one block of transformed weights
constexpr Index kShallowest = 8;       // source channels in it
constexpr Index kPackedChannels = 64;  // source channels that are transformed together
// Each box reads all the weights, so weights of more than kHeavyBlocks want larger boxes. With few
// tiles they want just one.
constexpr Index kHeavyBlocks = 2;
constexpr double kFewestTiles = 12, kFewestTilesIfHeavy = 30, kMostTiles = 96, kSingleBoxTiles = 40;
// In multiply-adds: transforming a weight for one point, and the source for one product.
constexpr Index kPackPoint = 8;
constexpr double kReadSource = 20;
// The tiles of the smallest efficient box: if its weights stay in L2, if a panel of more than
// kStreamedBlocks streams from memory, and if it must also repay transforming them.
constexpr Index kStreamedBlocks = 8;
constexpr double kTaskTiles = 6, kTaskTilesToStream = 24, kTaskTilesToRepack = 40;
// In the estimate. Weights of more than kL2Blocks leave L2, and reading them again takes up to
// kSlowestRevisit times as long once they exceed kL3Blocks.
constexpr double kL2Blocks = 3, kL3Blocks = 32, kSlowestRevisit = 3;
// Constant weights in several pieces have a form for nearly each size of image, so they must gain
// more.
constexpr double kPiecesPenalty = 1.12;
// Where a large stride makes many pieces add to one sum, each costs as much as one more channel.
constexpr double kManyPieces = 32, kChannelsPerSwitch = 1;
constexpr Index kTypicalThreads = 4;  // since the choice may not depend on the real number

// The weight gradient. Each block of channels transforms both operands again, so the blocks are
// large and nearly square.
constexpr Index kSumBlocks = 8, kSquareSide = 128, kLongestSide = 256;
constexpr double kFewestGradientTiles = 48, kMostGradientTiles = 128;  // the depth of a product
constexpr Index kCollectedChannels = 16;  // source channels that are transformed back together
constexpr double kPartPerWeight = 0.5, kPartPerPoint = 0.25;  // cycles that one more part costs
constexpr double kFallbackFactor = 3;  // how much longer the direct gradient takes
}  // namespace winograd

// Eight-bit layers. These were tuned on Zen 3, which has no dot products.
namespace int8 {
// Slots, for a vector: of sums that is rescaled, of bytes that becomes floats, and of words that a
// depthwise kernel interleaves.
constexpr double kRescaleVector = 5, kConvertVector = 2, kInterleavePair = 1, kInterleaveQuad = 1.5;
constexpr double kWinogradFactor = 1.12;  // on the products, whose sums are short in words
// Dot products take so many times their multiply-adds, and so many slots for a vector of weights.
constexpr double kDotFactor = 1.5, kDotWeights = 1;

// A depthwise task has so many blocks of sums, or of values if it writes the bytes itself.
constexpr double kSumBlocks = 0.5, kByteBlocks = 2, kWindowPerSums = 5;
constexpr Index kAspect = 16, kFewestShared = 256;
constexpr double kFewestSteps = 32;
}  // namespace int8

namespace fft {
constexpr double kFloor = 50e3;  // slots: no smaller layer repays the set-up
// A shorter filter leaves too little to save, unless enough channels share each transform.
constexpr Index kShortestSide = 5, kFewestTaps = 28, kFewestSharing = 4;
// A filter of more taps repays a wider search: for tiles with a factor of 3 or 5 along its longer
// sides, and for running in halves, if those gain more than the penalty.
constexpr Index kHugeFilterTaps = 16384, kShortestOddSide = 16;
constexpr double kSplitPenalty = 1.25;
// Over more axes the search for a tile is long, and only many taps repay it.
constexpr Index kMostUsualAxes = 3, kFewestTapsOverManyAxes = 1024;
constexpr int kSizesPerAxis = 6;  // powers of two that are tried
// Bytes of spectra: of the filters in a round, which stay in L3, and of a bundle of windows and a
// chunk of results, which stay in L2.
constexpr double kFilterBytes = 4 << 20, kBundleBytes = 512 << 10, kChunkBytes = 256 << 10;
constexpr Index kLargestBundle = 4, kLargestChunk = 16;
constexpr double kL2Bytes = 512 << 10;
constexpr double kSpectraInUse = 3;  // a window, a filter and a result
// Each part of a weight gradient ends in transforms of its own. Threads are worth so many times the
// usual overhead.
constexpr double kPartTolerance = 4;

// The slots by which tiles are compared. For a vector of a spectrum:
constexpr double kButterfly = 3.1;  // in each radix-2 stage
constexpr double kTwist = 3;
constexpr double kSpill = 5;  // for each doubling beyond L2
constexpr double kMovePlanes = 7, kMovePixels = 10;
constexpr double kMultiply = 4.5, kLoadFilter = 8;  // a filter is loaded once for each bundle
constexpr double kPlaceFilter = 14;
// For each of what they name. A volume's rows lie on many more pages than an image's.
constexpr double kTransformCall = 60, kRow = 12, kVolumeRow = 24, kMoveCall = 250;
constexpr double kTwiddle = 2, kTap = 20, kLayer = 10000;

// Cycles in an uneven box: for a vector of a tile to be transformed and masked, for a strip to be
// spread or summed, and for a call of either kernel.
constexpr double kMaskedVector = 30, kSpreadStrip = 4, kSumStrip = 2.5, kStripCall = 20;
}  // namespace fft

}  // namespace convops::cpu::tuning
