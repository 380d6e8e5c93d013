// What an implicit GEMM kernel is told: c[m, n] = the sum over k of a[m, k] * b[n, k], per group.
#pragma once

#include <span>

#include "cuda/conv/epilogue.h"
#include "cuda/conv/matrix.h"
#include "cuda/conv/quantization.h"
#include "cuda/frame/tuning.h"

namespace convops::cuda {

// The sides of an operand: m or n, and the one that is summed over. Then the sides of c.
constexpr int kSideMN = 0, kSideK = 1;
constexpr int kSideM = 0, kSideN = 1;

// How an operand gets to shared memory.
enum class Access : int {
  vectors,    // in asynchronous copies of 16 bytes
  elements,   // gathered one by one
  converted,  // the same, but each is converted or quantized on the way
};

struct Operand : Matrix {
  Floats values;
  int item_bytes;
  Access access = Access::elements;
  int run_side = kSideMN;   // the side along which 16 adjacent bytes of shared memory run
  int lane_side = kSideMN;  // the side along which a warp's lanes gather
};

struct Product {
  Operand operands[2];  // a and b
  Matrix c;
  KernelEpilogue epilogue;
  Divisor channels;  // the fastest digit of n, which selects the bias
  bool log_quantize = false;
  int store_side = kSideM;  // the side of c along which a warp's lanes write
  bool stores_vectors = false;

  Divisor n_tiles, m_tiles, parts;  // the digits of a block's index. The slowest is the group.
  int part_depth = 0;               // the k of one part: a multiple of the tile's depth

  ZeroPoints zero_points;  // of a and b, if they have eight bits
};

// One instance of the kernel, and what the cost model needs to know about it.
struct Tile {
  int m, n, depth;  // `depth` is the k of one step
  int threads, shared_bytes;
  int resident;  // blocks that the registers of one multiprocessor have room for
  float step_cycles;
  void (*launch)(Stream& stream, const Product& product, Index blocks);
};

// The tiles for one kind of operand.
struct TileSet {
  std::span<const Tile> tiles;
  DType sum_type;
  tuned::BlockCycles cycles;
};

TileSet simt_tiles(DType arithmetic);
TileSet int8_tiles(Index products);  // in each sum
TileSet tensor_tiles();

struct TileChoice {
  const Tile* tile = nullptr;
  Index parts = 1, part_depth = 0;
};

// The tile, and the split of the sum, that should take the least time, unless tuning() forces them.
TileChoice choose_tile(const Device& device, const TileSet& set, const Operand& a, const Operand& b,
                       Index groups, Index max_parts);

std::string name_of(const Tile& tile);

}  // namespace convops::cuda
