// Float32 holds every whole number up to 2^24, so a short sum of eight-bit products is exact in it.
// The readers convert the data as they would float16, and the weights get a copy.
#include "conv/gemm/gemm.h"
#include "conv/int8/int8.h"
#include "conv/stencil/stencil.h"
#include "core/scratch.h"
#include "elementwise/affine.h"

namespace convops::cpu {
namespace {

Index longest_exact_sum(const Layer& layer) { return (1 << 24) / (255 * layer.filter.reach()); }

Index most_taps_in_float32(const Layer& layer) {
  return most_taps_within(layer, longest_exact_sum(layer));
}

Layer in_floats(Layer layer, float* weights = nullptr) {
  layer.arithmetic = DType::f32;
  return with_dense_filter(layer, weights, has_channels_last_filter(layer));
}

// Subtracts their zero points from the weights, which lie along `axis` of the filter.
void convert(const Layer& layer, const Layer& view, int axis) {
  float one = 1;
  std::int32_t center = flipped(0, DType::i8, layer.filter.dtype);
  Quantization quantization{.scale = {.data = &one}, .zero_point = {&center, DType::i32}};
  if (layer.filter.zero_points != nullptr) {
    quantization.zero_point = {.data = const_cast<std::int32_t*>(layer.filter.zero_points),
                               .dtype = DType::i32,
                               .rank = 1,
                               .shape = {layer.groups * layer.target_channels},
                               .strides = {1}};
  }
  dequantize(DType::f32, filter_array(layer), quantization, axis, filter_array(view));
}

class InFloats final : public Schedule {
 public:
  InFloats(const Algorithm& algorithm, const Layer& layer, double cycles)
      : inner_(algorithm.schedule(in_floats(layer), cycles)) {}

  void run(const Layer& layer) const override {
    const Scratch<float> weights(layer.weights());
    const Layer view = in_floats(layer, weights.data());
    if (!layer.transposed() || layer.filter.zero_points == nullptr) {
      convert(layer, view, 0);
    } else {
      // Axis 1 of a transposed filter has the target channels of just one group.
      for (Index group = 0; group < layer.groups; ++group) {
        const Index count = layer.target_channels;
        convert(layer.slice_channels(group, 0, count), view.slice_channels(group, 0, count), 1);
      }
    }
    inner_->run(view);
  }

 private:
  const SchedulePtr inner_;
};

double estimate_in_floats(const Algorithm& algorithm, const CostModel& m) {
  const Layer view = in_floats(m.layer);
  const CostModel model(view, m.costs);
  const double parts = std::ceil(m.taps / most_taps_in_float32(m.layer));
  // Each part reads the source, and adds to the totals one by one.
  const double staging = m.costs.slice + m.read_source(CostModel::planes) +
                         m.costs.element * m.steps * m.phases * m.groups * m.targets;
  return algorithm.estimate(model) + m.rescale() + (parts > 1 ? parts * staging : 0) +
         m.vectors(m.weights) * m.costs.copy + m.costs.packer +
         tuning::int8::kConvertVector * m.vectors(m.window * m.groups * m.sources);
}

template <const Algorithm& Inner>
constexpr Algorithm with_floats(const char* name) {
  return {.name = name,
          .applies =
              [](const Layer& layer) {
                return layer.source_channels <= longest_exact_sum(layer) &&
                       Inner.applies(in_floats(layer));
              },
          .estimate = [](const CostModel& model) { return estimate_in_floats(Inner, model); },
          .schedule = [](const Layer& layer, double cycles) -> SchedulePtr {
            return std::make_unique<InFloats>(Inner, layer, cycles);
          },
          .most_taps = most_taps_in_float32,
          .converts_weights = true};
}

}  // namespace

constexpr Algorithm kInt8AsGemmChannels = with_floats<kGemmChannels>("int8_as_gemm_channels");
constexpr Algorithm kInt8AsGemmPixels = with_floats<kGemmPixels>("int8_as_gemm_pixels");
constexpr Algorithm kInt8AsStencilPixels = with_floats<kStencilPixels>("int8_as_stencil_pixels");
constexpr Algorithm kInt8AsStencilChannels =
    with_floats<kStencilChannels>("int8_as_stencil_channels");

}  // namespace convops::cpu
