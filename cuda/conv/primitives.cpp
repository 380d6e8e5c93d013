// Brings any convolution down to correlations with zero padding and 32-bit counts, and chooses the
// family of kernels for each.
#include "cuda/conv/primitives.h"

#include <algorithm>
#include <optional>

#include "core/integers.h"
#include "cuda/conv/kernels.h"
#include "cuda/conv/padding.h"
#include "cuda/conv/reorder.h"
#include "cuda/elementwise/elementwise.h"

namespace convops::cuda {
namespace {

enum class Family { gemm, stencil, few_rows };

// Whether a matrix product would be too narrow to reuse what it loads. Channels are a group's.
bool is_narrow(const Correlation& c, bool weight_gradient) {
  const Index pairs = c.w.inputs() * c.w.outputs();
  if (pairs <= 32) return true;
  if (weight_gradient) return pairs <= 256 && c.w.groups > 1 && item_size(c.x.dtype) > 2;
  // Full phases widen the product. A stencil's lanes need pixels that are neighbours in memory.
  const bool widens =
      std::ranges::all_of(c.axes, [](const Slide& s) { return s.full_phases == s.phases; });
  return c.w.outputs() * (widens ? c.phases() : 1) <= 4 && !is_channels_last(c.x);
}

Family choose_family(const Correlation& c, bool weight_gradient) {
  const std::string& wish = tuning().kernel;
  if (!weight_gradient && few_rows_applies(c) &&
      (wish.empty() ? c.x.shape[0] <= 8 : wish == "few_rows")) {
    return Family::few_rows;
  }
  const bool suits = wish.empty() ? is_narrow(c, weight_gradient) : wish == "stencil";
  return suits && stencil_applies(c) ? Family::stencil : Family::gemm;
}

// The input gradient with zero padding.
void correlate_backward(Stream& stream, const ConvProblem& problem, const Array& gy, const Array& w,
                        const Array& gx, const Epilogue& epilogue) {
  if (leaves_gaps(problem, w) && !epilogue.accumulate) {
    apply_epilogue(stream, problem.arithmetic, {}, gx, epilogue);
  }
  bool all_stencils = true;
  for_each_backward_correlation(problem, gy, w, gx, false, [&](const Correlation& c) {
    all_stencils &= choose_family(c, false) == Family::stencil;
  });
  Scratch scratch(stream);
  std::optional<Weights> packed;
  for_each_backward_correlation(problem, gy, w, gx, !all_stencils, [&](Correlation c) {
    if (all_stencils) return stencil(stream, c, epilogue);
    if (choose_family(c, false) == Family::few_rows) return few_rows(stream, c, epilogue);
    if (!packed) packed = gemm_weights(stream, scratch, c);
    c.w = *packed;
    gemm(stream, c, epilogue);
  });
}

void correlate(Stream& stream, Correlation c, const Epilogue& epilogue) {
  const Family family = choose_family(c, false);
  if (family == Family::stencil) return stencil(stream, c, epilogue);
  if (family == Family::few_rows) return few_rows(stream, c, epilogue);
  Scratch scratch(stream);
  c.w = gemm_weights(stream, scratch, c);
  gemm(stream, c, epilogue);
}

// Some samples of an array, and a range along each spatial axis.
struct Box {
  Index first[kMaxRank] = {}, count[kMaxRank] = {};

  Array of(Array array) const {
    for (int axis = 0; array.data && axis < array.rank; ++axis) {
      array = array.slice(axis, first[axis], count[axis]);
    }
    return array;
  }

  Epilogue of(Epilogue epilogue) const {
    epilogue.residual = of(epilogue.residual);
    return epilogue;
  }

  Array samples_of(const Array& array) const { return array.slice(0, first[0], count[0]); }
};

double elements(const Array& array) {
  double count = 1;
  for (int axis = 0; axis < array.rank; ++axis) count *= static_cast<double>(array.shape[axis]);
  return count;
}

// Halves `array` until `fits` holds for each box: the batch first, then the longest axis. An axis
// is not cut below `shortest`.
template <class Fits, class Body>
void for_each_box(const Array& array, const Index (&shortest)[kMaxSpatial], const Fits& fits,
                  const Body& body) {
  const auto visit = [&](const auto& self, Box box) -> void {
    int cut = box.count[0] > 1 ? 0 : -1;
    for (int axis = 2; cut != 0 && axis < array.rank; ++axis) {
      if (box.count[axis] > shortest[axis - 2] && (cut < 0 || box.count[axis] > box.count[cut]))
        cut = axis;
    }
    if (cut < 0 || fits(box)) return body(box);
    const Index count = box.count[cut];
    box.count[cut] = count / 2;
    self(self, box);
    box.first[cut] += count / 2;
    box.count[cut] = count - count / 2;
    self(self, box);
  };
  Box whole;
  std::copy_n(array.shape, array.rank, whole.count);
  visit(visit, whole);
}

Index sample_bytes(const Array& data) {
  return data.size() / data.shape[0] * item_size(data.dtype);
}

bool is_small(const Array& array) {
  return elements(array) <= static_cast<double>(tuning().max_elements);
}

bool fits_scratch(const Array& like, DType dtype) {
  return elements(like) * static_cast<double>(item_size(dtype)) <=
         static_cast<double>(tuning().scratch_bytes);
}

// A weight gradient may reorder both x and gy.
bool fits_twice(const Array& data) { return 2 * sample_bytes(data) <= tuning().scratch_bytes; }

// Whether `data`, which is x or gy, is better copied to channels-last. It meets `other`, and makes
// `outputs` channels in a group, by windows at each pixel of y.
bool gains_by_reorder(const Stream& stream, const ConvProblem& problem, const Array& data,
                      const Array& other, const Array& w, const Array& y, Index outputs) {
  constexpr double kFewestReads = 6, kFewestValues = 1 << 23;
  if (problem.padding_mode != PaddingMode::zeros || !can_reorder(data, problem.groups) ||
      !uses_tensor_cores(stream.device, problem.arithmetic, problem.log_quantize, data, other) ||
      !fits_twice(data)) {
    return false;
  }
  if (tuning().reorders) return *tuning().reorders;
  if (outputs < 8) return false;  // a stencil's work
  const double windows = elements(y.slice(1, 0, 1)) * elements(w.slice(0, 0, 1).slice(1, 0, 1));
  const double values = windows * static_cast<double>(data.shape[1] * ceil_div(outputs, 128));
  return values >= std::max(kFewestReads * elements(data), kFewestValues);
}

// Calls `body` with each box of y, and a problem with zero padding and an x that give it. Unless
// `reordered_bytes`, the scratch for one sample, is 0, that x is a channels-last copy.
template <class Body>
void for_each_output_box(Stream& stream, const ConvProblem& problem, const Array& x, const Array& w,
                         const Array& y, Index reordered_bytes, const Body& body) {
  const bool pads = problem.padding_mode != PaddingMode::zeros;
  const auto reach = [&](int axis) { return (w.shape[2 + axis] - 1) * problem.dilation[axis]; };
  const auto padded_shape = [&](const Box& box) {
    Array shape = box.samples_of(x);
    for (int axis = 0; axis < x.rank - 2; ++axis) {
      shape.shape[2 + axis] = (box.count[2 + axis] - 1) * problem.stride[axis] + reach(axis) + 1;
    }
    return shape;
  };
  Index shortest[kMaxSpatial] = {};  // boxes smaller than the filter would mostly copy their rims
  for (int axis = 0; axis < x.rank - 2; ++axis)
    shortest[axis] = pads ? reach(axis) / problem.stride[axis] + 1 : 1;
  const auto fits = [&](const Box& box) {
    return is_small(box.of(y)) && box.count[0] * reordered_bytes <= tuning().scratch_bytes &&
           (!pads || fits_scratch(padded_shape(box), x.dtype));
  };
  for_each_box(y, shortest, fits, [&](const Box& box) {
    ConvProblem part = problem;
    for (int axis = 0; axis < x.rank - 2; ++axis)
      part.before[axis] -= box.first[2 + axis] * problem.stride[axis];
    Scratch scratch(stream);
    if (reordered_bytes > 0) return body(box, part, reordered(stream, scratch, box.samples_of(x)));
    if (!pads) return body(box, part, box.samples_of(x));
    const Array padded = scratch.array(padded_shape(box), x.dtype, is_channels_last(x));
    pad(stream, problem, part, box.samples_of(x), padded);
    std::fill_n(part.before, kMaxSpatial, 0);
    body(box, part, padded);
  });
}

// The input gradient under a padding mode, for one box of gx.
void fold_backward(Stream& stream, const ConvProblem& problem, const Array& gy, const Array& w,
                   const Array& gx, const Box& box, const Array& shape, const Epilogue& epilogue) {
  Scratch scratch(stream);
  Array padded = scratch.array(shape, problem.arithmetic, is_channels_last(gx));
  // Where the box is not the whole axis, the padding is not next to it.
  const auto fill = [&](const auto& self, int axis, ConvProblem part, const Array& target) -> void {
    if (axis == gx.rank - 2)
      return correlate_backward(stream, part, box.samples_of(gy), w, target, {});
    const Index before = problem.before[axis], length = gx.shape[2 + axis],
                count = box.count[2 + axis];
    const auto piece = [&](Index place, Index position, Index size) {
      part.before[axis] = before + position;
      if (size > 0) self(self, axis + 1, part, target.slice(2 + axis, place, size));
    };
    if (count == length) return piece(0, -before, target.shape[2 + axis]);
    piece(0, -before, before);
    piece(before, box.first[2 + axis], count);
    piece(before + count, length, problem.after[axis]);
  };
  fill(fill, 0, problem, padded);
  for (int axis = 0; axis < gx.rank - 2; ++axis) {
    fold(stream, problem, axis, box.first[2 + axis], gx.shape[2 + axis], padded);
    padded = padded.slice(2 + axis, problem.before[axis], box.count[2 + axis]);
  }
  apply_epilogue(stream, problem.arithmetic, padded, box.of(gx), epilogue);
}

// The kernels take a residual only if it lies as the result does.
bool has_stray_residual(const Array& result, const Epilogue& epilogue) {
  for (int axis = 0; epilogue.residual.data && axis < result.rank; ++axis) {
    if (result.shape[axis] > 1 && epilogue.residual.strides[axis] != result.strides[axis])
      return true;
  }
  return false;
}

// Runs `sum` on scratch, and the epilogue as a pass of its own.
template <class Sum>
void finish_apart(Stream& stream, DType arithmetic, const Array& result, const Epilogue& epilogue,
                  bool channels_last, const Sum& sum) {
  Scratch scratch(stream);
  const Array sums = scratch.array(result, arithmetic, channels_last);
  sum(sums);
  apply_epilogue(stream, arithmetic, sums, result, epilogue);
}

}  // namespace

Tuning& tuning() {
  thread_local Tuning wishes;
  return wishes;
}

void conv_forward(Stream& stream, const ConvProblem& problem, const Array& x, const Array& w,
                  const Array& y, const Epilogue& epilogue) {
  if (y.size() == 0) return;
  if (x.size() == 0) return apply_epilogue(stream, problem.arithmetic, {}, y, epilogue);
  if (has_stray_residual(y, epilogue)) {
    return finish_apart(stream, problem.arithmetic, y, epilogue, is_channels_last(y),
                        [&](const Array& sums) { conv_forward(stream, problem, x, w, sums, {}); });
  }
  const bool reorders = gains_by_reorder(stream, problem, x, w, w, y, w.shape[0] / problem.groups);
  for_each_output_box(stream, problem, x, w, y, reorders ? sample_bytes(x) : 0,
                      [&](const Box& box, const ConvProblem& part, const Array& data) {
                        correlate(stream, forward_correlation(part, data, w, box.of(y)),
                                  box.of(epilogue));
                      });
}

void conv_backward_input(Stream& stream, const ConvProblem& problem, const Array& gy,
                         const Array& w, const Array& gx, const Epilogue& epilogue) {
  if (gx.size() == 0) return;
  if (gy.size() == 0) return apply_epilogue(stream, problem.arithmetic, {}, gx, epilogue);
  // Gaps are filled by a pass over all of gx, which would add to the other positions twice.
  const bool adds_to_gaps = epilogue.accumulate && leaves_gaps(problem, w) &&
                            (epilogue.bias.data || epilogue.residual.data ||
                             epilogue.activation.kind != Activation::none);
  if (adds_to_gaps || has_stray_residual(gx, epilogue)) {
    return finish_apart(
        stream, problem.arithmetic, gx, epilogue, is_channels_last(gx),
        [&](const Array& sums) { conv_backward_input(stream, problem, gy, w, sums, {}); });
  }
  const bool pads = problem.padding_mode != PaddingMode::zeros;
  const auto padded_shape = [&](const Box& box) {
    Array shape = box.of(gx);
    for (int axis = 0; axis < gx.rank - 2; ++axis)
      shape.shape[2 + axis] += problem.before[axis] + problem.after[axis];
    return shape;
  };
  Index shortest[kMaxSpatial] = {};
  for (int axis = 0; axis < gx.rank - 2; ++axis)
    shortest[axis] = pads ? problem.before[axis] + problem.after[axis] + 1 : 1;
  const bool reorders = gains_by_reorder(stream, problem, gy, w, w, gy, w.shape[1]);
  const auto fits = [&](const Box& box) {
    if (pads) return fits_scratch(padded_shape(box), problem.arithmetic);
    return is_small(box.of(gx)) && (!reorders || fits_scratch(box.samples_of(gy), gy.dtype));
  };
  for_each_box(gx, shortest, fits, [&](const Box& box) {
    if (pads) return fold_backward(stream, problem, gy, w, gx, box, padded_shape(box), epilogue);
    ConvProblem part = problem;
    for (int axis = 0; axis < gx.rank - 2; ++axis) part.before[axis] += box.first[2 + axis];
    Scratch scratch(stream);
    const Array data =
        reorders ? reordered(stream, scratch, box.samples_of(gy)) : box.samples_of(gy);
    correlate_backward(stream, part, data, w, box.of(gx), box.of(epilogue));
  });
}

void conv_backward_weight(Stream& stream, const ConvProblem& problem, const Array& gy,
                          const Array& x, const Array& gw, bool accumulate) {
  if (gw.size() == 0) return;
  const Epilogue epilogue{{}, {}, {}, accumulate};
  if (gy.size() == 0 || x.size() == 0)
    return apply_epilogue(stream, problem.arithmetic, {}, gw, epilogue);
  // C-order gy comes in packs along its pixels, unless its planes are not aligned.
  const bool reorders_x =
      gains_by_reorder(stream, problem, x, gy, gw, gy, gw.shape[0] / problem.groups);
  const bool reorders_gy =
      reorders_x && gy.strides[1] % 8 != 0 && can_reorder(gy, problem.groups) && fits_twice(gy);
  const Index reordered_bytes =
      (reorders_x ? sample_bytes(x) : 0) + (reorders_gy ? sample_bytes(gy) : 0);

  Scratch scratch(stream);
  Array total;  // of several boxes, in the arithmetic type
  const auto add_box = [&](const Box& box, const ConvProblem& part, const Array& data) {
    Scratch box_scratch(stream);
    const Array piece = reorders_gy && can_reorder(box.of(gy), problem.groups)
                            ? reordered(stream, box_scratch, box.of(gy))
                            : box.of(gy);
    const bool is_whole = piece.size() == gy.size(),
               adds = is_whole ? accumulate : total.data != nullptr;
    if (!is_whole && !total.data) total = scratch.array(gw, problem.arithmetic);
    const Array& target = is_whole ? gw : total;
    const Correlation c = forward_correlation(part, data, target, piece);
    choose_family(c, true) == Family::stencil ? stencil_weight_gradient(stream, c, target, adds)
                                              : gemm_weight_gradient(stream, c, target, adds);
  };
  for_each_output_box(stream, problem, x, gw, gy, reordered_bytes, add_box);
  if (total.data) apply_epilogue(stream, problem.arithmetic, total, gw, epilogue);
}

}  // namespace convops::cuda
