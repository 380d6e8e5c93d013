#include "cuda/ops/rearrange.h"

#include <cassert>

#include "cuda/frame/tuning.h"
#include "cuda/frame/walk.h"

namespace convops::cuda {
namespace {

constexpr int kThreads = 256;

// The square of elements that one thread copies, with its steps in the target and the source.
struct Square {
  int side;
  Index rows[2], columns[2];
};

template <class Word>
__global__ void copy_squares_kernel(const __grid_constant__ Walk<2> walk, Square square,
                                    Word* __restrict__ dst, const Word* __restrict__ src) {
  const int element = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (element >= walk.size) return;
  const auto offsets = walk.offsets(element);
  for (int i = 0; i < square.side; ++i) {
    for (int j = 0; j < square.side; ++j) {
      dst[offsets[0] + i * square.rows[0] + j * square.columns[0]] =
          src[offsets[1] + i * square.rows[1] + j * square.columns[1]];
    }
  }
}

// Both views are (N, C, H, W, block, block). A thread takes a small block whole, so that a warp
// uses every part of the cache lines that it touches on both sides.
void copy_blocks(Stream& stream, Array src, Array dst) {
  assert(src.dtype == dst.dtype && dst.rank == 6 && have_same_shape(src, dst));
  const int side =
      dst.shape[4] <= tuned::kDepthMaxBlockPerThread ? static_cast<int>(dst.shape[4]) : 1;
  const Square square{.side = side,
                      .rows = {dst.strides[4], src.strides[4]},
                      .columns = {dst.strides[5], src.strides[5]}};
  if (side > 1) src.rank = dst.rank = 4;
  for_each_walkable(std::array{dst, src}, [&](const std::array<Array, 2>& parts) {
    const Walk<2> walk(parts);
    with_word(dst.dtype, [&]<class Word>(Word) {
      launch<copy_squares_kernel<Word>>(stream, grid_of_threads(walk.size, kThreads), walk, square,
                                        static_cast<Word*>(parts[0].data),
                                        static_cast<const Word*>(parts[1].data));
    });
  });
}

}  // namespace

void space2depth(Stream& stream, const DepthProblem& problem, const Array& space,
                 const Array& depth) {
  copy_blocks(stream, problem.space_view(space), problem.depth_view(depth));
}

void depth2space(Stream& stream, const DepthProblem& problem, const Array& depth,
                 const Array& space) {
  copy_blocks(stream, problem.depth_view(depth), problem.space_view(space));
}

}  // namespace convops::cuda
