#include "filters/tiling.h"

#include <algorithm>
#include <cstdlib>

#include "core/integers.h"
#include "core/scratch.h"
#include "core/threads.h"
#include "filters/tuning.h"

namespace convops::cpu::filters {
namespace {

using namespace tuning;

// Whether `inner` goes on where `outer` steps, in both arrays.
bool continues(const TileAxis& outer, const TileAxis& inner) {
  return outer.source_stride == inner.source_stride * inner.source &&
         outer.target_stride == inner.target_stride * inner.target;
}

double cycles_per_element(std::span<const Pass> passes, const Numerics& numerics) {
  double taps = 0;
  for (std::size_t p = 0; p < passes.size(); ++p) {
    taps +=
        lesser(numerics.passes[p].taps, is_mean(passes[p]) ? kLongestPlainMean : kMostFloatTaps);
  }
  return (kElementCycles + kTapCycles * taps) * item_size(numerics.arithmetic) / sizeof(float);
}

}  // namespace

Tiling::Tiling(std::span<const Pass> passes, const Numerics& numerics, const Samples& x,
               const Samples& y, bool in_place)
    : cycles(cycles_per_element(passes, numerics)), item_(item_size(numerics.arithmetic)) {
  for (const Index length : y.shape) cycles *= length;
  list_axes(passes, x, y);
  choose_line();
  cut_tiles(numerics, in_place);
  if (window_bytes() < 0x1p48) set_pitches();
}

// In the order of y's memory. Neighbours that no pass filters become one.
void Tiling::list_axes(std::span<const Pass> passes, const Samples& x, const Samples& y) {
  axes.reserve(y.shape.size() + 2);
  for (std::size_t a = 0; a < y.shape.size(); ++a) {
    axes.push_back({x.shape[a], y.shape[a], x.strides[a], y.strides[a]});
  }
  for (const Pass& pass : passes) {
    for (const Span& span : pass.spans) axes[span.axis].span = &span;
  }
  std::erase_if(axes,
                [](const TileAxis& axis) { return axis.target == 1 && axis.span == nullptr; });
  std::ranges::sort(axes, std::greater{},
                    [](const TileAxis& axis) { return std::abs(axis.target_stride); });
  for (int a = line(); a > 0; --a) {
    TileAxis &outer = axes[a - 1], &inner = axes[a];
    if (outer.span != nullptr || inner.span != nullptr || !continues(outer, inner)) continue;
    inner.source = inner.target *= outer.target;
    axes.erase(axes.begin() + a - 1);
  }
  if (axes.empty()) axes.emplace_back();
}

void Tiling::choose_line() {
  if (const TileAxis last = axes.back(); line() > 0 && last.span == nullptr &&
                                         last.target <= kMostChannels &&
                                         continues(axes[line() - 1], last)) {
    channels = last.target;
    axes.pop_back();
  } else {
    // Of the axes that are long enough, or else of the longest, the innermost.
    const auto best = std::ranges::max_element(
        axes.rbegin(), axes.rend(), {},
        [](const TileAxis& axis) { return lesser(axis.target, kShortestLine); });
    std::rotate(best.base() - 1, best.base(), axes.end());
  }
  if (axes.size() == 1) axes.emplace(axes.begin());

  Index least_stride = std::abs(axes.back().source_stride);
  for (int a = 0; a < line() && channels == 1 && item_ >= Index{sizeof(float)}; ++a) {
    const Index stride = std::abs(axes[a].source_stride);
    if (axes[a].source >= kShortestTransposed && stride > 0 && stride < least_stride) {
      transposed = a, least_stride = stride;
    }
  }
}

double Tiling::margin(int a) const {
  const double start = a == line()       ? kLineMargin / channels
                       : a == transposed ? kTransposedMargin
                       : a == line() - 1 ? kRowMargin
                                         : kOuterMargin;
  return axes[a].reach() + start;
}

void Tiling::cut_tiles(const Numerics& numerics, bool in_place) {
  for (TileAxis& axis : axes) axis.tile = axis.target;
  // Halves the side that stays the most times its margin, if that is at least so many.
  const auto halve = [&](double margins) {
    int best = -1;
    for (int a = 0; a <= line(); ++a) {
      if (axes[a].tile == 1 || (in_place && axes[a].reach() > 0)) continue;
      if (const double ratio = ceil_div(axes[a].tile, 2) / margin(a); ratio >= margins) {
        best = a, margins = ratio;
      }
    }
    if (best < 0) return false;
    Index& side = axes[best].tile;
    const Index unit = best == line() && side > 2 * kLineMargin ? kLineMargin : 1;
    side = round_up(ceil_div(side, 2), unit);
    return true;
  };
  const auto fit = [&](CacheLevel level) {
    while (window_bytes() > level.window_bytes && halve(level.margins)) continue;
  };

  double most_bytes = kMostWindowBytes;
  for (const PassNumerics& pass : numerics.passes) {
    const double times = pass.is_long ? kWindowPerWeights : kWindowPerMean;
    most_bytes = std::max(most_bytes, times * pass.taps * item_);
  }
  fit({.window_bytes = most_bytes, .margins = 0});
  // A transform's last bits depend on its tile, which therefore may not depend on the threads.
  if (numerics.has_long_pass()) return fit(kForTransforms);
  fit(kLargeWindow);
  fit(kSmallWindow);
  const int threads = threads_for(cycles);
  while (threads > 1 && tile_count() < kTilesPerThread * threads && halve(1)) continue;
}

// Each pitch is an odd number of cache lines, which spreads a column of taps over the cache's sets.
void Tiling::set_pitches() {
  const Index cache_line = kCacheLine / item_;
  Index pitch = channels;
  for (int a = line(); a >= 0; --a) {
    axes[a].pitch = pitch;
    pitch *= axes[a].window();
    if (pitch >= cache_line) pitch = (ceil_div(pitch, cache_line) | 1) * cache_line;
  }
  window_size = round_up(pitch, cache_line) + cache_line;
}

double Tiling::window_bytes() const {
  double bytes = channels * item_;
  for (const TileAxis& axis : axes) bytes *= axis.window();
  return bytes;
}

bool Tiling::fits_memory() const { return window_bytes() <= kMostWindowBytes; }

int Tiling::axis_of(const Span& span) const {
  return static_cast<int>(std::ranges::find(axes, &span, &TileAxis::span) - axes.begin());
}

Index Tiling::tile_count() const {
  Index count = 1;
  for (const TileAxis& axis : axes) count *= ceil_div(axis.target, axis.tile);
  return count;
}

double Tiling::rereads() const {
  double ratio = 1;
  for (const TileAxis& axis : axes) ratio *= 1.0 * axis.window() / axis.tile;
  return window_bytes() <= kTinyWindowBytes ? 1 : ratio;
}

}  // namespace convops::cpu::filters
