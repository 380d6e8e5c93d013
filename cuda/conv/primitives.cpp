#include "cuda/conv/primitives.h"

#include <algorithm>
#include <cassert>

#include "cuda/conv/algorithms.h"
#include "cuda/conv/int8_epilogue.h"
#include "cuda/conv/padding.h"
#include "cuda/conv/regions.h"
#include "cuda/conv/reorder.h"
#include "cuda/elementwise/elementwise.h"

namespace convops::cuda {
namespace {

void run_subproblem(Stream& stream, const Subproblem& sub, const Epilogue& epilogue) {
  assert(sub.x.size() > 0 && sub.w.size() > 0 && sub.y.size() > 0);
  assert(sub.x.rank == sub.w.rank && sub.y.rank == sub.w.rank && sub.x.shape[0] == sub.y.shape[0]);
  assert(sub.x.shape[1] == sub.w.shape[1] * sub.problem.groups && sub.y.shape[1] == sub.w.shape[0]);
  assert(sub.problem.padding_mode == PaddingMode::zeros);
  // No algorithm writes the gaps, whose sums are zero.
  if (sub.pass == Pass::backward_input && leaves_gaps(sub.problem, sub.w) && !epilogue.accumulate) {
    apply_epilogue(stream, sub.problem.arithmetic, {}, sub.x, epilogue);
  }
  choose_algorithm(stream.device, sub).run(stream, sub, epilogue);
}

bool has_padding_mode(const ConvProblem& problem) {
  return problem.padding_mode != PaddingMode::zeros;
}

// The sums of an eight-bit layer wait for their epilogue in this type, which holds them exactly.
constexpr DType kInt8Sums = DType::f64;

// Whether a region of a pass's result is small enough to be computed at once.
bool fits_as_result(const ConvProblem& problem, const Array& result) {
  return fits_one_launch(result) &&
         (problem.arithmetic != DType::i32 || fits_scratch(result, kInt8Sums));
}

// Calls `body` with each region of y, and with a problem and an x that give that region under zero
// padding. That x is a padded copy under a padding mode. It is a channels-last copy if
// `reordered_bytes`, the scratch that such copies take for one sample, is above 0.
template <class Body>
void for_each_output_region(Stream& stream, const ConvProblem& problem, const Array& x,
                            const Array& w, const Array& y, Index reordered_bytes, const Body& body,
                            const ZeroPoints& zero_points = {}) {
  const int axes = x.rank - 2;
  const bool pads = has_padding_mode(problem);
  const auto reach = [&](int axis) { return (w.shape[2 + axis] - 1) * problem.dilation[axis]; };
  const auto padded_shape = [&](const Region& region) {
    Array shape = region.samples_of(x);
    for (int axis = 0; axis < axes; ++axis) {
      shape.shape[2 + axis] = (region.count[2 + axis] - 1) * problem.stride[axis] + reach(axis) + 1;
    }
    return shape;
  };
  // The padded copy for a region smaller than the filter would be mostly halo.
  SpatialLengths shortest{};
  for (int axis = 0; axis < axes; ++axis) {
    shortest[axis] = pads ? reach(axis) / problem.stride[axis] + 1 : 1;
  }
  const auto fits = [&](const Region& region) {
    return fits_as_result(problem, region.of(y)) &&
           region.count[0] * reordered_bytes <= tuning().scratch_bytes &&
           (!pads || fits_scratch(padded_shape(region), x.dtype));
  };
  for_each_region(y, shortest, fits, [&](const Region& region) {
    ConvProblem shifted = problem;
    for (int axis = 0; axis < axes; ++axis) {
      shifted.before[axis] -= region.first[2 + axis] * problem.stride[axis];
    }
    Scratch scratch(stream);
    const Array samples = region.samples_of(x);
    if (reordered_bytes > 0) return body(region, shifted, reordered(stream, scratch, samples));
    if (!pads) return body(region, shifted, samples);
    const Array padded = scratch.array(padded_shape(region), x.dtype, is_channels_last(x));
    pad(stream, problem, shifted, samples, padded, zero_points.data);
    std::fill_n(shifted.before, kMaxSpatial, 0);
    shifted.padding_mode = PaddingMode::zeros;
    body(region, shifted, padded);
  });
}

// The same for each region of gx, under zero padding. If `reorders`, gy is a channels-last copy.
template <class Body>
void for_each_input_region(Stream& stream, const ConvProblem& problem, const Array& gy,
                           const Array& gx, bool reorders, const Body& body) {
  const auto fits = [&](const Region& region) {
    return fits_as_result(problem, region.of(gx)) &&
           (!reorders || fits_scratch(region.samples_of(gy), gy.dtype));
  };
  for_each_region(gx, kSinglePositions, fits, [&](const Region& region) {
    ConvProblem shifted = problem;
    for (int axis = 0; axis < gx.rank - 2; ++axis) shifted.before[axis] += region.first[2 + axis];
    Scratch scratch(stream);
    const Array samples = region.samples_of(gy);
    body(region, shifted, reorders ? reordered(stream, scratch, samples) : samples);
  });
}

void backward_input_with_zeros(Stream& stream, const ConvProblem& problem, const Array& gy,
                               const Array& w, const Array& gx, const Epilogue& epilogue) {
  const bool reorders = should_reorder(
      stream.device, problem, {.data = gy, .other = w, .w = w, .y = gy, .outputs = w.shape[1]});
  const auto run_region = [&](const Region& region, const ConvProblem& shifted, const Array& data) {
    const Subproblem sub{
        .pass = Pass::backward_input, .problem = shifted, .x = region.of(gx), .w = w, .y = data};
    run_subproblem(stream, sub, region.of(epilogue));
  };
  for_each_input_region(stream, problem, gy, gx, reorders, run_region);
}

// Fills `padded` with the input gradient of a region of gx and of the padding, as `fold` takes
// them. Along an axis that the region does not span, the padding is not next to it. There the
// padding before, the region and the padding after are three subproblems.
void find_padded_gradient(Stream& stream, const ConvProblem& problem, const Array& gy,
                          const Array& w, const Array& gx, const Region& region,
                          const Array& padded) {
  const auto visit = [&](const auto& self, int axis, Subproblem sub) -> void {
    if (axis == gx.rank - 2) return run_subproblem(stream, sub, {});
    const Array target = sub.x;
    const Index before = problem.before[axis], after = problem.after[axis];
    const Index length = gx.shape[2 + axis], count = region.count[2 + axis];
    // The `size` positions of gx from `position` on go to `target` from `index` on.
    const auto piece = [&](Index position, Index size, Index index) {
      if (size == 0) return;
      sub.problem.before[axis] = before + position;
      sub.x = target.slice(2 + axis, index, size);
      self(self, axis + 1, sub);
    };
    if (count == length) return piece(-before, before + length + after, 0);
    piece(-before, before, 0);
    piece(region.first[2 + axis], count, before);
    piece(length, after, before + count);
  };
  Subproblem whole{.pass = Pass::backward_input,
                   .problem = problem,
                   .x = padded,
                   .w = w,
                   .y = region.samples_of(gy)};
  whole.problem.padding_mode = PaddingMode::zeros;
  visit(visit, 0, whole);
}

// Finds the gradient of the padded input, and adds the padding's to the positions that it copies.
void backward_input_with_padding_mode(Stream& stream, const ConvProblem& problem, const Array& gy,
                                      const Array& w, const Array& gx, const Epilogue& epilogue) {
  const int axes = gx.rank - 2;
  const auto padding = [&](int axis) { return problem.before[axis] + problem.after[axis]; };
  const auto padded_shape = [&](const Region& region) {
    Array shape = region.of(gx);
    for (int axis = 0; axis < axes; ++axis) shape.shape[2 + axis] += padding(axis);
    return shape;
  };
  const auto fits = [&](const Region& region) {
    return fits_scratch(padded_shape(region), problem.arithmetic);
  };
  SpatialLengths shortest{};  // Each region computes the padding again, so it should be the longer.
  for (int axis = 0; axis < axes; ++axis) shortest[axis] = padding(axis) + 1;
  for_each_region(gx, shortest, fits, [&](const Region& region) {
    Scratch scratch(stream);
    Array sums = scratch.array(padded_shape(region), problem.arithmetic, is_channels_last(gx));
    find_padded_gradient(stream, problem, gy, w, gx, region, sums);
    for (int axis = 0; axis < axes; ++axis) {
      fold(stream, problem, axis, region.first[2 + axis], gx.shape[2 + axis], sums);
      sums = sums.slice(2 + axis, problem.before[axis], region.count[2 + axis]);
    }
    apply_epilogue(stream, problem.arithmetic, sums, region.of(gx), region.of(epilogue));
  });
}

// The kernels find the residual at the result's offsets.
bool can_fuse_residual(const Array& result, const Epilogue& epilogue) {
  return !epilogue.residual.data || have_same_strides(result, epilogue.residual);
}

// Has `find_sums` fill scratch of the result's shape, and runs the epilogue as a kernel of its own.
template <class FindSums>
void with_unfused_epilogue(Stream& stream, DType arithmetic, const Array& result,
                           const Epilogue& epilogue, const FindSums& find_sums) {
  Scratch scratch(stream);
  const Array sums = scratch.array(result, arithmetic, is_channels_last(result));
  find_sums(sums);
  apply_epilogue(stream, arithmetic, sums, result, epilogue);
}

}  // namespace

void conv_forward(Stream& stream, const ConvProblem& problem, const Array& x, const Array& w,
                  const Array& y, const Epilogue& epilogue) {
  if (y.size() == 0) return;
  if (x.size() == 0) return apply_epilogue(stream, problem.arithmetic, {}, y, epilogue);
  if (!can_fuse_residual(y, epilogue)) {
    return with_unfused_epilogue(stream, problem.arithmetic, y, epilogue, [&](const Array& sums) {
      conv_forward(stream, problem, x, w, sums, {});
    });
  }
  const bool reorders = should_reorder(
      stream.device, problem,
      {.data = x, .other = w, .w = w, .y = y, .outputs = w.shape[0] / problem.groups});
  const auto run_region = [&](const Region& region, const ConvProblem& shifted, const Array& data) {
    const Subproblem sub{
        .pass = Pass::forward, .problem = shifted, .x = data, .w = w, .y = region.of(y)};
    run_subproblem(stream, sub, region.of(epilogue));
  };
  for_each_output_region(stream, problem, x, w, y, reorders ? sample_bytes(x) : 0, run_region);
}

void conv_backward_input(Stream& stream, const ConvProblem& problem, const Array& gy,
                         const Array& w, const Array& gx, const Epilogue& epilogue) {
  if (gx.size() == 0) return;
  if (gy.size() == 0) return apply_epilogue(stream, problem.arithmetic, {}, gx, epilogue);
  // The gaps get their epilogue from a kernel that covers all of gx. If that accumulated, the other
  // positions would get theirs twice.
  const bool adds_to_gaps = epilogue.accumulate && leaves_gaps(problem, w) &&
                            (epilogue.bias.data || epilogue.residual.data ||
                             epilogue.activation.kind != Activation::none);
  if (adds_to_gaps || !can_fuse_residual(gx, epilogue)) {
    return with_unfused_epilogue(stream, problem.arithmetic, gx, epilogue, [&](const Array& sums) {
      conv_backward_input(stream, problem, gy, w, sums, {});
    });
  }
  if (has_padding_mode(problem)) {
    backward_input_with_padding_mode(stream, problem, gy, w, gx, epilogue);
  } else {
    backward_input_with_zeros(stream, problem, gy, w, gx, epilogue);
  }
}

void conv_backward_weight(Stream& stream, const ConvProblem& problem, const Array& gy,
                          const Array& x, const Array& gw, bool accumulate) {
  if (gw.size() == 0) return;
  const Epilogue epilogue{.accumulate = accumulate};
  if (gy.size() == 0 || x.size() == 0) {
    return apply_epilogue(stream, problem.arithmetic, {}, gw, epilogue);
  }
  const bool reorders_x = should_reorder(
      stream.device, problem,
      {.data = x, .other = gy, .w = gw, .y = gy, .outputs = gw.shape[0] / problem.groups});
  const bool reorders_gy = reorders_x && should_reorder_gy_too(gy, problem.groups);
  const Index reordered_bytes =
      (reorders_x ? sample_bytes(x) : 0) + (reorders_gy ? sample_bytes(gy) : 0);

  // Several regions are added up in the arithmetic type, so that gw is rounded only once.
  Scratch scratch(stream);
  Array total;
  const auto add_region = [&](const Region& region, const ConvProblem& shifted, const Array& data) {
    Scratch region_scratch(stream);
    Subproblem sub{
        .pass = Pass::backward_weight, .problem = shifted, .x = data, .w = gw, .y = region.of(gy)};
    if (reorders_gy && can_reorder(sub.y, problem.groups)) {
      sub.y = reordered(stream, region_scratch, sub.y);
    }
    if (sub.y.size() == gy.size()) return run_subproblem(stream, sub, epilogue);
    const bool is_first = total.data == nullptr;
    if (is_first) total = scratch.array(gw, problem.arithmetic);
    sub.w = total;
    run_subproblem(stream, sub, {.accumulate = !is_first});
  };
  for_each_output_region(stream, problem, x, gw, gy, reordered_bytes, add_region);
  if (total.data) apply_epilogue(stream, problem.arithmetic, total, gw, epilogue);
}

void int8_conv(Stream& stream, const ConvProblem& problem, Pass pass, const ConvArrays& arrays,
               const Epilogue& epilogue, const Quantizations& quantizations) {
  const bool is_forward = pass == Pass::forward;
  assert(problem.arithmetic == DType::i32);
  assert(is_forward || (pass == Pass::backward_input && !has_padding_mode(problem)));
  const Array &result = arrays.result, &w = arrays.second;
  if (result.size() == 0) return;
  const auto finish = [&](const Region& region, const Array& sums) {
    apply_int8_epilogue(stream, sums, region.of(result), region.of(epilogue), quantizations);
  };
  if (arrays.first.size() == 0 || w.size() == 0) {
    const auto fits = [&](const Region& region) { return fits_one_launch(region.of(result)); };
    return for_each_region(result, kSinglePositions, fits,
                           [&](const Region& region) { finish(region, {}); });
  }
  const ZeroPoints zero_points{
      .data = PerChannel<std::int32_t>(quantizations.first.zero_point),
      .weights = PerChannel<std::int32_t>(quantizations.second.zero_point)};
  const auto run_region = [&](const Region& region, const ConvProblem& shifted, const Array& data) {
    Scratch scratch(stream);
    const Array sums = scratch.array(region.of(result), kInt8Sums, is_channels_last(result));
    const Subproblem sub{.pass = pass,
                         .problem = shifted,
                         .x = is_forward ? data : sums,
                         .w = w,
                         .y = is_forward ? sums : data,
                         .zero_points = zero_points};
    run_subproblem(stream, sub, {});
    finish(region, sums);
  };
  if (is_forward) {
    for_each_output_region(stream, problem, arrays.first, w, result, /*reordered_bytes=*/0,
                           run_region, zero_points);
  } else {
    for_each_input_region(stream, problem, arrays.first, result, /*reorders=*/false, run_region);
  }
}

}  // namespace convops::cuda
