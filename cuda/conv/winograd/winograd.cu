// Writes a 3x3 correlation in float32 as a product of patches, and says when that pays.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "cuda/conv/algorithms.h"
#include "cuda/conv/regions.h"
#include "cuda/conv/split_k.h"
#include "cuda/conv/winograd/kernel.h"
#include "cuda/frame/launch.h"

namespace convops::cuda::winograd {
namespace {

constexpr int kTaps = 3;

// Rounding errors grow with the root of a sum's length. With this many terms they reach 2e-5 of the
// largest result, where docs/api.md allows 5e-5. A longer sum is split.
constexpr Index kLongestSum = 1024;

// With fewer inputs times outputs, docs/api.md keeps an output's error to its own window.
constexpr Index kLeastChannelPairs = 16;

Index count_tiles(const CorrelationAxis& axis) { return ceil_div(axis.places, kTileStep); }

Index count_tiles(const Correlation& c) {
  return c.x.shape[0] * count_tiles(c.axes[0]) * count_tiles(c.axes[1]);
}

// The patches of x, of y, or of scratch like y. The first starts at (top, left).
Patches image_patches(const Correlation& c, const Array& image, Index top, Index left) {
  const auto along = [&](int axis, Index origin) {
    return PatchAxis{.tiles = Divisor(count_tiles(c.axes[axis])),
                     .origin = to_int(origin),
                     .length = to_int(image.shape[2 + axis]),
                     .stride = to_int(image.strides[2 + axis])};
  };
  const Index channels = image.shape[1] / c.w.groups;
  return {.down = along(0, top),
          .across = along(1, left),
          .tiles = to_int(count_tiles(c)),
          .channels = to_int(channels),
          .origin = 0,
          .sample_stride = to_int(image.strides[0]),
          .channel_stride = to_int(image.strides[1]),
          .group_stride = to_int(channels * image.strides[1]),
          .channels_are_nearer = is_channels_last(image)};
}

// The filters of `w`, with a tile for each output and a channel for each input.
Patches filter_patches(const Correlation& c, const Weights& w) {
  const auto along = [&](int axis) {
    return PatchAxis{
        .origin = 0, .length = kTaps, .stride = to_int(c.axes[axis].w_step * w.strides[2 + axis])};
  };
  return {.down = along(0),
          .across = along(1),
          .tiles = to_int(w.outputs()),
          .channels = to_int(w.inputs()),
          .origin = to_int(c.axes[0].w_origin * w.strides[2] + c.axes[1].w_origin * w.strides[3]),
          .sample_stride = to_int(w.strides[0]),
          .channel_stride = to_int(w.strides[1]),
          .group_stride = to_int(w.group_stride),
          .channels_are_nearer = std::abs(w.strides[1]) < std::abs(w.strides[0])};
}

bool has_aligned_rows(const Array& y) {
  const auto is_aligned = [](Index count) { return count % kVectorLength == 0; };
  return y.strides[3] == 1 && is_aligned(y.shape[3]) &&
         std::all_of(y.strides, y.strides + 3, is_aligned);
}

// The one correlation of a pass with stride 1.
Correlation correlation_of(const Subproblem& sub) {
  std::optional<Correlation> only;
  for_each_correlation(sub, Phases::any, [&](const Correlation& c) { only = c; });
  return only.value();
}

// The sizes of a pass as a product (see kernel.h), and how its sum may be split.
class Sizes {
 public:
  explicit Sizes(const Subproblem& sub)
      : c(correlation_of(sub)),
        is_weight_gradient(sub.pass == Pass::backward_weight),
        result(is_weight_gradient ? sub.w : c.y),
        m_blocks(ceil_div(is_weight_gradient ? c.w.inputs() : count_tiles(c), kBlockSide)),
        n_blocks(ceil_div(c.w.outputs(), kBlockSide)),
        depth(is_weight_gradient ? count_tiles(c) : c.w.inputs()),
        least_parts(ceil_div(depth, kLongestSum)),
        most_parts(lesser(max_parts(c, result), ceil_div(depth, kStepDepth))) {}

  const Correlation c;
  const bool is_weight_gradient;
  const Array result;
  const Index m_blocks, n_blocks, depth, least_parts, most_parts;

  Index part_depth(Index parts) const { return round_up(ceil_div(depth, parts), kStepDepth); }

  // A multiprocessor has room for one block at a time.
  double cycles(const Device& device, Index parts) const {
    const Index waves = ceil_div(blocks() * parts, device.multiprocessors);
    const Index steps = part_depth(parts) / kStepDepth;
    const double first_kernel =
        waves * (steps * tuned::kWinogradStepCycles + tuned::kWinogradBlockCycles);
    if (parts == 1) return first_kernel;
    return first_kernel + tuned::kSplitKCycles +
           tuned::kPartialSumCycles * parts * count_elements(result) / device.multiprocessors;
  }

  // The fewest parts, or as many as fill one more wave or a few more, unless tuning() forces them.
  Index best_parts(const Device& device) const {
    if (tuning().parts > 0) return std::clamp(tuning().parts, least_parts, most_parts);
    Index best = least_parts;
    const Index least_waves = ceil_div(blocks() * least_parts, device.multiprocessors);
    for (Index waves = least_waves; waves < least_waves + tuned::kMaxSplitKWaves; ++waves) {
      const Index parts = lesser(waves * device.multiprocessors / blocks(), most_parts);
      if (cycles(device, parts) < cycles(device, best)) best = parts;
    }
    return best;
  }

 private:
  Index blocks() const { return m_blocks * n_blocks * c.w.groups; }
};

// Whether the offsets in an array fit in 32 bits, also `margin` positions beyond its edges.
bool has_short_offsets(const Array& array, double margin) {
  double span = 0;
  for (int axis = 0; axis < array.rank; ++axis) {
    const double length = static_cast<double>(array.shape[axis]) + (axis >= 2 ? margin : 0);
    span += length * static_cast<double>(greater(1, std::abs(array.strides[axis])));
  }
  return span <= INT32_MAX;
}

bool applies(const Device& device, const Subproblem& sub) {
  const ConvProblem& problem = sub.problem;
  if (problem.direct || problem.log_quantize || problem.arithmetic != DType::f32) return false;
  if (sub.w.rank != 4 || device.shared_bytes < block_shared_bytes()) return false;
  double margin = 0;
  for (const int axis : {0, 1}) {
    const bool is_dense = problem.stride[axis] == 1 && problem.dilation[axis] == 1;
    if (!is_dense || sub.w.shape[2 + axis] != kTaps) return false;
    const Index shift =
        std::abs(problem.before[axis]) + std::abs(sub.y.shape[2 + axis] - sub.x.shape[2 + axis]);
    margin = std::max(margin, static_cast<double>(shift + 2 * kPoints));
  }
  for (const Array& array : {sub.x, sub.y, sub.w}) {
    if (!has_short_offsets(array, margin)) return false;
  }
  const Sizes sizes(sub);
  const Correlation& c = sizes.c;
  const Array& b = sizes.is_weight_gradient ? c.y : c.w;
  return c.x.dtype == DType::f32 && b.dtype == DType::f32 &&
         c.w.inputs() * c.w.outputs() >= kLeastChannelPairs &&
         sizes.least_parts <= sizes.most_parts;
}

Estimate estimate(const Device& device, const Subproblem& sub) {
  const Sizes sizes(sub);
  const double products = count_elements(sub.w) * static_cast<double>(sizes.c.pixels());
  const double gemm_cycles =
      tuned::kGemmStartCycles + products / (tuned::kGemmProductsPerCycle * device.multiprocessors);
  return sizes.cycles(device, sizes.best_parts(device)) < gemm_cycles ? Estimate::faster_than_gemm
                                                                      : Estimate::slower_than_gemm;
}

void run(Stream& stream, const Subproblem& sub, const Epilogue& epilogue) {
  const Sizes sizes(sub);
  const Correlation& c = sizes.c;
  const bool is_weight_gradient = sizes.is_weight_gradient;
  const Index part_depth = sizes.part_depth(sizes.best_parts(stream.device));
  const SplitK split{.parts = ceil_div(sizes.depth, part_depth),
                     .channels_last = is_channels_last(sizes.result)};
  report_choice(kWinograd.name, split.parts);

  const auto values = [](const Array& array) { return static_cast<const float*>(array.data); };
  const Operand a{image_patches(c, c.x, c.axes[0].in_origin, c.axes[1].in_origin), values(c.x)};
  const Operand b = is_weight_gradient ? Operand{image_patches(c, c.y, 0, 0), values(c.y)}
                                       : Operand{filter_patches(c, c.w), values(c.w)};
  const auto launch_blocks = [&](const Array& target, const KernelEpilogue& kernel_epilogue) {
    const Product p{
        .a = a,
        .b = b,
        .c = is_weight_gradient ? filter_patches(c, Weights(target, c.w.groups).transposed())
                                : image_patches(c, target, 0, 0),
        .epilogue = kernel_epilogue,
        .stores_rows = kernel_epilogue.is_aligned(kVectorLength) && has_aligned_rows(target),
        .n_blocks = Divisor(sizes.n_blocks),
        .m_blocks = Divisor(sizes.m_blocks),
        .parts = Divisor(split.parts),
        .depth = to_int(sizes.depth),
        .part_depth = to_int(part_depth)};
    launch_product(stream, p, is_weight_gradient, c.w.groups);
  };
  launch_split_k(stream, DType::f32, split, sizes.result, epilogue, launch_blocks);
}

}  // namespace
}  // namespace convops::cuda::winograd

namespace convops::cuda {

const Algorithm kWinograd{.name = "winograd",
                          .applies = winograd::applies,
                          .estimate = winograd::estimate,
                          .run = winograd::run};

}  // namespace convops::cuda
