// The epilogue of an eight-bit layer, which takes exact sums to a result of any type.
#pragma once

#include "core/activation.h"
#include "core/integers.h"
#include "kernels/word.h"

namespace convops {

// How steps become bytes of either type, between two limits. Kernels round to signed bytes and flip
// them last. Each field repeats its value to fill a word, which a kernel can load as a vector.
struct ByteRounding {
  std::uint32_t offset, low, high, flip;
};

// The limits are in whole steps from the zero point.
static constexpr ByteRounding byte_rounding(DType dtype, int zero_point, int low = -255,
                                            int high = 255) {
  const int offset = flipped(zero_point, dtype, DType::i8);
  const auto in_each_byte = [](Index value) {
    return static_cast<std::uint8_t>(lesser(greater(value, -128), 127)) * 0x01010101U;
  };
  return {.offset = static_cast<std::uint16_t>(offset) * 0x00010001U,
          .low = in_each_byte(offset + low),
          .high = in_each_byte(offset + high),
          .flip = flip_between(dtype, DType::i8) * 0x01010101U};
}

// A sum becomes activation(sum * scale + shift + residual). The units are those of the result, so
// for eight bits they are steps. Only a curve needs real ones, and is followed by a `gain`.
struct Rescaling {
  // The type of the arithmetic, and of the two arrays. With f32, every value fits an int32 on its
  // way to eight bits.
  DType real = DType::f32;
  // For each channel, with spare vectors at the end. Without them the sums are stored as they are.
  const void *scale = nullptr, *shift = nullptr;
  double residual_scale = 1;
  int residual_zero_point = 0;
  double low = -__builtin_inf(), high = __builtin_inf();  // of a clamp
  Activation curve = {};                                  // an activation that is no clamp
  double gain = 1;
  ByteRounding rounding = {};  // for eight bits, with the clamp
};

// Planes of lines of sums, of which whole vectors must be readable. A line either runs along the
// channels, or lies in one, and then each plane has the next.
template <class Sum>
struct Rescale {
  const Sum* sums;
  const Index* sum_lines;
  void* target;
  DType dtype;
  const Index* target_lines;
  Index line_count, length, target_step;
  Index planes = 1, sum_plane = 0, target_plane = 0;
  Index channel;  // of the first sum
  bool runs_along_channels;
  const void* residual = nullptr;  // its lines and planes lie as the target's
  DType residual_dtype = DType::f32;
  Index residual_step = target_step;
  bool accumulate = false;  // only for bare sums, into f64
};

// The least and the greatest absolute value. A NaN counts as infinite.
template <class T>
struct Extent {
  T least, greatest;
};

// Sum is WordSum, or float or double with whole numbers.
template <class Sum>
struct RescaleKernels {
  void (*rescale)(const Rescale<Sum>&, const Rescaling&);
  // For scales and shifts, which end in a spare vector. It is null for WordSum.
  Extent<Sum> (*multiply)(Sum* values, Index count, Sum factor);
};

}  // namespace convops
