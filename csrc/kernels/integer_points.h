// Winograd's matrices in whole numbers, which make his method exact.
//
// Sums wrap, and so give the result times a denominator, modulo 2^32. The denominator's odd part
// has an inverse there, so only its factors of 2 cost bits. With these points it has one for each
// axis, where the usual 0, 1, -1, 2, -2 and infinity have three.
#pragma once

#include "core/integers.h"

namespace convops::integer_points {

constexpr int kMaxPoints = 6;

struct Fraction {
  int numerator, denominator;
};

// A tile of n points takes the first n.
constexpr Fraction kPoints[kMaxPoints] = {{0, 1}, {1, 0}, {1, 1}, {-1, 1}, {2, 1}, {-1, 2}};

// What the result of a tile of so many points is multiplied by.
constexpr int kDenominators[kMaxPoints + 1] = {1, 1, 1, 1, 2, 6, 30};

// Row p, column j of the matrices, which have n rows.

static constexpr int collect(int /*n*/, int columns, int p, int j) {
  int value = 1;
  for (int i = 1; i < columns; ++i) value *= i <= j ? kPoints[p].numerator : kPoints[p].denominator;
  return value;
}

// The coefficients of the polynomial that is 0 at all the points but p.
static constexpr int spread(int n, int /*columns*/, int p, int j) {
  int coefficients[kMaxPoints] = {1};
  for (int q = 0; q < n; ++q) {
    for (int i = n - 1; q != p && i >= 0; --i) {
      coefficients[i] = (i > 0 ? coefficients[i - 1] * kPoints[q].denominator : 0) -
                        coefficients[i] * kPoints[q].numerator;
    }
  }
  return coefficients[j];
}

// The weights make up for that polynomial's value at p, which is not 1.
static constexpr int evaluate(int n, int columns, int p, int j) {
  int value_at_p = 0;
  for (int i = 0; i < n; ++i) value_at_p += spread(n, n, p, i) * collect(n, n, p, i);
  return kDenominators[n] / value_at_p * collect(n, columns, p, j);
}

// The most that a row of a matrix adds up to: in magnitudes, and as it is.
struct Gain {
  Index magnitudes = 0, sum = 0;
};

template <class Matrix>
static constexpr Gain gain_of(Matrix matrix, int n, int columns) {
  Gain gain;
  for (int p = 0; p < n; ++p) {
    Index magnitudes = 0, sum = 0;
    for (int j = 0; j < columns; ++j) {
      const int entry = matrix(n, columns, p, j);
      magnitudes += greater(entry, -entry);
      sum += entry;
    }
    gain = {greater(gain.magnitudes, magnitudes), greater(gain.sum, greater(sum, -sum))};
  }
  return gain;
}

}  // namespace convops::integer_points
