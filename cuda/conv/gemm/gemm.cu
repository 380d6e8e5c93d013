// Writes a correlation as a product of implicit matrices.
//
//                     m                n                  k
//   correlation       pixel            channel, phase     channel, tap
//   weight gradient   channel, tap     channel            pixel
#include <cassert>
#include <cstdlib>
#include <optional>

#include "cuda/conv/algorithms.h"
#include "cuda/conv/gemm/product.h"
#include "cuda/conv/gemm/transposing_sum.h"
#include "cuda/conv/repack.h"
#include "cuda/conv/split_k.h"
#include "cuda/conv/tensor_cores.h"

namespace convops::cuda {
namespace {

constexpr int kCopyBytes = 16;  // of Access::vectors

// The arrays of one correlation, as matrices and as operands of the kernel.
class Unfolding {
 public:
  // `other` is the operand that x is multiplied by.
  Unfolding(const Device& device, const Correlation& c, const Array& other)
      : on_tensor_cores(uses_tensor_cores(device, c.arithmetic, c.log_quantize, c.x, other)),
        channels_fastest(on_tensor_cores || is_channels_last(c.x)),
        c_(c) {}

  const bool on_tensor_cores;
  // Whether the channels count faster than the taps. Tensor cores need runs of channels. Otherwise
  // the order follows the data's memory, so that the taps of a C-order channel find it in L1.
  const bool channels_fastest;

  // The windows of x, with the pixels along `pixel_side`.
  Matrix input(int pixel_side) const {
    const Array& x = c_.x;
    Matrix matrix{.group_stride = c_.w.groups > 1 ? c_.w.inputs() * x.strides[1] : 0};
    Side& taps = matrix.sides[1 - pixel_side];
    if (channels_fastest) taps.start(c_.w.inputs(), x.strides[1], channel_run());
    for (int axis = c_.rank() - 1; axis >= 0; --axis) {
      const CorrelationAxis& s = c_.axes[axis];
      const Taps reads{.origin = s.in_origin,
                       .step = s.in_step,
                       .spacing = s.tap_step,
                       .length = x.shape[2 + axis],
                       .count = s.taps};
      matrix.append_axis(pixel_side, s.places, reads, x.strides[2 + axis]);
    }
    if (!channels_fastest) taps.append(c_.w.inputs(), x.strides[1]);
    matrix.sides[pixel_side].append(x.shape[0], x.strides[0]);
    return matrix;
  }

  // y, or scratch of its shape, with the pixels along `pixel_side`. The phases act as its taps.
  Matrix output(const Array& y, int pixel_side) const {
    Matrix matrix{.group_stride = c_.w.groups > 1 ? c_.w.outputs() * y.strides[1] : 0};
    matrix.sides[1 - pixel_side].append(c_.w.outputs(), y.strides[1]);
    for (int axis = c_.rank() - 1; axis >= 0; --axis) {
      const CorrelationAxis& s = c_.axes[axis];
      const Taps writes{.origin = s.out_origin,
                        .step = s.out_step,
                        .spacing = s.phase_step,
                        .length = y.shape[2 + axis],
                        .count = s.phases};
      matrix.append_axis(pixel_side, s.places, writes, y.strides[2 + axis]);
    }
    matrix.sides[pixel_side].append(y.shape[0], y.strides[0]);
    return matrix;
  }

  // w, or scratch of its shape, with the inputs and taps along `tap_side`.
  Matrix weights(const Weights& w, int tap_side) const {
    Matrix matrix{.group_stride = w.groups > 1 ? w.group_stride : 0};
    Side &taps = matrix.sides[tap_side], &outputs = matrix.sides[1 - tap_side];
    outputs.append(w.outputs(), w.strides[0]);
    if (channels_fastest) taps.start(w.inputs(), w.strides[1], channel_run());
    for (int axis = c_.rank() - 1; axis >= 0; --axis) {
      const CorrelationAxis& s = c_.axes[axis];
      matrix.origin += s.w_origin * w.strides[2 + axis];
      taps.append(s.taps, s.w_step * w.strides[2 + axis]);
      outputs.append(s.phases, w.strides[2 + axis]);
    }
    if (!channels_fastest) taps.append(w.inputs(), w.strides[1]);
    return matrix;
  }

  // Chooses the fastest Access that the memory of `array` allows. The fastest digit of
  // `channel_side` is the channels, along which the tensor cores gather if there are no vectors.
  Operand operand(const Matrix& matrix, const Array& array, int channel_side) const {
    const int item_bytes = static_cast<int>(item_size(array.dtype));
    Operand operand{matrix, Floats(array), item_bytes};
    operand.lane_side = matrix.nearer_side();
    operand.run_side = on_tensor_cores ? channel_side : kSideMN;
    if (!on_tensor_cores && (array.dtype != c_.arithmetic || c_.log_quantize)) {
      operand.access = Access::converted;
      return operand;
    }
    const int width = kCopyBytes / item_bytes;
    for (const int side : {kSideMN, kSideK}) {
      const bool may_run_along = on_tensor_cores || side == kSideMN;
      if (may_run_along && starts_aligned(array, width) && matrix.has_vectors(side, width)) {
        operand.access = Access::vectors;
        operand.run_side = side;
      }
    }
    return operand;
  }

  TileSet tiles() const {
    if (c_.arithmetic == DType::i32) return int8_tiles(c_.w.inputs() * c_.w.taps());
    return on_tensor_cores ? tensor_tiles() : simt_tiles(c_.arithmetic);
  }

 private:
  // The channels are rounded up to a multiple of this.
  int channel_run() const { return on_tensor_cores ? kTensorRun : 1; }

  const Correlation& c_;
};

// Chooses a tile and launches it. `unfold` makes the matrix c of `result`, or of scratch like it.
template <class Unfold>
void multiply(Stream& stream, const Correlation& c, const TileSet& tiles, const Operand& a,
              const Operand& b, const Array& result, const Epilogue& epilogue, SplitK split,
              const Unfold& unfold) {
  assert(a.sides[kSideK].size == b.sides[kSideK].size);
  // The second kernel of a split writes all of the result, the other correlations' phases too.
  // An eight-bit layer has spent the scratch on its whole sums.
  const Index parts_allowed = c.fills_y && c.arithmetic != DType::i32 ? max_parts(c, result) : 1;
  const TileChoice choice = choose_tile(stream.device, tiles, a, b, c.w.groups, parts_allowed);
  const Tile& tile = *choice.tile;
  split.parts = choice.parts;
  report_choice(name_of(tile), split.parts);
  const auto launch_tiles = [&](const Array& target, const KernelEpilogue& kernel_epilogue) {
    const Matrix matrix = unfold(target);
    const int store_side = matrix.nearer_side();
    const Product p{.operands = {a, b},
                    .c = matrix,
                    .epilogue = kernel_epilogue,
                    .channels = Divisor(c.w.outputs()),
                    .log_quantize = c.log_quantize,
                    .store_side = store_side,
                    .stores_vectors = kernel_epilogue.is_aligned(kVectorLength) &&
                                      matrix.has_vectors(store_side, kVectorLength),
                    .n_tiles = Divisor(ceil_div(b.sides[kSideMN].size, tile.n)),
                    .m_tiles = Divisor(ceil_div(a.sides[kSideMN].size, tile.m)),
                    .parts = Divisor(split.parts),
                    .part_depth = static_cast<int>(choice.part_depth),
                    .zero_points = c.zero_points};
    tile.launch(stream, p, Index{p.m_tiles.value} * p.n_tiles.value * split.parts * c.w.groups);
  };
  launch_split_k(stream, tiles.sum_type, split, result, epilogue, launch_tiles);
}

// The weights as they are, or a copy in `scratch` where that makes for faster loads.
Weights loadable_weights(Stream& stream, Scratch& scratch, const Correlation& c) {
  const Weights& w = c.w;
  const Unfolding unfolding(stream.device, c, w);
  const Operand as_is = unfolding.operand(unfolding.weights(w, kSideK), w, kSideK);
  if (as_is.access == Access::vectors || c.log_quantize || c.arithmetic == DType::i32) return w;
  const bool inputs_are_nearer = std::abs(w.strides[0]) > std::abs(w.strides[1]);
  if (unfolding.on_tensor_cores) {
    // They take runs along either side, so the copy keeps the source's order where it can.
    const bool along_n = !inputs_are_nearer && w.outputs() % kTensorRun == 0;
    const Innermost innermost = along_n ? Innermost::outputs : Innermost::inputs;
    return repack(stream, scratch, w, w.dtype, innermost, kTensorRun);
  }
  // With few pixels, it is enough that a warp's gathers are coalesced.
  const bool has_few_pixels = c.pixels() < tuned::kRepackMinPixels;
  if (has_few_pixels && as_is.sides[as_is.lane_side].digits[0].stride == 1) return w;
  const bool along_k = has_few_pixels && inputs_are_nearer;
  const Innermost innermost = along_k ? Innermost::inputs : Innermost::outputs;
  return repack(stream, scratch, w, c.arithmetic, innermost, /*multiple=*/1);
}

void correlate(Stream& stream, const Correlation& c, const Epilogue& epilogue) {
  assert(c.has_only_full_phases());  // The phases are columns of one matrix, with one k.
  const Unfolding unfolding(stream.device, c, c.w);
  Matrix w = unfolding.weights(c.w, kSideK);
  if (unfolding.on_tensor_cores && c.w.has_whole_runs) {
    // The inputs that only fill the last run exist here, as zeros, so whole runs can be copied.
    w.sides[kSideK].first_length = static_cast<int>(w.sides[kSideK].digits[0].length.value);
  }
  const Operand a = unfolding.operand(unfolding.input(kSideMN), c.x, kSideK);
  const Operand b = unfolding.operand(w, c.w, kSideK);
  multiply(stream, c, unfolding.tiles(), a, b, c.y, epilogue,
           {.channels_last = is_channels_last(c.y)},
           [&](const Array& y) { return unfolding.output(y, kSideM); });
}

void find_weight_gradient(Stream& stream, const Correlation& c, const Array& gw,
                          const Epilogue& epilogue) {
  const Unfolding unfolding(stream.device, c, c.y);
  const Operand a = unfolding.operand(unfolding.input(kSideK), c.x, kSideMN);
  const Operand b = unfolding.operand(unfolding.output(c.y, kSideK), c.y, kSideMN);
  SplitK split{.channels_last = unfolding.channels_fastest};
  if (split.channels_last && should_use_transposing_sum(gw)) {
    split.always_in_scratch = true;
    split.add = transposing_sum;
  }
  multiply(stream, c, unfolding.tiles(), a, b, gw, epilogue, split,
           [&](const Array& w) { return unfolding.weights(Weights(w, c.w.groups), kSideM); });
}

bool applies(const Device& /*device*/, const Subproblem& /*sub*/) { return true; }

Estimate estimate(const Device& /*device*/, const Subproblem& /*sub*/) {
  return Estimate::same_as_gemm;
}

void run(Stream& stream, const Subproblem& sub, const Epilogue& epilogue) {
  Scratch scratch(stream);
  std::optional<Weights> w;  // One copy serves every phase.
  for_each_correlation(sub, Phases::with_equal_taps, [&](Correlation c) {
    if (sub.pass == Pass::backward_weight) return find_weight_gradient(stream, c, sub.w, epilogue);
    if (!w) w = loadable_weights(stream, scratch, c);
    c.w = *w;
    correlate(stream, c, epilogue);
  });
}

}  // namespace

const Algorithm kGemm{.name = "gemm", .applies = applies, .estimate = estimate, .run = run};

}  // namespace convops::cuda
