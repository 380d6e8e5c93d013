// The two matrix products behind every dense layer. They reach their operands through tables of
// offsets, so one kernel serves any geometry, and no im2col matrix is ever made.
//
// A, B and C are the types of the matrices of those names. Sums are kept in C.
#pragma once

#include "core/array.h"
#include "kernels/finish.h"
#include "kernels/lookahead.h"

namespace convops {

// A stretch of the reduction, such as the channels under one tap: `depth` steps from these offsets.
struct Segment {
  Index a, b, depth;
};

// `width` adjacent columns, at these offsets in B and in C.
struct Panel {
  Index b, c, width;
};

// Repeats a product with its operands moved on by these strides.
struct Batch {
  Index count = 1, a = 0, b = 0, c = 0, bias = 0;
};

// C[i, j] = sum over k of A[i, k] B[k, j], with A broadcast and vectors along j. Whole vectors of
// B and of `column_bias` must be readable, but nothing beyond a panel's width is written.
template <class A, class B = A, class C = A>
struct OuterProduct {
  const A* a;
  const Index* a_rows;
  Index a_step;
  const B* b;
  Index b_step;
  C* c;
  const Index* c_rows;
  Index rows;
  const Panel* panels;  // none is wider than the first
  Index panel_count;
  const Segment* segments;  // none is empty
  Index segment_count;
  const C* row_bias = nullptr;     // indexed by row
  const C* column_bias = nullptr;  // indexed like a row of C
  Finish<C> finish = {};
  Batch batch = {};
  Lookahead* ahead = nullptr;
};

// C[i, j] (+)= sum over k of A[i, k] B[j, k], with vectors along k, which is contiguous in both.
// Nothing beyond a segment is read.
template <class A, class B = A, class C = A>
struct InnerProduct {
  const A* a;
  const Index* a_rows;
  Index rows;
  const B* b;
  const Index* b_rows;
  Index columns;
  const Segment* segments;
  Index segment_count;
  C* c;
  Index c_pitch;
  bool add;
  Batch batch = {};
  Lookahead* ahead = nullptr;
};

constexpr int kMaxPanelVectors = 8;
constexpr int kInnerColumns = 4;  // of the dot products' register tile

template <class A, class B = A, class C = A>
struct ProductKernels {
  void (*outer)(const OuterProduct<A, B, C>&);
  // For one step, and one panel of any width. There is no bias, clamp or batch, and an addend is C.
  void (*rank_one)(const OuterProduct<A, B, C>&);
  void (*inner)(const InnerProduct<A, B, C>&);
  Index lanes;
  // The rows of the outer product's register tile, for a panel of so many vectors.
  int tile_rows[kMaxPanelVectors + 1];
  int panel_vectors;  // of the best tile
  int inner_rows;     // of the dot products' register tile
};

}  // namespace convops
