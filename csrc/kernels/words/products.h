// The products of eight-bit layers.
#pragma once

#include "kernels/product.h"
#include "kernels/word.h"

namespace convops {

// C[i, j] = sum over k of A[i, k] (B[j, k] - zero point j), with vectors along k. B is read
// where it lies, and whole vectors of A must be readable.
struct ByteDots {
  const Pair* a;
  Index a_pitch, rows;
  const std::uint8_t* b;
  DType dtype;
  const std::int32_t* zero_points;  // without them, B is centered
  Index b_pitch, columns;
  Index depth;  // in bytes of B
  WordSum* c;
  Index c_pitch;
};

struct WordProductKernels {
  // Of each, only `outer` and the sizes are set. Quads need dot products.
  ProductKernels<Pair, Pair, WordSum> pairs;
  ProductKernels<Quad, Quad, WordSum> quads;
  void (*dots)(const ByteDots&);
  double slots_per_pair;  // the time of a product of pairs, where one of floats or quads takes 1
  DType quad_data;
};

}  // namespace convops
