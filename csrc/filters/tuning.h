// The numbers in csrc/filters that were chosen for speed, on two cores of an AMD Zen 5.
#pragma once

#include "core/array.h"

namespace convops::cpu::filters::tuning {

// With more taps a pass goes to conv, whose FFT in double is then faster than their sum.
constexpr Index kMostShortTaps = 512, kMostFloatTaps = 256, kMostDoubleTaps = 128;
// A mean of more values takes running sums, or along the line joins shorter ones, so many at a
// time.
constexpr Index kLongestPlainMean = 7, kMeanRadix = 4;

// A shorter axis leaves too many lanes idle to run along, and a longer one is no set of channels.
constexpr Index kShortestLine = 16, kMostChannels = 64;
constexpr Index kShortestTransposed = 8;

// A tile is halved to make its window fit a cache, as long as the half is so many times its margin:
// the positions that it reads or spends beyond its own.
struct CacheLevel {
  double window_bytes, margins;
};
// All of a thread's windows fit any L2 at the first size. At the second, those of a long filter fit
// a large one. Tiles that fit L1 lose more to their edges than they gain.
constexpr CacheLevel kSmallWindow{.window_bytes = 96 << 10, .margins = 4};
constexpr CacheLevel kLargeWindow{.window_bytes = 256 << 10, .margins = 2};
// Transforms want large tiles, and cut them again themselves.
constexpr CacheLevel kForTransforms{.window_bytes = 1 << 20, .margins = 3};
// What the start of a line, of a transposed line and of a plane cost, in elements, elements and
// rows.
constexpr double kLineMargin = 128, kTransposedMargin = 16, kRowMargin = 1, kOuterMargin = 0.25;
// A thread holds up to three windows. Under a long filter one may take so many times the taps.
constexpr double kMostWindowBytes = 3 << 20, kWindowPerWeights = 16, kWindowPerMean = 1.5;
constexpr Index kTilesPerThread = 3;
// Passes run one by one if together they would read each value more often than this.
constexpr double kMostRereads = 2.3;
// Where that would take a second array, they bear more. A tiny window's overlap costs nothing.
constexpr double kMostRereadsToSaveMemory = 30, kTinyWindowBytes = 16 << 10;
constexpr Index kSlabBytes = 6 << 20;

constexpr Index kStripBytes = 24 << 10;  // of the rows under a filter, which stay in L1

// For counting the threads that a call deserves: cycles for each element, and for each of its taps.
constexpr double kElementCycles = 0.4, kTapCycles = 0.07;

// Resampling holds so many bytes of samples at a time, for at least so many outputs of each phase.
constexpr Index kResampledBytes = 32 << 10, kFewestResampled = 128;
constexpr Index kMostResampledBytes = 2 << 20;
constexpr Index kProductsPerPoll = 1 << 26;  // between two looks for Ctrl-C

}  // namespace convops::cpu::filters::tuning
