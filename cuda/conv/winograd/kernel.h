// What the Winograd kernel is told: c[m, n] = the sum over k of a[m, k] correlated with b[n, k].
// All three are matrices of patches.
//
//                     m               n                k               a     b     c
//   correlation       tile            output channel   input channel   6x6   3x3   4x4
//   weight gradient   input channel   output channel   tile            6x6   4x4   3x3
#pragma once

#include "cuda/conv/epilogue.h"
#include "cuda/conv/winograd/patches.h"
#include "cuda/frame/stream.h"

namespace convops::cuda::winograd {

// A block has this many m and as many n, and takes this many k in one step.
constexpr int kBlockSide = 32, kStepDepth = 8;

struct Operand : Patches {
  const float* values;
};

struct Product {
  Operand a, b;
  Patches c;
  KernelEpilogue epilogue;
  bool stores_rows;  // whether each row of a patch of c is an aligned Vector

  Divisor n_blocks, m_blocks, parts;  // the digits of a block's index. The slowest is the group.
  int depth, part_depth;              // the k of the whole sum, and of one part
};

int block_shared_bytes();

void launch_product(Stream& stream, const Product& product, bool is_weight_gradient, Index groups);

}  // namespace convops::cuda::winograd
