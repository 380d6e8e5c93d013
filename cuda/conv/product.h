// What an implicit GEMM kernel is told: c[m, n] = the sum over k of a[m, k] * b[n, k], per group.
#pragma once

#include <span>

#include "cuda/conv/matrix.h"
#include "cuda/conv/sink.h"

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
  int threads, shared_bytes;
  int resident;  // blocks that the registers of one multiprocessor have room for
  float cycles;  // that a busy multiprocessor of an H100 takes for one step of `depth`
  void (*launch)(Stream& stream, const Product& product, Index blocks);
};

// The tiles of one kind of core, and the cycles that they share.
struct TileSet {
  std::span<const Tile> tiles;
  float slow_row;     // added to a step, for each row of an operand that does not come in packs
  float store;        // for each sum
  float step_stall;   // in a step of a block that is alone on its multiprocessor
  float slow_stall;   // added to that, for each operand that does not come in packs
  float start_stall;  // at the start and the end of such a block
};

TileSet scalar_tiles(DType arithmetic);
TileSet tensor_tiles();

struct Choice {
  const Tile* tile = nullptr;
  Index parts = 1, part_depth = 0;
};

// The tile, and the split of the sum, that should take the least time.
Choice choose_tile(const Device& device, const TileSet& set, const Operand& a, const Operand& b,
                   Index groups, Index most_parts);

std::string name_of(const Tile& tile);

}  // namespace convops::cuda
