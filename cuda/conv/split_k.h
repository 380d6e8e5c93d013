// Split-K: where a result has too few sums to fill the GPU, each sum is cut into parts. The parts
// go to scratch, and a second kernel adds them in a fixed order and runs the epilogue.
#pragma once

#include <cassert>

#include "core/integers.h"
#include "cuda/conv/correlation.h"
#include "cuda/conv/epilogue.h"
#include "cuda/elementwise/elementwise.h"
#include "cuda/frame/tuning.h"

namespace convops::cuda {

struct SplitK {
  Index parts = 1;
  bool channels_last = false;            // the order of a part in scratch
  bool always_in_scratch = false;        // If not, a kernel with one part writes the result itself.
  decltype(&sum_parts) add = sum_parts;  // the second kernel
};

// How many parts of `result` the scratch may hold.
inline Index max_parts(const Correlation& c, const Array& result) {
  const Index bytes =
      tuning().scratch_bytes + tuned::kSplitKScratchPerWeight * c.w.bytes(c.arithmetic);
  return greater(1, bytes / (result.size() * item_size(c.arithmetic)));
}

// The number of parts to aim for: the launcher's `preferred` one, unless tuning() forces another.
inline Index wanted_parts(Index preferred, const Correlation& c, const Array& result) {
  return std::clamp<Index>(tuning().parts > 0 ? tuning().parts : preferred, 1,
                           max_parts(c, result));
}

// Calls `launch` with the array that the kernel is to write and its epilogue, then adds the parts.
template <class Launch>
void launch_split_k(Stream& stream, DType sum_type, const SplitK& split, const Array& result,
                    const Epilogue& epilogue, const Launch& launch) {
  assert(split.parts >= 1);
  if (split.parts == 1 && !split.always_in_scratch) {
    return launch(result, KernelEpilogue(result, epilogue));
  }
  const Index part_stride = round_up(result.size(), kVectorLength);  // keeps each part aligned
  Scratch scratch(stream);
  Array first_part = dense_like(result, sum_type, split.channels_last);
  first_part.data = scratch.take<char>(split.parts * part_stride * item_size(sum_type));
  KernelEpilogue store_only(first_part, {});
  store_only.part_stride = part_stride;
  launch(first_part, store_only);
  split.add(stream, first_part, split.parts, part_stride, result, epilogue);
}

}  // namespace convops::cuda
