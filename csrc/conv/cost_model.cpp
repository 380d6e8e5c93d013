#include "conv/cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "conv/algorithms.h"
#include "conv/direct/columns.h"
#include "conv/fft/fft.h"
#include "conv/staging.h"
#include "conv/tiles/borders.h"
#include "conv/tiles/planar.h"
#include "conv/winograd/plan.h"
#include "conv/winograd/transform.h"
#include "kernels/stencil.h"

namespace convops::cpu {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

// Costs are counted in slots: the time of one vector multiply-add at peak. The constants are a fit
// to the times of every algorithm on a few hundred random layers, with AVX2 and AVX-512 on two
// threads, so they include the usual share of cache misses.

// For each vector:
constexpr double kMultiply = 1.15, kUnalignedLoad = 2, kStore = 4.4;
constexpr double kCopy = 10, kTranspose = 4;
constexpr double kReadWeights = 9, kPackWeights = 8.5, kWriteWeights = 20;
constexpr double kReduce = 22;  // to a number
// For each of what they name:
constexpr double kElement = 1.9, kLine = 1.5, kTile = 20, kSegment = 5.5, kColumn = 5;
constexpr double kGroup = 480, kLayer = 2000, kPacker = 4000, kPiece = 12e3;

// The sizes that the estimates share, and the costs of the steps that algorithms are made of.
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
  double panel_for(double channels) const { return registers.panel_for(channels) / lanes; }
  // Two narrower vectors take the time of one of 64 bytes.
  double cycles(double slots) const {
    return slots * (lanes * item_size(layer.arithmetic) == 64 ? 1 : 0.5);
  }

  // Moving an operand to or from a tile that is in planes, or in pixels.
  double source_tiles(bool planes, bool broadcasts = false) const {
    const Axis& axis = layer.axes[layer.inner()];
    const bool is_whole =
        (broadcasts || (!planes && groups * sources >= lanes)) && axis.stride <= axis.taps;
    const Index stride = layer.transposed() || is_whole ? 1 : axis.stride;
    if (broadcasts && is_whole && planes && layer.source.channel_stride == 1)
      return window * groups * sources / lanes * kCopy;
    return move(layer.source, planes, window, groups * sources, stride, 4);
  }
  double target_tiles(bool planes) const {
    const Index stride = phase_count(layer, layer.inner());
    return move(layer.target, planes, steps * phases, groups * targets, planes ? stride : 1, 2);
  }
  double move(const Tensor& tensor, bool planes, double pixels, double channels, Index stride,
              double longest_shuffle) const {
    const double transposing =
        planes == tensor.interleaved ? pixels * vectors(channels) * kTranspose : 0;
    if (tensor.interleaved) return pixels * vectors(channels) * kCopy + transposing;
    const double row = size[layer.inner()];
    const double step = std::max(std::abs(1.0 * tensor.strides[layer.inner()] * stride), 1.0);
    const double vector = step > longest_shuffle ? kElement * lanes : kCopy * (1 + step) / 2;
    return pixels / row * channels * (vectors(row) * vector + kLine) + transposing;
  }

  // An outer product of `rows` by `width` vectors, in panels of `panel`, whose sums are stored
  // after every `run` of its `depth` steps. A vector of B costs `load`.
  double outer(double rows, double width, double panel, double depth, double run,
               double load = 1) const {
    const double height = rows / std::ceil(rows / registers.tile_rows[static_cast<int>(panel)]);
    const double latency = 4 / cycles(1);
    const double step = std::max({height * panel, height + panel * load, latency});
    const double tile = depth * step + depth / run * (kStore * height * panel + kTile / cycles(1));
    return kMultiply * rows / height * width / panel * tile;
  }

  // Dot products of `rows` by `columns`, reduced after every `run` of their `depth` vectors.
  double inner(double rows, double columns, double depth, double run, double load) const {
    const double height = rows / std::ceil(rows / (registers.panel / lanes + 1));
    const double step = std::max(4 * 1.09 * height, height + 4 * load);
    return rows / height * std::ceil(columns / 4) * depth *
           (step + (kReduce * height + kTile) / run);
  }

  // A column of taps sliding along `axis`, for one vector of outputs and one tap.
  double sliding(int axis, double load) const {
    const TapSpacing spacing = tap_spacing(layer, axis);
    const double run = ceil_div(layer.axes[axis].taps, std::abs(spacing.index));
    const bool slides = size[axis] >= shortest_slide(layer, axis);
    const double height = slides ? run / std::ceil(run / kMaxColumnHeight) : 1;
    const double outputs = lesser(8, ceil_div(size[axis], slides ? spacing.offset : 1));
    const double loads = (outputs + height - 1) * load + height * (gradient ? 4 : 1);
    return (kMultiply * std::max({outputs * height, loads, 4 * height}) + kColumn) /
           (outputs * height);
  }

  const Layer& layer;
  const Registers registers;
  const double lanes;
  const Point size;
  const double groups, sources, targets, taps, phases, steps, window, weights;
  const bool gradient;
};

constexpr bool kPlanes = true, kPixels = false;

double gemm_channels_estimate(const Work& w) {
  const Layer& layer = w.layer;
  const double width = w.vectors(w.targets), panel = w.panel_for(w.targets);
  const double depth = w.sources * w.taps, packed = w.groups * depth * width;
  const double groups = w.groups * share_after_skipping(layer);
  const double common =
      w.source_tiles(!layer.source.interleaved, true) + kGroup * w.groups + kLayer + kPacker;
  if (w.gradient) {
    const double run = std::min(w.steps, 200.0);
    const double plain =
        groups * w.outer(depth, width, panel, w.steps, run) + packed * kWriteWeights;
    const double exchanged = w.taps > 1 ? kNever
                                        : groups * w.outer(w.targets, w.vectors(w.sources),
                                                           w.panel_for(w.sources), w.steps, run);
    return std::min(plain, exchanged) + w.target_tiles(kPixels) + common;
  }
  const double segments = kSegment * w.steps * w.taps * width / 24;
  const bool packs = layer.prepared == nullptr && !reads_weights_in_place(layer);
  return groups * (w.outer(w.steps, width, panel, depth, depth / w.phases) + segments) +
         packed * (kReadWeights + (packs ? kPackWeights : 0)) +
         (layer.target.interleaved ? 0 : w.target_tiles(kPixels)) + common;
}

double gemm_pixels_estimate(const Work& w) {
  const Layer& layer = w.layer;
  if (w.gradient || layer.log_quantize) return kNever;
  Point extent = {};
  for (int a = 0; a < layer.rank; ++a) extent[a] = window_extent(layer, a, w.size[a]);
  const Flattening lines = flatten(layer, w.size, extent, w.registers.lanes);
  const double panel = w.registers.panel_for(lines.span, layer.target_channels) / w.lanes;
  const double depth = w.sources * w.taps, load = w.taps > 1 ? kUnalignedLoad : 1;
  const double segments = kSegment * w.taps * std::ceil(w.targets / 6) * lines.vectors / panel;
  // The sums of many phases leave room for boxes too small to fill a register tile.
  const double box = w.registers.block / (w.phases * std::min(w.targets, 48.0));
  const double crowding = std::max(1.0, std::min<double>(w.steps, 2 * w.registers.panel) / box);
  const bool stores = lines.gapless && !layer.target.interleaved && w.phases == 1;
  return crowding * w.groups *
             (1.04 * w.outer(w.targets, lines.vectors, panel, depth, depth / w.phases, load) +
              segments) +
         w.source_tiles(kPlanes) + (stores ? 0 : w.target_tiles(kPlanes)) +
         w.weights / w.lanes * kReadWeights + kLayer;
}

double dot_products_estimate(const Work& w) {
  const Layer& layer = w.layer;
  if (!w.gradient) {
    if (w.taps > 1 || layer.transposed()) return kNever;
    const double depth = w.vectors(w.sources), reads = std::ceil(w.steps / 80);
    return w.groups * w.inner(w.steps, w.targets, depth, depth, 1.5) + w.source_tiles(kPixels) +
           w.target_tiles(kPixels) + w.weights / w.lanes * reads * kReadWeights + kLayer;
  }
  if (layer.log_quantize) return kNever;
  const double row = w.taps == 1 ? w.steps : w.size[layer.inner()];
  const double depth = w.steps / row * (w.vectors(row) + 0.4),
               load = w.taps > 1 ? kUnalignedLoad : 1;
  return w.groups * w.inner(w.targets, w.sources * w.taps, depth, std::min(depth, 50.0), load) +
         w.source_tiles(kPlanes) * std::ceil(w.targets / 80) + w.target_tiles(kPlanes) + kLayer;
}

// Two of the widest vectors, so that the ragged end of a row adds at most half to its steps.
constexpr Index kShortestRowOfTaps = 32;

double dot_windows_estimate(const Work& w) {
  const Layer& layer = w.layer;
  const Axis& row = layer.axes[layer.inner()];
  const bool has_long_rows =
      row.taps >= kShortestRowOfTaps && row.dilation == 1 && row.stride <= row.taps;
  const bool groups_share_lines =
      layer.groups > 1 && (layer.source.interleaved || layer.target.interleaved);
  if (layer.pass != Pass::forward || !layer.is_plain_filter() || layer.log_quantize ||
      !has_long_rows || groups_share_lines) {
    return kNever;
  }
  const double depth = w.sources * w.taps / row.taps * w.vectors(row.taps);
  const double outputs = w.steps * w.targets;
  return w.groups *
             (w.inner(w.targets, w.steps, depth, depth, kUnalignedLoad) + kReduce * outputs) +
         w.source_tiles(kPlanes, true) + w.target_tiles(kPlanes) + kElement * w.weights + kLayer;
}

double stencil_pixels_estimate(const Work& w) {
  const Layer& layer = w.layer;
  if (layer.rank < 2 || layer.axes[layer.inner() - 1].taps == 1 || layer.log_quantize ||
      w.sources > 64 || w.targets > 64 || w.sources * w.taps > kMostTaps) {
    return kNever;
  }
  const double row = w.size[layer.inner()], vectors = w.steps / row * w.vectors(row);
  const double products = w.weights * w.sliding(layer.inner() - 1, kUnalignedLoad);
  const double reductions = w.gradient ? w.weights * std::max(1.0, w.steps / 3000) : 0;
  const bool in_place = !layer.target.interleaved && w.phases == 1;
  return vectors * (products + w.groups * w.targets * kStore) + 0.7 * kReduce * reductions +
         w.source_tiles(kPlanes) + (in_place ? 0 : w.target_tiles(kPlanes)) + kLayer;
}

double stencil_channels_estimate(const Work& w) {
  const Layer& layer = w.layer;
  if (w.sources > 1 || w.targets > 1 || w.groups < 2 || layer.log_quantize) return kNever;
  const double step = w.taps * w.sliding(layer.inner(), 1.3) + kStore * w.phases;
  return w.steps * w.vectors(w.groups) * step +
         (layer.source.interleaved ? 3 * w.window : w.source_tiles(kPixels)) +
         (layer.target.interleaved ? 0 : w.target_tiles(kPixels)) + kLayer + kGroup;
}

template <int Points>
double winograd_estimate(const Work& w) {
  const Layer& layer = w.layer;
  if (layer.direct || layer.log_quantize || layer.is_plain_filter() || !can_be_tiled(layer))
    return kNever;
  const WinogradShape shape(layer, Points);
  if (shape.widest != Points || shape.transformed_axes > kMaxTransformedAxes ||
      shape.pieces > 256) {
    return kNever;
  }
  // The usual error, after the longest chain of additions. The worst is up to 1.4 times as large,
  // and float32 is allowed 5e-5.
  const double chain = w.gradient
                           ? 64
                           : std::min(w.sources * shape.sharers(),
                                      std::max<double>(shape.longest_sum(), 32 * shape.sharers()));
  if (layer.arithmetic == DType::f32 &&
      shape.error_gain * 2.2e-8 * std::sqrt(chain + 20) > 2.8e-5) {
    return kNever;
  }

  // For a vector at each point: transforming data or weights, and coming back to what has left L2.
  constexpr double kPerAxis = 0.7 + 0.83 * Points, kWeightPoint = 5, kRevisit = 2.7;
  const double transform = 0.5 + shape.transformed_axes * kPerAxis;
  const double width = w.vectors(w.targets), panel = w.panel_for(w.targets);
  const double packed = w.groups * w.sources * width, points = packed * shape.points;
  const double weights =
      points * kWeightPoint +
      packed * w.taps * (w.gradient ? kWriteWeights : kReadWeights + kPackWeights);
  const double source =
      w.source_tiles(kPixels) + w.vectors(w.groups * w.sources) * shape.source_points * transform;
  const double target =
      w.target_tiles(kPixels) + w.vectors(w.groups * w.targets) * shape.target_points * transform;
  const double fixed = kPiece + (kPiece + kGroup * w.groups) * shape.pieces + kTile * shape.tiles;
  const double products = 1.13 * w.groups * shape.products;
  const double room = (9 << 20) / item_size(layer.arithmetic);

  if (w.gradient) {
    const WinogradGradientPlan plan(layer, shape, w.registers);
    if (plan.scratch > room) return kNever;
    return products * w.outer(w.sources, width, panel, 1, shape.main_tiles / plan.boxes) +
           points * (plan.boxes - 1) * kRevisit +
           source * std::ceil(w.targets / plan.blocking.targets) +
           target * std::ceil(w.sources / plan.blocking.sources) + weights + fixed;
  }
  const WinogradPlan plan(layer, shape, w.registers);
  if (plan.scratch > room) return kNever;
  const double rows = shape.main_tiles / plan.boxes, blocks = points * w.lanes / w.registers.block;
  // Threads repeat the transform of weights that they cannot divide, and boxes of those not kept.
  const bool kept = plan.packed.panel_size(layer) <= room_for_weights(layer, plan.scratch, 4);
  const double repeats = kept ? 1 + 1.3 * panel / width / w.groups : plan.boxes;
  const bool prepared = plan.packed.is_prepared(layer),
             streams = blocks > 3 && (prepared || plan.boxes > 1);
  const double revisits = streams ? plan.boxes * std::clamp(blocks / 32, 1.0, 3.0) : 0;
  return products / rows *
             w.outer(rows, width, panel, w.sources, plan.packed.depth * shape.sharers()) +
         (prepared ? points * kReadWeights / 2 : weights * repeats) + points * revisits * kRevisit +
         source + target + fixed;
}

// The plan's own estimate, on the scale of the others.
double fft_estimate(const Work& w) { return 1.2 * fft_slots(w.layer) + 3 * w.weights; }

template <int Points>
void run_winograd(const Layer& layer, double cycles) {
  (layer.pass == Pass::backward_weight ? winograd_gradient : winograd)(layer, Points, cycles);
}

template <auto data_pass, auto weight_pass>
void run_pass(const Layer& layer, double cycles) {
  (layer.pass == Pass::backward_weight ? weight_pass : data_pass)(layer, cycles);
}

Index most_taps_in_a_sum(const Layer& layer) {
  if (!layer.is_plain_filter() || layer.arithmetic != DType::f32 ||
      layer.pass == Pass::backward_weight) {
    return kMostTaps;
  }
  Index phases = 1;  // among which the taps are shared
  for (int a = 0; layer.transposed() && a < layer.rank; ++a) {
    phases *= lesser(layer.axes[a].taps, std::abs(tap_spacing(layer, a).index));
  }
  return lesser(kMostTaps, kLongestPlainSum * phases / layer.source_channels);
}

// Each lane has a chain of its own, which the ragged ends of the rows make up to half as long
// again.
Index most_taps_in_lanes(const Layer& layer) {
  return lesser(kMostTaps, most_taps_in_a_sum(layer) * Registers(layer.arithmetic).lanes * 2 / 3);
}

Index most_taps_in_a_tile(const Layer& /*layer*/) { return kMostFftTaps; }

struct Algorithm {
  const char* name;
  double (*slots)(const Work&);
  void (*run)(const Layer&, double cycles);
  double floor = 0;  // a layer that takes fewer slots than this is not worth estimating
  bool converts_weights = false;
  Index (*most_taps)(const Layer&) = most_taps_in_a_sum;
};

constexpr double kWinogradFloor = 40e3;

constexpr Algorithm kAlgorithms[] = {
    {"gemm_channels", gemm_channels_estimate, run_pass<gemm_channels, gemm_channels_gradient>},
    {"gemm_pixels", gemm_pixels_estimate, gemm_pixels},
    {"dot_products", dot_products_estimate, run_pass<dot_products, dot_products_gradient>, 0, true},
    {"dot_windows", dot_windows_estimate, dot_windows, 0, false, most_taps_in_lanes},
    {"stencil_pixels", stencil_pixels_estimate, stencil_pixels},
    {"stencil_channels", stencil_channels_estimate, stencil_channels},
    {"winograd_4", winograd_estimate<4>, run_winograd<4>, kWinogradFloor},
    {"winograd_5", winograd_estimate<5>, run_winograd<5>, kWinogradFloor},
    {"winograd_6", winograd_estimate<6>, run_winograd<6>, kWinogradFloor},
    {"winograd_7", winograd_estimate<7>, run_winograd<7>, kWinogradFloor},
    {"winograd_8", winograd_estimate<8>, run_winograd<8>, kWinogradFloor},
    {"winograd_9", winograd_estimate<9>, run_winograd<9>, kWinogradFloor},
    {"fft", fft_estimate, run_pass<fft, fft_gradient>, 50e3, false, most_taps_in_a_tile},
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
  return {best->run, work.cycles(least), best->converts_weights, best->most_taps(layer)};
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
