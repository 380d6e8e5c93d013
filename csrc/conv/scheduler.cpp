#include "conv/scheduler.h"

#include "conv/algorithms.h"
#include "core/scratch.h"
#include "elementwise/elementwise.h"

namespace convops::cpu {
namespace {

class Folded final : public Schedule {
 public:
  void run(const Layer& layer) const override { run_folded(layer); }
};

class InParts final : public Schedule {
 public:
  explicit InParts(Index most_taps) : most_taps_(most_taps) {}
  void run(const Layer& layer) const override { run_in_parts(layer, most_taps_); }

 private:
  const Index most_taps_;
};

// Gives an algorithm a copy of the weights in the arithmetic type.
class WithConvertedWeights final : public Schedule {
 public:
  WithConvertedWeights(const Layer& layer, const Choice& choice)
      : inner_(choice.algorithm->schedule(converted(layer, nullptr), choice.cycles)) {}

  void run(const Layer& layer) const override {
    const Scratch<char> room(layer.weights() * item_size(layer.arithmetic));
    const Layer copy = converted(layer, room.data());
    apply_epilogue(layer.arithmetic, filter_array(layer), filter_array(copy), {});
    inner_->run(copy);
  }

 private:
  // It keeps the order, since only adjacent elements are converted with vectors.
  static Layer converted(const Layer& layer, void* data) {
    return with_dense_filter(layer, data, has_channels_last_filter(layer));
  }

  const SchedulePtr inner_;
};

}  // namespace

SchedulePtr schedule_layer(const Layer& layer) {
  if (layer.transposed() && layer.padding_mode != PaddingMode::zeros) {
    return std::make_unique<Folded>();
  }
  const Choice choice = choose_algorithm(layer);
  const Algorithm& algorithm = *choice.algorithm;
  const Index most_taps = algorithm.most_taps(layer);
  if (layer.taps() > most_taps || has_too_many_channels(layer) ||
      phase_count(layer) > algorithm.most_phases) {
    return std::make_unique<InParts>(most_taps);
  }
  if (layer.filter.dtype != layer.arithmetic && !algorithm.converts_weights &&
      !layer.is_weight_gradient()) {
    return std::make_unique<WithConvertedWeights>(layer, choice);
  }
  return algorithm.schedule(layer, choice.cycles);
}

void run_layer(const Layer& layer) { schedule_layer(layer)->run(layer); }

void run_directly(Layer layer) {
  layer.direct = true;
  run_layer(layer);
}

}  // namespace convops::cpu
