// Packs weights for Winograd's products.
#pragma once

#include <vector>

#include "conv/weights/layout.h"
#include "conv/weights/word_packer.h"
#include "conv/winograd/tiling.h"
#include "conv/winograd/transform.h"

namespace convops::cpu {

// PanelPacker's blocks, one panel at a time, evaluated at the points.
template <class T>
class PointPacker {
 public:
  PointPacker(const Layer& layer, const WinogradTiling& tiling, const PackedLayout& packed,
              Index lanes)
      : tiling_(tiling),
        lanes_(lanes),
        width_(packed.width),
        packer_(layer, tiling.tap_order),
        tap_pitch_(lesser(kSlice, packed.depth) * packed.width),
        taps_(layer.taps() * tap_pitch_),
        room_(TileTransform<T>::kRoom) {}

  void pack(Index group, Range sources, Range targets, T* block, Index pitch, Index /*stride*/) {
    const Index point_pitch = sources.count * pitch, start = 0;
    for_each_part(sources, kSlice, [&](Range slice) {
      packer_.pack(group, slice, targets, taps_.data(), width_, 0);
      const Index tap_pitch = slice.count * width_;
      prepare(tap_pitch, point_pitch);
      T* target = block + (slice.begin - sources.begin) * width_;
      for (Index i = 0; const Piece& piece : tiling_.pieces) {
        transforms_[i++].run({&taps_[piece.first_tap * tap_pitch], &start},
                             {target + piece.first_point * point_pitch, &start}, 1, tap_pitch,
                             room_.data());
      }
    });
  }

 private:
  static constexpr Index kSlice = tuning::winograd::kPackedChannels;

  void prepare(Index tap_pitch, Index point_pitch) {
    if (tap_pitch == tap_pitch_ && point_pitch == point_pitch_) return;
    tap_pitch_ = tap_pitch;
    point_pitch_ = point_pitch;
    transforms_.clear();
    for (const Piece& piece : tiling_.pieces) {
      using Grid = typename TileTransform<T>::Grid;
      const int rank = tiling_.rank;
      transforms_.emplace_back(TileTransform<T>::evaluate, rank,
                               Grid{piece.taps, dense_strides(piece.taps, rank, tap_pitch)},
                               Grid{piece.points, dense_strides(piece.points, rank, point_pitch)},
                               lanes_);
    }
  }

  const WinogradTiling& tiling_;
  const Index lanes_, width_;
  PanelPacker<T> packer_;
  Index tap_pitch_, point_pitch_ = 0;
  const Scratch<T> taps_, room_;
  std::vector<TileTransform<T>> transforms_;
};

}  // namespace convops::cpu
