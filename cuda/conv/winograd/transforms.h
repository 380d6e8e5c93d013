// Winograd's F(4x4, 3x3) and F(3x3, 4x4), at the points 0, 1, -1, 2, -2 and infinity.
//
// Both slide a small square, the filter, over a 6x6 square of data, in 36 products where direct
// sums take 144. Every coefficient is a whole number, and the one division comes last. So nothing
// underflows that would not in a direct sum.
#pragma once

#include "cuda/frame/storage.h"

namespace convops::cuda::winograd {

constexpr int kPoints = 6;

// The side of the result of a filter with this side.
constexpr int result_side(int filter_side) { return kPoints + 1 - filter_side; }

template <int kLength>
struct Line {
  float values[kLength];
  CONVOPS_DEVICE float& operator[](int i) { return values[i]; }
  CONVOPS_DEVICE float operator[](int i) const { return values[i]; }
};

// The data's transform.
CONVOPS_DEVICE Line<kPoints> to_points(const Line<kPoints>& d) {
  const float even1 = d[4] - 4 * d[2], odd1 = d[3] - 4 * d[1];
  const float even2 = d[4] - d[2], odd2 = d[3] - d[1];
  return {{even2 + 4 * (d[0] - d[2]), even1 + odd1, even1 - odd1, even2 + 2 * odd2,
           even2 - 2 * odd2, d[5] - d[3] - 4 * odd2}};
}

// A filter's transform is its value as a polynomial at each point.
CONVOPS_DEVICE Line<kPoints> to_points(const Line<3>& g) {
  const float even1 = g[0] + g[2], even2 = g[0] + 4 * g[2];
  return {{g[0], even1 + g[1], even1 - g[1], even2 + 2 * g[1], even2 - 2 * g[1], g[2]}};
}

CONVOPS_DEVICE Line<kPoints> to_points(const Line<4>& g) {
  const float even1 = g[0] + g[2], odd1 = g[1] + g[3];
  const float even2 = g[0] + 4 * g[2], odd2 = g[1] + 4 * g[3];
  return {{g[0], even1 + odd1, even1 - odd1, even2 + 2 * odd2, even2 - 2 * odd2, g[3]}};
}

// The results of one axis come out this many times too large.
constexpr float kGain = 24;

// kGain times the results, from the products at the points.
template <int kLength>
CONVOPS_DEVICE Line<kLength> from_points(const Line<kPoints>& m) {
  const float even1 = -4 * (m[1] + m[2]), odd1 = -4 * (m[1] - m[2]);
  const float even2 = m[3] + m[4], odd2 = m[3] - m[4];
  Line<kLength> results{{6 * m[0] + even1 + even2, odd1 + 2 * odd2, even1 + 4 * even2}};
  if constexpr (kLength == 4) results[3] = odd1 + 8 * odd2;
  results[kLength - 1] += kGain * m[5];
  return results;
}

template <int kSide>
struct Square {
  Line<kSide> rows[kSide];
};

// Applies the transform of a line to each column of a square, and then to each row.
template <int kTo, int kFrom, class Transform>
CONVOPS_DEVICE Square<kTo> along_both_axes(const Square<kFrom>& square,
                                           const Transform& transform) {
  Line<kFrom> halfway[kTo];
#pragma unroll
  for (int j = 0; j < kFrom; ++j) {
    Line<kFrom> column;
#pragma unroll
    for (int i = 0; i < kFrom; ++i) column[i] = square.rows[i][j];
    const Line<kTo> transformed = transform(column);
#pragma unroll
    for (int i = 0; i < kTo; ++i) halfway[i][j] = transformed[i];
  }
  Square<kTo> result;
#pragma unroll
  for (int i = 0; i < kTo; ++i) result.rows[i] = transform(halfway[i]);
  return result;
}

template <int kSide>
CONVOPS_DEVICE Square<kPoints> to_points(const Square<kSide>& square) {
  return along_both_axes<kPoints>(square, [](const Line<kSide>& line) { return to_points(line); });
}

template <int kSide>
CONVOPS_DEVICE Square<kSide> from_points(const Square<kPoints>& products) {
  Square<kSide> results = along_both_axes<kSide>(
      products, [](const Line<kPoints>& line) { return from_points<kSide>(line); });
#pragma unroll
  for (Line<kSide>& row : results.rows) {
#pragma unroll
    for (float& value : row.values) value *= 1 / (kGain * kGain);
  }
  return results;
}

}  // namespace convops::cuda::winograd
