// Arrays seen as matrices that are never made, such as the im2col matrix of an image.
//
// A row or column number is read as the digits of a mixed radix: the sample and the pixel, say, or
// the channel and the tap. Each row and each column comes down to an Entry. An element's offset is
// the sum of its row's and its column's, and the test of whether it falls in the padding is such a
// sum too. So a kernel keeps a table of entries, and its inner loop is the same for any geometry,
// memory order and pass.
#pragma once

#include <bit>
#include <stdexcept>

#include "cuda/frame/divisor.h"
#include "cuda/frame/launch.h"

namespace convops::cuda {

// `low` and `high` hold a signed bit field for each axis that has padding. In the sum of a row's
// and a column's entries, the field of `low` is the tap minus the first tap that is inside the
// array, and that of `high` is the last such tap minus the tap. So the element is inside just if no
// field is negative, and one mask tests all axes at once. The lowest bits of `low` hold `count`.
struct alignas(16) Entry {
  static constexpr int kCountBits = 4, kFieldsEnd = 30, kLongestRun = 8;
  static constexpr std::uint32_t kAbsent = 3U << kFieldsEnd;  // a field of -1: no such row

  Index offset = 0;
  std::uint32_t low = kAbsent, high = 0;

  // How many elements follow one another along the first digit, from this one on, up to 8.
  CONVOPS_DEVICE int count() const { return static_cast<int>(low % (1 << kCountBits)); }
};

// An axis with taps at origin + place * step + tap * spacing, of which 0 to length - 1 are inside.
struct Taps {
  Index origin, step, spacing, length, count;
};

// The same as a kernel takes it, for an axis on which some taps fall outside.
struct PaddedAxis {
  Index origin, step, length;
  Divisor spacing;
  int span;            // the taps times their spacing
  std::uint32_t unit;  // the lowest bit of its fields in an Entry

  // How many taps lie less than `distance` from the first.
  CONVOPS_DEVICE int taps_within(Index distance) const {
    const int bounded = static_cast<int>(lesser(greater(distance, 0), span));
    return spacing.quotient(bounded + static_cast<int>(spacing.value) - 1);
  }
};

struct Digit {
  Divisor length;
  std::int8_t padded_axis = -1;  // the PaddedAxis whose place or tap this is, if any
  bool is_tap = false;
  Index stride = 0;
};

// The rows of a matrix, or its columns.
struct Side {
  Digit digits[kMaxRank + 1];  // the fastest first
  int rank = 0;
  int size = 1;
  // The first digit may be rounded up to whole runs. Its values from this one on are absent.
  int first_length = 1;

  // Adds the next slower digit, and merges it with the last where the strides allow.
  void append(Index length, Index stride, int padded_axis = -1, bool is_tap = false) {
    if (length > INT32_MAX / 2 / size) {
      throw std::length_error("on a GPU, channels times taps must be below 2**30");
    }
    if (length == 1 && (padded_axis < 0 || is_tap)) return;
    const bool is_rounded_up = rank == 1 && first_length != size;
    size *= static_cast<int>(length);
    Digit* const last = rank > 0 ? &digits[rank - 1] : nullptr;
    if (last && !is_rounded_up && padded_axis < 0 && last->padded_axis < 0 &&
        stride == last->stride * last->length.value) {
      last->length = Divisor(last->length.value * length);
    } else {
      digits[rank++] = {.length = Divisor(length),
                        .padded_axis = static_cast<std::int8_t>(padded_axis),
                        .is_tap = is_tap,
                        .stride = stride};
    }
    if (rank == 1) first_length = size;
  }

  // Begins with a digit that is rounded up to a multiple of `run`.
  void start(Index length, Index stride, Index run) {
    append(round_up(length, run), stride);
    first_length = static_cast<int>(length);
  }
};

// The Entry of a row or column. Entries are added, so only one side of a matrix may be `counted`,
// which sets Entry::count.
CONVOPS_DEVICE Entry locate(const Side& side, const PaddedAxis* padded_axes, int index,
                            bool counted) {
  if (index >= side.size) return {};
  Entry entry{.offset = 0, .low = 0, .high = 0};
  int left = 1;
#pragma unroll 1
  for (int i = 0; i < side.rank; ++i) {
    const Digit& digit = side.digits[i];
    const int value = digit.length.take(index);
    if (i == 0) left = side.first_length - value;
    entry.offset += value * digit.stride;
    if (digit.padded_axis < 0) continue;
    const PaddedAxis& axis = padded_axes[digit.padded_axis];
    int first = -value, last = -value;
    if (!digit.is_tap) {
      const Index start = axis.origin + value * axis.step;
      first = axis.taps_within(-start);
      last = axis.taps_within(axis.length - start) - 1;
    }
    entry.low -= first * axis.unit;
    entry.high += last * axis.unit;
  }
  if (left <= 0) return {};
  if (counted) entry.low += left < Entry::kLongestRun ? left : Entry::kLongestRun;
  return entry;
}

struct Matrix {
  Side sides[2];
  PaddedAxis padded_axes[kMaxSpatial];
  Index origin = 0;  // the offset of row 0 and column 0, which may be in the padding
  Index group_stride = 0;
  std::uint32_t signs = 1U << 31;  // the sign bits of the fields
  int padded_axis_count = 0, field_bits = Entry::kCountBits;

  // Adds an axis of an array, with its places to one side and its taps to the other.
  void append_axis(int place_side, Index places, const Taps& taps, Index stride) {
    const Index span = taps.count * taps.spacing;
    int number = -1;
    const Index last = taps.origin + (places - 1) * taps.step + span - taps.spacing;
    if (taps.origin < 0 || last >= taps.length) {
      const std::uint32_t unit = 1U << field_bits;
      field_bits += std::bit_width<std::uint64_t>(taps.count - 1) + 1;
      if (field_bits > Entry::kFieldsEnd || span > 1 << 30) {
        throw std::length_error("on a GPU, a padded filter cannot be this large");
      }
      signs |= 1U << (field_bits - 1);
      number = padded_axis_count++;
      padded_axes[number] = {.origin = taps.origin,
                             .step = taps.step,
                             .length = taps.length,
                             .spacing = Divisor(taps.spacing),
                             .span = static_cast<int>(span),
                             .unit = unit};
    }
    origin += taps.origin * stride;
    sides[place_side].append(places, taps.step * stride, number);
    sides[1 - place_side].append(taps.count, taps.spacing * stride, number, /*is_tap=*/true);
  }

  // Whether the element is in the array. If not, it reads as zero and is not written.
  CONVOPS_DEVICE bool holds(const Entry& a, const Entry& b) const {
    return (((a.low + b.low) | (a.high + b.high)) & signs) == 0;
  }

  // Whether each run of `width` along `side` lies in one piece and is aligned, if offset 0 is.
  bool has_vectors(int side, int width) const {
    const Side& along = sides[side];
    bool aligned = origin % width == 0 && group_stride % width == 0;
    for (int s = 0; s < 2; ++s) {
      for (int i = s == side; i < sides[s].rank; ++i)
        aligned &= sides[s].digits[i].stride % width == 0;
    }
    return aligned && along.digits[0].stride == 1 && along.digits[0].padded_axis < 0 &&
           along.first_length % width == 0;
  }

  // The side along which neighbours are nearer in memory.
  int nearer_side() const {
    const auto least_stride = [&](const Side& side) {
      for (int i = 0; i < side.rank; ++i) {
        if (i > 0 || side.first_length > 1) return std::abs(side.digits[i].stride);
      }
      return INT64_MAX;
    };
    return least_stride(sides[1]) < least_stride(sides[0]);
  }
};

}  // namespace convops::cuda
