// A thread's current tile of one operand.
#pragma once

#include "conv/tiles/word_reader.h"
#include "core/scratch.h"

namespace convops::cpu {

template <class T>
class Operand {
 public:
  // A box's window in the source, or its own steps in the target.
  enum Side { source, target };
  // `planes` has each channel together, and `pixels` each pixel, filled up to whole vectors. `rows`
  // is `pixels` without the filling, and `panels` has a tile of pixels for each panel of channels.
  enum Form { planes, pixels, rows, panels };

  // The form that is cheapest to fill with `channels` channels, for a kernel that takes any.
  static Form form_to_broadcast(const Layer& layer, const Tensor& tensor, Index channels) {
    const bool is_narrow = channels * sizeof(T) <= tuning::moves::kLongestPlainRow * kCacheLine;
    if (IsWord<T> && tensor.channel_stride == 1 && is_narrow) return rows;
    if (tensor.interleaved) return pixels;
    return tensor.strides[layer.inner()] == channels &&
                   (channels == 1 || tensor.channel_stride == 1)
               ? rows
               : planes;
  }

  static Index plane_pitch(Index pixel_count, Index lanes) {
    return spread_pitch<T>(pixel_count, lanes);
  }

  // It holds up to `channels` channels. `unit` is the lanes of a vector, or the width of a panel.
  Operand(const Layer& layer, const Sweep& sweep, Side side, Form form, Index channels, Index unit)
      : sweep_(sweep),
        side_(side),
        form_(form),
        unit_(unit),
        pixels_(side == source ? sweep.window : volume(sweep.size, sweep.rank)),
        pitch_(choose_pitch(channels)),
        room_(pitch_ * count_pitches(channels) + kSlack),
        reader_(layer, side == source ? layer.source : layer.target) {}

  // Between the planes, pixels or panels of a copy.
  Index pitch() const { return pitch_; }

  // With `in_place` the tile may be the operand itself, and nothing beyond it may be read.
  const Tile<T>& fetch(const Box& box, Range channels, bool in_place = false) {
    if (box != box_) {
      side_ == source ? reader_.aim_at_window(sweep_, box)
                      : reader_.aim_at_target({box.begin, sweep_.size});
    } else if (channels == channels_) {
      return tile_;
    }
    box_ = box;
    channels_ = channels;
    T* room = room_.data();
    if (form_ == rows) return tile_ = reader_.read_rows(channels, room);
    if constexpr (!IsWord<T>) {
      if (form_ == panels) return tile_ = reader_.read_panels(channels, room, unit_, pitch_);
      if (in_place) {
        return tile_ = form_ == planes ? reader_.view_planes(channels, room, pitch_)
                                       : reader_.view_pixels(channels, room, pitch_);
      }
    }
    return tile_ = form_ == planes ? reader_.read_planes(channels, room, pitch_)
                                   : reader_.read_pixels(channels, room, pitch_);
  }

 private:
  Index choose_pitch(Index channels) const {
    switch (form_) {
      case planes:
        return plane_pitch(pixels_, unit_);
      case pixels:
        return spread_pitch<T>(channels, unit_);
      case rows:
        return channels;
      case panels:
        return spread_pitch<T>(pixels_ * unit_, unit_);
    }
    __builtin_unreachable();
  }
  Index count_pitches(Index channels) const {
    return form_ == planes ? channels : form_ == panels ? ceil_div(channels, unit_) : pixels_;
  }

  const Sweep& sweep_;
  const Side side_;
  const Form form_;
  const Index unit_, pixels_, pitch_;
  const Scratch<T> room_;
  std::conditional_t<IsWord<T>, WordReader<T>, Reader<T>> reader_;
  Box box_;
  Range channels_ = {0, 0};
  Tile<T> tile_ = {};
};

}  // namespace convops::cpu
