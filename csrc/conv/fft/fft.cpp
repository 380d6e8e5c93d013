// Where the FFT applies, and what it costs.
#include "conv/fft/fft.h"

#include <algorithm>

namespace convops::cpu {
namespace {

using namespace tuning::fft;

constexpr int kMostAxes = 3;  // that the filter may span
// A tile for more would not fit the bound on memory.
constexpr Index kMostFftTaps = 1 << 16;

bool applies(const Layer& layer) {
  const Point taps = layer.lengths(&Axis::taps);
  const bool shares = lesser(layer.source_channels, layer.target_channels) >= kFewestSharing;
  return !layer.direct && !layer.log_quantize && *std::ranges::max_element(taps) >= kShortestSide &&
         (shares || layer.taps() >= kFewestTaps) &&
         std::ranges::count_if(taps, [](Index n) { return n > 1; }) <= kMostAxes;
}

// Of the best tile. A filter that runs in parts counts as its halves.
double tile_slots(const Layer& layer) {
  if (layer.taps() > kMostFftTaps) {
    const Point taps = layer.lengths(&Axis::taps);
    const int a = static_cast<int>(std::ranges::max_element(taps) - taps.begin());
    return 2 * tile_slots(layer.slice_taps(a, 0, ceil_div(taps[a], 2)));
  }
  const FftBlocking blocking = choose_fft_blocking(layer);
  return blocking.exists() ? blocking.slots : kNever;
}

double estimate(const CostModel& m) {
  return m.costs.fft * tile_slots(m.layer) + m.costs.fft_weight * m.weights;
}

SchedulePtr schedule(const Layer& layer, double cycles) {
  return layer.is_weight_gradient() ? schedule_fft_gradient(layer, cycles)
                                    : schedule_fft(layer, cycles);
}

}  // namespace

constexpr Algorithm kFft{.name = "fft",
                         .applies = applies,
                         .estimate = estimate,
                         .schedule = schedule,
                         .most_taps = [](const Layer&) { return kMostFftTaps; },
                         .floor = kFloor};

}  // namespace convops::cpu
