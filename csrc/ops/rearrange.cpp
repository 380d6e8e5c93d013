#include "ops/rearrange.h"

#include "core/isa.h"
#include "core/threads.h"
#include "kernels/rearrange.h"
#include "ops/tiles.h"

namespace convops::cpu {
namespace {

constexpr Index kTileSize = 32768;
constexpr Index kLongestWholeBlock = 128;  // a tile holds whole blocks, up to this side

// Both views are (N, C, H, W, block, block).
void copy_blocks(const Array& src, const Array& dst, const Array& space) {
  // Lines lie along the channels only where those are dense, and enough to be worth a loop.
  const bool along_channels = space.strides[1] == 1 && (space.shape[1] >= 8 || space.shape[3] < 8);
  const int line = along_channels ? 1 : 3, outer = along_channels ? 3 : 2;
  const int sheet = along_channels ? 2 : 1;
  const auto& rearrange = kernels<RearrangeKernels>();
  const Index whole_block = lesser(space.shape[4], kLongestWholeBlock);
  const Tiles tiles(space, kTileSize, {0, 0, 0, 0, whole_block, whole_block});
  parallel_for(tiles.count(), static_cast<double>(space.size()) / 2, [&](Index task) {
    const Slice slice = tiles[task];
    const Array from = slice.of(src), to = slice.of(dst);
    const auto loop = [&](int axis) {
      return CopyLoop{slice.count[axis], from.strides[axis], to.strides[axis]};
    };
    const CopyBlock block{loop(outer), loop(4), loop(5), loop(line)};
    for (Index n = 0; n < slice.count[0]; ++n) {
      for (Index i = 0; i < slice.count[sheet]; ++i) {
        rearrange.copy(block, item_size(src.dtype),
                       from.at(n * from.strides[0] + i * from.strides[sheet]),
                       to.at(n * to.strides[0] + i * to.strides[sheet]));
      }
    }
  });
}

}  // namespace

void space2depth(const DepthProblem& problem, const Array& space, const Array& depth) {
  if (space.size() == 0) return;
  const Array view = problem.space_view(space);
  copy_blocks(view, problem.depth_view(depth), view);
}

void depth2space(const DepthProblem& problem, const Array& depth, const Array& space) {
  if (space.size() == 0) return;
  const Array view = problem.space_view(space);
  copy_blocks(problem.depth_view(depth), view, view);
}

}  // namespace convops::cpu
