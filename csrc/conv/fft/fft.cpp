// Where the FFT applies, and what it costs.
#include "conv/fft/fft.h"

#include <algorithm>

namespace convops::cpu {
namespace {

using namespace tuning::fft;

bool applies(const Layer& layer) {
  const Point taps = layer.lengths(&Axis::taps);
  const bool shares = lesser(layer.source_channels, layer.target_channels) >= kFewestSharing;
  const auto axes = std::ranges::count_if(taps, [](Index n) { return n > 1; });
  return !layer.direct && !layer.log_quantize && *std::ranges::max_element(taps) >= kShortestSide &&
         (shares || layer.taps() >= kFewestTaps) &&
         (axes <= kMostUsualAxes || layer.taps() >= kFewestTapsOverManyAxes);
}

struct Split {
  Index most_taps;
  double slots;
};

// Under the bound on memory, the halves of a huge filter may fill their tiles much better than the
// whole does.
Split best_split(const Layer& layer) {
  const FftBlocking blocking = choose_fft_blocking(layer);
  const Split whole{layer.taps(), blocking.exists() ? blocking.slots : kNever};
  if (layer.taps() <= kHugeFilterTaps) return whole;
  const Point taps = layer.lengths(&Axis::taps);
  const int a = static_cast<int>(std::ranges::max_element(taps) - taps.begin());
  const Split parts = best_split(layer.slice_taps(a, 0, ceil_div(taps[a], 2)));
  const double slots = 2 * kSplitPenalty * parts.slots;
  return slots < whole.slots ? Split{parts.most_taps, slots} : whole;
}

double estimate(const CostModel& m) {
  return m.costs.fft * best_split(m.layer).slots + m.costs.fft_weight * m.weights;
}

SchedulePtr schedule(const Layer& layer, double cycles) {
  return layer.is_weight_gradient() ? schedule_fft_gradient(layer, cycles)
                                    : schedule_fft(layer, cycles);
}

}  // namespace

constexpr Algorithm kFft{
    .name = "fft",
    .applies = applies,
    .estimate = estimate,
    .schedule = schedule,
    .most_taps = [](const Layer& layer) { return best_split(layer).most_taps; },
    .floor = kFloor};

}  // namespace convops::cpu
