// One operand of a box, transformed: for each piece, an array of [tile][point][channel]. Transforms
// thus stream through memory, and the scattered accesses fall to the products, which can hide them.
#pragma once

#include "conv/tiles/operand.h"
#include "conv/winograd/tiling.h"
#include "conv/winograd/transform.h"

namespace convops::cpu {

template <class T>
struct PointArray {
  T* data;
  Index point_pitch, tile_pitch;
  std::vector<Index> starts;  // of each tile
};

// Lays out an array for each piece, in one block of scratch.
template <class T>
class PointArrays {
 public:
  // Pieces share the array of the piece that `same` names.
  PointArrays(const WinogradTiling& tiling, Index channels, Index lanes, Index Piece::* same)
      : size_(lay_out(tiling, round_up(channels, lanes), same)), room_(size_ + kSlack) {
    for (Index i = 0; i < count_of(arrays_); ++i) arrays_[i].data = &room_[offsets_[i]];
  }

  const PointArray<T>& operator[](Index piece) const { return arrays_[piece]; }
  void clear() const { std::fill_n(room_.data(), size_, T{0}); }

 private:
  Index lay_out(const WinogradTiling& tiling, Index channels, Index Piece::* same) {
    Index size = 0;
    for (const Piece& piece : tiling.pieces) {
      const bool shared = piece.*same < count_of(arrays_);
      const Index point_pitch = channels * sizeof(T) % tuning::kAliasingBytes == 0
                                    ? spread_pitch<T>(channels, 1)
                                    : channels;
      const Index tile_pitch = spread_pitch<T>(piece.point_count * point_pitch, 1);
      offsets_.push_back(shared ? offsets_[piece.*same] : size);
      arrays_.push_back({.data = nullptr,
                         .point_pitch = point_pitch,
                         .tile_pitch = tile_pitch,
                         .starts = multiples(piece.most_tiles, tile_pitch)});
      if (!shared) size += piece.most_tiles * tile_pitch;
    }
    return size;
  }

  std::vector<PointArray<T>> arrays_;
  std::vector<Index> offsets_;
  const Index size_;
  const Scratch<T> room_;
};

// The source's tiles spread to the points, or the target's evaluated at them.
template <class T>
class TransformedOperand {
 public:
  using Side = typename Operand<T>::Side;

  TransformedOperand(const Layer& layer, const Sweep& sweep, const WinogradTiling& tiling,
                     Side side, Index channels, const Registers& registers)
      : tiling_(tiling),
        is_source_(side == Operand<T>::source),
        same_(is_source_ ? &Piece::same_source : &Piece::same_target),
        lanes_(registers.lanes),
        strip_(strip_width(sweep, channels, registers)),
        operand_(layer, sweep, side, Operand<T>::pixels, strip_, lanes_),
        strides_(is_source_ ? scaled(sweep.pitch, operand_.pitch())
                            : dense_strides(sweep.size, sweep.rank, operand_.pitch())),
        arrays_(tiling, channels, lanes_, same_),
        starts_(tiling.pieces.size()) {
    for (Index i = 0; const Piece& piece : tiling.pieces) {
      transforms_.emplace_back(
          is_source_ ? TileTransform<T>::spread : TileTransform<T>::evaluate, sweep.rank,
          Grid{is_source_ ? piece.points : piece.tile, tiling.within_tile(strides_)},
          Grid{piece.points, dense_strides(piece.points, sweep.rank, arrays_[i++].point_pitch)},
          lanes_);
    }
  }

  const PointArray<T>& operator[](Index piece) const { return arrays_[piece]; }
  Index tiles(Index piece) const { return count_of(starts_[piece]); }

  void fetch(const Box& box, Range channels, T* room) {
    if (box == box_ && channels == channels_) return;
    for (Index i = 0; box.size != box_.size && i < count_of(starts_); ++i) {
      tiling_.list_tiles(tiling_.pieces[i], box.size, strides_, starts_[i]);
    }
    box_ = box;
    channels_ = channels;
    for_each_part(channels, strip_, [&](Range strip) {
      const Tile<T> pixels = operand_.fetch(box, strip);
      for (Index i = 0; i < count_of(starts_); ++i) {
        const Piece& piece = tiling_.pieces[i];
        if (piece.*same_ != i) continue;
        const T* first = pixels.data + (is_source_ ? piece.pixel * pixels.pixel_pitch : 0);
        transforms_[i].run(
            {first, starts_[i].data()},
            {arrays_[i].data + strip.begin - channels.begin, arrays_[i].starts.data()}, tiles(i),
            round_up(strip.count, lanes_), room);
      }
    });
  }

 private:
  using Grid = typename TileTransform<T>::Grid;

  // As many channels are read at a time as stay in L2.
  static Index strip_width(const Sweep& sweep, Index channels, const Registers& registers) {
    using tuning::winograd::kStripChannels;
    const Index fit = greater(1, registers.block / sweep.window / kStripChannels);
    return lesser(channels, even_part(ceil_div(channels, kStripChannels), fit) * kStripChannels);
  }

  const WinogradTiling& tiling_;
  const bool is_source_;
  Index Piece::* const same_;
  const Index lanes_, strip_;
  Operand<T> operand_;
  const Point strides_;
  const PointArrays<T> arrays_;
  std::vector<TileTransform<T>> transforms_;
  std::vector<std::vector<Index>> starts_;  // of each piece's tiles
  Box box_;
  Range channels_ = {0, 0};
};

}  // namespace convops::cpu
