// What an implicit GEMM kernel is told: c[m, n] = the sum over k of a[m, k] * b[n, k], per group.
#pragma once

#include <span>

#include "conv/matrix.h"
#include "conv/sink.h"

namespace convops::cuda {

// The sides of an operand: its own, m or n, and the one that is summed over.
constexpr int kOwn = 0, kDeep = 1;

// How an operand gets to shared memory.
enum class Route : int {
  packs,      // in asynchronous copies of 16 bytes
  elements,   // one by one
  converted,  // the same, but each is converted or quantized on the way
};

struct Operand : Matrix {
  Floats values;
  int item_bytes;
  Route route = Route::elements;
  int run_side = kOwn;   // the side along which the 16 bytes lie in shared memory
  int lane_side = kOwn;  // the side along which a warp's lanes read
};

struct Product {
  Operand operands[2];  // a and b
  Matrix c;
  Sink sink;
  Divisor channels;  // the first digit of n
  bool log_quantize = false;
  int store_side = 0;  // of c
  bool stores_packs = false;

  Divisor n_tiles, m_tiles, parts;  // a block's digits. The group follows
  int part_depth = 0;               // a multiple of the tile's depth
};

// One instance of a kernel, and what the choice among them needs to know.
struct Tile {
  int m, n, depth;
  int shared_bytes;
  int resident;  // blocks on one multiprocessor
  float cycles;  // that a busy multiprocessor of an H100 takes for one step of `depth`
  void (*launch)(Stream& stream, const Product& product, Index blocks);
};

std::span<const Tile> scalar_tiles(DType arithmetic);
std::span<const Tile> tensor_tiles();

}  // namespace convops::cuda
