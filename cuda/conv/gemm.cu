// Writes a correlation as a product of implicit matrices.
//
//                     m                n                  k
//   correlation       pixel            channel, phase     channel, tap
//   weight gradient   channel, tap     channel            pixel
#include <cstdlib>

#include "cuda/conv/kernels.h"
#include "cuda/conv/product.h"
#include "cuda/conv/repack.h"

namespace convops::cuda {
namespace {

constexpr int kTensorRun = 8;

bool uses_tensor_cores(const Device& device, const Correlation& c, const Array& other) {
  return cuda::uses_tensor_cores(device, c.arithmetic, c.log_quantize, c.x, other);
}

bool is_aligned(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }

// How channels and taps are numbered.
struct Order {
  bool channels_first;  // or else the taps count fastest
  int run;              // the channels are rounded up to a multiple of this
};

// Tensor cores need runs of channels. Otherwise lanes follow the data's memory, and the taps of a
// C-order channel come one after the other, so that they find it in L1.
Order order_for(const Correlation& c, bool tensor) {
  return {tensor || is_channels_last(c.x), tensor ? kTensorRun : 1};
}

// The windows of x, with the pixels along `pixel_side`.
Matrix unfolded_input(const Correlation& c, Order order, int pixel_side) {
  Matrix x{.group_stride = c.w.groups > 1 ? c.w.inputs() * c.x.strides[1] : 0};
  Side& taps = x.sides[1 - pixel_side];
  if (order.channels_first) taps.start(c.w.inputs(), c.x.strides[1], order.run);
  for (int axis = c.rank() - 1; axis >= 0; --axis) {
    const Slide& s = c.axes[axis];

    x.append_axis(pixel_side, s.places,
                  {s.in_origin, s.in_step, s.tap_step, c.x.shape[2 + axis], s.taps},
                  c.x.strides[2 + axis]);
  }
  if (!order.channels_first) taps.append(c.w.inputs(), c.x.strides[1]);
  x.sides[pixel_side].append(c.x.shape[0], c.x.strides[0]);
  return x;
}

// y, or something of its shape, with the pixels along `pixel_side`.
Matrix unfolded_output(const Correlation& c, const Array& y, int pixel_side) {
  Matrix matrix{.group_stride = c.w.groups > 1 ? c.w.outputs() * y.strides[1] : 0};
  matrix.sides[1 - pixel_side].append(c.w.outputs(), y.strides[1]);
  for (int axis = c.rank() - 1; axis >= 0; --axis) {
    const Slide& s = c.axes[axis];

    matrix.append_axis(pixel_side, s.places,
                       {s.out_origin, s.out_step, s.phase_step, y.shape[2 + axis], s.phases},
                       y.strides[2 + axis]);
  }
  matrix.sides[pixel_side].append(y.shape[0], y.strides[0]);
  return matrix;
}

// w, or something of its shape, with the inputs and taps along `tap_side`.
Matrix unfolded_weights(const Correlation& c, const Weights& w, Order order, int tap_side) {
  Matrix matrix{.group_stride = w.groups > 1 ? w.group_stride : 0};
  Side &taps = matrix.sides[tap_side], &outputs = matrix.sides[1 - tap_side];
  outputs.append(w.outputs(), w.strides[0]);
  if (order.channels_first) taps.start(w.inputs(), w.strides[1], order.run);
  for (int axis = c.rank() - 1; axis >= 0; --axis) {
    const Slide& s = c.axes[axis];
    matrix.origin += s.w_origin * w.strides[2 + axis];
    taps.append(s.taps, s.w_step * w.strides[2 + axis]);
    outputs.append(s.phases, w.strides[2 + axis]);
  }
  if (!order.channels_first) taps.append(w.inputs(), w.strides[1]);
  return matrix;
}

// `channel_side` begins with channels, which are what tensor cores gather if nothing is aligned.
Operand operand_for(const Matrix& matrix, const Array& array, const Correlation& c, bool tensor,
                    int channel_side) {
  Operand operand{matrix, Floats(array), static_cast<int>(item_size(array.dtype))};
  operand.lane_side = matrix.nearer_side();
  operand.run_side = tensor ? channel_side : kOwn;
  if (!tensor && (array.dtype != c.arithmetic || c.log_quantize)) {
    operand.route = Route::converted;
    return operand;
  }
  for (const int side : {kOwn, kDeep}) {
    if ((tensor || side == kOwn) && is_aligned(array.data) &&
        matrix.has_packs(side, 16 / item_size(array.dtype))) {
      operand.route = Route::packs;
      operand.run_side = side;
    }
  }
  return operand;
}

// `unfold` gives the matrix c of the result, or of scratch in its shape.
template <class Unfold>
void multiply(Stream& stream, const Correlation& c, bool tensor, const Operand& a, const Operand& b,
              const Array& result, const Epilogue& epilogue, Parts parts, const Unfold& unfold) {
  const TileSet tiles = tensor ? tensor_tiles() : scalar_tiles(c.arithmetic);
  const Choice choice =
      choose_tile(stream.device, tiles, a, b, c.w.groups, c.fills_y ? most_parts(c, result) : 1);
  const Tile& tile = *choice.tile;
  parts.count = choice.parts;
  parts.in_scratch |= parts.count > 1;
  report_choice(name_of(tile), parts.count);
  const auto start = [&](const Array& target, const Sink& sink) {
    Product p{{a, b}, unfold(target), sink, Divisor(c.w.outputs()), c.log_quantize};
    p.store_side = p.c.nearer_side();
    p.stores_packs = sink.is_aligned(4) && p.c.has_packs(p.store_side, 4);
    p.m_tiles = Divisor(ceil_div(a.sides[kOwn].size, tile.m));
    p.n_tiles = Divisor(ceil_div(b.sides[kOwn].size, tile.n));
    p.parts = Divisor(parts.count);
    p.part_depth = static_cast<int>(choice.part_depth);
    tile.launch(stream, p, Index{p.m_tiles.value} * p.n_tiles.value * parts.count * c.w.groups);
  };
  write_in_parts(stream, c.arithmetic, parts, result, epilogue, start);
}

}  // namespace

bool uses_tensor_cores(const Device& device, DType arithmetic, bool log_quantize, const Array& a,
                       const Array& b) {
  const bool has_type =
      a.dtype == DType::f16 || (a.dtype == DType::bf16 && device.architecture >= 80);
  return has_type && b.dtype == a.dtype && arithmetic == DType::f32 && !log_quantize;
}

Weights gemm_weights(Stream& stream, Scratch& scratch, const Correlation& c) {
  // Below this, the copy would cost more than its wide loads save.
  constexpr Index kManyPixels = 4096;
  const Weights& w = c.w;
  const bool tensor = uses_tensor_cores(stream.device, c, w);
  const Order order = order_for(c, tensor);
  const Operand as_is = operand_for(unfolded_weights(c, w, order, kDeep), w, c, tensor, kDeep);
  if (as_is.route == Route::packs || c.log_quantize) return w;
  const bool transposes = std::abs(w.strides[0]) > std::abs(w.strides[1]);
  if (tensor) {
    const bool along_n = !transposes && w.outputs() % kTensorRun == 0;
    return repack(stream, scratch, w, w.dtype, along_n ? Innermost::outputs : Innermost::inputs,
                  kTensorRun);
  }
  const Side& nearer = as_is.sides[as_is.lane_side];
  if (c.pixels() < kManyPixels && nearer.digits[0].stride == 1) return w;
  const bool along_k = transposes && c.pixels() < kManyPixels;
  return repack(stream, scratch, w, c.arithmetic, along_k ? Innermost::inputs : Innermost::outputs,
                1);
}

void gemm(Stream& stream, const Correlation& c, const Epilogue& epilogue) {
  const bool tensor = uses_tensor_cores(stream.device, c, c.w);
  const Order order = order_for(c, tensor);
  Matrix w = unfolded_weights(c, c.w, order, kDeep);
  if (tensor && c.w.has_whole_runs) {
    w.sides[kDeep].first_length = static_cast<int>(w.sides[kDeep].digits[0].length.value);
  }
  multiply(stream, c, tensor, operand_for(unfolded_input(c, order, kOwn), c.x, c, tensor, kDeep),
           operand_for(w, c.w, c, tensor, kDeep), c.y, epilogue, {1, is_channels_last(c.y)},
           [&](const Array& y) { return unfolded_output(c, y, 0); });
}

void gemm_weight_gradient(Stream& stream, const Correlation& c, const Array& gw, bool accumulate) {
  const bool tensor = uses_tensor_cores(stream.device, c, c.y);
  const Order order = order_for(c, tensor);
  Parts parts{1, order.channels_first};
  if (order.channels_first && sum_filters_applies(gw)) parts = {1, true, true, sum_filters};
  multiply(stream, c, tensor, operand_for(unfolded_input(c, order, kDeep), c.x, c, tensor, kOwn),
           operand_for(unfolded_output(c, c.y, kDeep), c.y, c, tensor, kOwn), gw,
           {{}, {}, {}, accumulate}, parts,
           [&](const Array& w) { return unfolded_weights(c, Weights(w, c.w.groups), order, 0); });
}

}  // namespace convops::cuda
