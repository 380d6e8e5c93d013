#include "conv/cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "conv/algorithms.h"
#include "conv/fft.h"
#include "conv/planar.h"
#include "conv/staging.h"
#include "conv/winograd.h"
#include "conv/winograd_transform.h"
#include "kernels/product.h"
#include "kernels/stencil.h"

namespace convops::cpu {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

// Costs are counted in slots: the time of one vector multiply-add. These are for one vector.
constexpr double kCopy = 3, kTranspose = 7, kStore = 2.5;
constexpr double kFromL3 = 4, kFromMemory = 12;
constexpr double kTransformPass = 3.2;

// The sizes that the estimates share.
struct Work {
  explicit Work(const Layer& layer)
      : layer(layer),
        registers(layer.arithmetic),
        lanes(registers.lanes),
        size(step_counts(layer)),
        groups(layer.groups),
        sources(layer.source_channels),
        targets(layer.target_channels),
        taps(layer.taps()),
        phases(phase_count(layer)),
        steps(volume(size, layer.rank)),
        window(window_volume(layer, size)),
        weights(groups * sources * targets * taps),
        gradient(layer.pass == Pass::backward_weight) {}

  double vectors(double count) const { return std::ceil(count / lanes); }
  // Two narrower vectors take the time of one of 64 bytes.
  double cycles(double slots) const {
    return slots * (lanes * item_size(layer.arithmetic) == 64 ? 1 : 0.5);
  }

  // Moving an operand to or from a tile in planes, or in pixels.
  double as_planes(const Tensor& tensor, double pixels, double channels) const {
    if (tensor.interleaved) return pixels * vectors(channels) * (kCopy + kTranspose);
    const double row = size[layer.inner()], step = std::abs(tensor.strides[layer.inner()]);
    const bool gathers = step > 1 || layer.axes[layer.inner()].stride > 2;
    return pixels / row * channels * (vectors(row) * (gathers ? lanes : kCopy) + 4);
  }
  double as_pixels(const Tensor& tensor, double pixels, double channels) const {
    if (tensor.interleaved) return pixels * vectors(channels) * kCopy;
    return as_planes(tensor, pixels, channels) + pixels * vectors(channels) * kTranspose;
  }
  double source_planes() const { return as_planes(layer.source, window, groups * sources); }
  double source_pixels() const { return as_pixels(layer.source, window, groups * sources); }
  double target_planes() const { return as_planes(layer.target, steps * phases, groups * targets); }
  double target_pixels() const { return as_pixels(layer.target, steps * phases, groups * targets); }

  // An outer product of `rows` by `width` vectors, in panels of `panel`, whose sums are stored
  // after every `run` of its `depth` steps. A vector of B costs `load` slots.
  double outer(double rows, double width, double panel, double depth, double run,
               double load) const {
    const double height = rows / std::ceil(rows / registers.tile_rows[static_cast<int>(panel)]);
    const double latency = 4 / cycles(1);
    const double step = std::max({height * panel, 1.1 * (height + panel * load), latency});
    return rows / height * width / panel *
           (depth * step + depth / run * (kStore * height * panel + 20 * latency / 4));
  }
  double channel_panel(double channels) const { return registers.panel_for(channels) / lanes; }

  // Dot products of `rows` by `columns`, reduced after every `run` of their `depth` vectors.
  double inner(double rows, double columns, double depth, double run, double load) const {
    const double height = rows / std::ceil(rows / (registers.panel / lanes + 1));
    const double step = std::max(4.2 * height, 1.1 * (height + 4 * load));
    return rows / height * std::ceil(columns / 4) * depth * (step + (14 * height + 30) / run);
  }

  const Layer& layer;
  const Registers registers;
  const double lanes;
  const Point size;
  const double groups, sources, targets, taps, phases, steps, window, weights;
  const bool gradient;
};

double gemm_channels_slots(const Work& w) {
  const Layer& layer = w.layer;
  const double width = w.vectors(w.targets), packed = w.groups * w.sources * w.taps * width;
  const double source = layer.source.interleaved ? w.source_pixels() : w.source_planes();
  if (w.gradient) {
    const double run = std::min(w.steps, 200.0);
    const double plain =
        w.outer(w.sources * w.taps, width, w.channel_panel(w.targets), w.steps, run, 1);
    const double exchanged = w.taps > 1 ? kNever
                                        : w.outer(w.targets, w.vectors(w.sources),
                                                  w.channel_panel(w.sources), w.steps, run, 1);
    return w.groups * std::min(plain, exchanged) + source + w.target_pixels() +
           (w.taps > 1 ? packed * kTranspose : 0) + 3000;
  }
  const double depth = w.sources * w.taps, segments = w.steps * w.taps * width / 12;
  const bool in_place = layer.transposed() && w.taps == 1 && w.steps <= 8;
  const double packing = layer.prepared != nullptr || in_place ? kFromL3 : kFromL3 + kTranspose;
  return w.groups *
             (w.outer(w.steps, width, w.channel_panel(w.targets), depth, depth / w.phases, 1) +
              segments) +
         packed * packing + source + (layer.target.interleaved ? 0 : w.target_pixels()) + 3000;
}

double gemm_pixels_slots(const Work& w) {
  const Layer& layer = w.layer;
  if (w.gradient || layer.log_quantize) return kNever;
  Point extent = {};
  for (int a = 0; a < layer.rank; ++a) extent[a] = window_extent(layer, a, w.size[a]);
  const Flattening lines = flatten(layer, w.size, extent, w.registers.lanes);
  Index widest = kMaxPanelVectors;
  while (widest * w.lanes > w.registers.panel && w.registers.tile_rows[widest] < w.targets)
    --widest;
  const double panel = even_part(ceil_div(lines.span, w.registers.lanes), widest);
  const double depth = w.sources * w.taps, load = w.taps > 1 ? 2 : 1;
  const double segments = lines.vectors * w.taps * std::ceil(w.targets / 6) / panel * 3;
  const bool stores = lines.gapless && !layer.target.interleaved && w.phases == 1;
  return w.groups *
             (1.03 * w.outer(w.targets, lines.vectors, panel, depth, depth / w.phases, load) +
              segments) +
         w.source_planes() + (stores ? 0 : w.target_planes()) + w.weights / w.lanes * kFromL3 +
         2000;
}

double dot_products_slots(const Work& w) {
  const Layer& layer = w.layer;
  if (!w.gradient) {
    if (w.taps > 1 || w.phases > 1 || layer.transposed()) return kNever;
    const double depth = w.vectors(w.sources),
                 reads = w.weights / w.lanes * std::ceil(w.steps / 80);
    return w.groups * w.inner(w.steps, w.targets, depth, depth, 1.5) + w.source_pixels() +
           w.target_pixels() + reads * kFromL3 + 2000;
  }
  if (layer.log_quantize) return kNever;
  const Axis& axis = layer.axes[layer.inner()];
  const double row = axis.taps == 1 && w.taps == 1 ? w.steps : axis.target;
  const double depth = w.steps / row * (w.vectors(row) + 0.15);
  return w.groups * w.inner(w.targets, w.sources * w.taps, depth, std::min(depth, 50.0),
                            w.taps > 1 ? 2 : 1) +
         w.source_planes() * std::ceil(w.targets / 80) + w.target_planes() + 2000;
}

// A column of taps sliding along `axis`, for one vector of outputs and one tap.
double sliding(const Work& w, int axis, double load) {
  const TapSpacing spacing = tap_spacing(w.layer, axis);
  const double run = ceil_div(w.layer.axes[axis].taps, std::abs(spacing.index));
  const bool slides = spacing.offset == 1 || w.size[axis] >= 4 * spacing.offset;
  const double height = slides ? run / std::ceil(run / kMaxColumnHeight) : 1;
  const double outputs = std::min<double>(8, ceil_div(w.size[axis], slides ? spacing.offset : 1));
  const double loads = (outputs + height - 1) * load + height * (w.gradient ? 4 : 1);
  return (std::max({outputs * height, loads, 4 * height}) + 4) / (outputs * height);
}

double stencil_pixels_slots(const Work& w) {
  const Layer& layer = w.layer;
  if (layer.rank < 2 || layer.axes[layer.inner() - 1].taps == 1 || layer.log_quantize ||
      w.sources > 64 || w.targets > 64 || w.sources * w.taps > kMostTaps) {
    return kNever;
  }
  const double row = w.size[layer.inner()], vectors = w.steps / row * w.vectors(row);
  const bool in_place = !layer.target.interleaved && w.phases == 1;
  const double reduction = w.gradient ? w.weights * 20 * std::max(1.0, w.steps / 3000) : 0;
  return vectors * (w.weights * sliding(w, layer.inner() - 1, 2) + w.groups * w.targets * kStore) +
         w.source_planes() + (in_place ? 0 : w.target_planes()) + reduction + 2000;
}

double stencil_channels_slots(const Work& w) {
  const Layer& layer = w.layer;
  if (w.sources > 1 || w.targets > 1 || w.groups < 2 || layer.log_quantize) return kNever;
  return w.steps * w.vectors(w.groups) *
             (w.taps * sliding(w, layer.inner(), 1.3) + kStore * w.phases) +
         (layer.source.interleaved ? 3 * w.window : w.source_pixels()) +
         (layer.target.interleaved ? 0 : w.target_pixels()) + 2500;
}

template <int Points>
double winograd_slots(const Work& w) {
  const Layer& layer = w.layer;

  if (layer.direct || layer.log_quantize || w.taps == 1 || w.sources * w.targets < 16) {
    return kNever;
  }
  for (int a = 0; layer.transposed() && a < layer.rank; ++a) {
    // Every phase must have taps, and every tap a phase.
    const Axis& axis = layer.axes[a];
    if (axis.stride > lesser(axis.taps, axis.target) ||
        (axis.stride > 1 && -tap_spacing(layer, a).index != axis.stride)) {
      return kNever;
    }
  }
  const WinogradShape shape(layer, Points);
  const double tiles = shape.tiles / shape.pieces;
  if (shape.widest != Points || shape.transformed_axes > kMaxTransformedAxes ||
      shape.pieces > 256) {
    return kNever;
  }
  // Half of what float32 is allowed, for the longest chain of additions that the sums have.
  const double chain = w.gradient ? 128 : std::min(w.sources, 256.0);
  if (layer.arithmetic == DType::f32 &&
      shape.error_gain * 1.5e-8 * std::sqrt(chain + 20) > 2.5e-5) {
    return kNever;
  }

  const double width = w.vectors(w.targets), panel = w.channel_panel(w.targets);
  const double source_width = w.vectors(w.groups * w.sources),
               target_width = w.vectors(w.groups * w.targets);
  const double transform = shape.products * kTransformPass * shape.transformed_axes;
  const double packed = w.groups * w.sources * width, points = packed * shape.points;
  const double weight_transform =
      packed * w.taps * kTranspose + points * (kFromL3 + 1.2 * kTransformPass);
  const double source = w.source_pixels() + source_width * transform;
  const double target = w.target_pixels() + target_width * (0.8 * transform + shape.outputs);
  const double room = (10 << 20) / item_size(layer.arithmetic), fixed = 10e3 + 4e3 * shape.pieces;
  const double per_point = shape.products / shape.points;

  if (w.gradient) {
    const WinogradGradientPlan plan(layer, shape, w.registers);
    if (plan.scratch > room) return kNever;
    const double run = tiles / plan.boxes;
    return w.groups * shape.points * w.outer(w.sources, width, panel, per_point, run, 1) +
           points * (plan.boxes - 1) * 2 + source * std::ceil(w.targets / plan.blocking.targets) +
           target * std::ceil(w.sources / plan.blocking.sources) + weight_transform + fixed;
  }
  const WinogradPlan plan(layer, shape, w.registers);
  if (plan.scratch > room) return kNever;
  const double products =
      w.groups * shape.points * plan.boxes *
      w.outer(per_point / plan.boxes, width, panel, w.sources, plan.packed.depth, 1);
  const bool spills = points * w.lanes > 3 * w.registers.block;
  double weights = weight_transform * plan.boxes;
  if (plan.shares_weights) {
    weights = (layer.prepared != nullptr ? points * kFromMemory / 2 : weight_transform) +
              (spills ? points * plan.boxes * kFromL3 / 2 : 0);
  }
  return products + source + target + weights + fixed;
}

template <int Points>
void run_winograd(const Layer& layer, double cycles) {
  (layer.pass == Pass::backward_weight ? winograd_gradient : winograd)(layer, Points, cycles);
}

template <auto data_pass, auto weight_pass>
void run_pass(const Layer& layer, double cycles) {
  (layer.pass == Pass::backward_weight ? weight_pass : data_pass)(layer, cycles);
}

struct Algorithm {
  const char* name;
  double (*slots)(const Work&);
  void (*run)(const Layer&, double cycles);
  double floor = 0;  // a layer that takes fewer slots than this is not worth estimating
  bool converts_weights = false;
  Index most_taps = kMostTaps;
};

constexpr double kWinogradFloor = 40e3;

constexpr Algorithm kAlgorithms[] = {
    {"gemm_channels", gemm_channels_slots, run_pass<gemm_channels, gemm_channels_gradient>},
    {"gemm_pixels", gemm_pixels_slots, gemm_pixels},
    {"dot_products", dot_products_slots, run_pass<dot_products, dot_products_gradient>, 0, true},
    {"stencil_pixels", stencil_pixels_slots, stencil_pixels},
    {"stencil_channels", stencil_channels_slots, stencil_channels},
    {"winograd_4", winograd_slots<4>, run_winograd<4>, kWinogradFloor},
    {"winograd_5", winograd_slots<5>, run_winograd<5>, kWinogradFloor},
    {"winograd_6", winograd_slots<6>, run_winograd<6>, kWinogradFloor},
    {"winograd_7", winograd_slots<7>, run_winograd<7>, kWinogradFloor},
    {"winograd_8", winograd_slots<8>, run_winograd<8>, kWinogradFloor},
    {"winograd_9", winograd_slots<9>, run_winograd<9>, kWinogradFloor},
    {"fft", [](const Work& w) { return fft_slots(w.layer); }, fft, 50e3, false, kMostFftTaps},
};

thread_local const Algorithm* forced = nullptr;

}  // namespace

Choice choose_algorithm(const Layer& layer) {
  const Work work(layer);
  const Algorithm* best = forced;
  double least = forced != nullptr ? forced->slots(work) : kNever;
  if (least == kNever) {
    for (const Algorithm& algorithm : kAlgorithms) {
      if (least < algorithm.floor) continue;
      const double slots = std::max(algorithm.slots(work), algorithm.floor);
      if (slots < least) least = slots, best = &algorithm;
    }
  }
  return {best->run, work.cycles(least), best->converts_weights, best->most_taps};
}

std::vector<Candidate> list_algorithms(const Layer& layer) {
  const Work work(layer);
  std::vector<Candidate> candidates;
  for (const Algorithm& algorithm : kAlgorithms) {
    const double slots = algorithm.slots(work);
    if (slots == kNever) continue;
    candidates.push_back({algorithm.name, work.cycles(std::max(slots, algorithm.floor))});
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::cycles);
  return candidates;
}

void force_conv_algorithm(const std::string& name) {
  const Algorithm* found = std::ranges::find(kAlgorithms, name, &Algorithm::name);
  if (found == std::end(kAlgorithms) && !name.empty()) {
    throw std::invalid_argument("there is no algorithm named '" + name + "'");
  }
  forced = name.empty() ? nullptr : found;
}

}  // namespace convops::cpu
