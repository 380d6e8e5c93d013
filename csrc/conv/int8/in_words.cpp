// A layer in words is a float layer with a half or a quarter of the source channels, as far as its
// blocking, its tasks and its costs go.
#include "conv/gemm/gemm.h"
#include "conv/int8/int8.h"
#include "conv/winograd/winograd.h"

namespace convops::cpu {
namespace {

class InWords final : public Schedule {
 public:
  InWords(const Algorithm& algorithm, const Layer& view, double cycles)
      : channels_per_word_(view.channels_per_word), inner_(algorithm.schedule(view, cycles)) {}

  void run(const Layer& layer) const override { inner_->run(in_words(layer, channels_per_word_)); }

 private:
  const Index channels_per_word_;
  const SchedulePtr inner_;
};

Layer in_pairs(const Layer& layer) { return in_words(layer, kChannelsIn<Pair>); }

Layer in_widest_words(const Layer& layer) {
  return takes_quads(layer) ? in_words(layer, kChannelsIn<Quad>) : in_pairs(layer);
}

double estimate_in_words(const Algorithm& algorithm, const Layer& view, tuning::Costs costs) {
  if (view.channels_per_word == kChannelsIn<Pair>) {
    costs.multiply *= dot_kernels<WordProductKernels>().slots_per_pair;
  }
  costs.winograd_products *= tuning::int8::kWinogradFactor;
  const CostModel model(view, costs);
  return algorithm.estimate(model) + model.rescale();
}

template <const Algorithm& Inner, Layer (*view)(const Layer&)>
constexpr Algorithm with_words(const char* name, double floor = 0) {
  return {.name = name,
          .applies = [](const Layer& layer) { return Inner.applies(view(layer)); },
          .estimate =
              [](const CostModel& m) { return estimate_in_words(Inner, view(m.layer), m.costs); },
          .schedule = [](const Layer& layer, double cycles) -> SchedulePtr {
            return std::make_unique<InWords>(Inner, view(layer), cycles);
          },
          .most_taps = most_taps_in_int32,
          .floor = floor,
          .converts_weights = true};
}

using tuning::winograd::kFloor;

}  // namespace

constexpr Algorithm kInt8Gemm = with_words<kGemmChannels, in_widest_words>("int8_gemm");
constexpr Algorithm kInt8Winograd4 = with_words<kWinograd4, in_pairs>("int8_winograd_4", kFloor);
constexpr Algorithm kInt8Winograd5 = with_words<kWinograd5, in_pairs>("int8_winograd_5", kFloor);
constexpr Algorithm kInt8Winograd6 = with_words<kWinograd6, in_pairs>("int8_winograd_6", kFloor);

}  // namespace convops::cpu
