// A thread's current tile of one operand.
#pragma once

#include "conv/reader.h"
#include "core/scratch.h"

namespace convops::cpu {

template <class T>
class Operand {
 public:
  // A box's window in the source, or its own steps in the target.
  enum Side { source, target };
  enum Form { planes, pixels };

  // It holds up to `channels` channels.
  Operand(const Sweep& sweep, Side side, Form form, Index channels, Index lanes)
      : sweep_(sweep),
        side_(side),
        form_(form),
        pixels_(side == source ? sweep.window : volume(sweep.size, sweep.rank)),
        pitch_(spread_pitch<T>(form == planes ? pixels_ : channels, lanes)),
        room_(pitch_ * (form == planes ? channels : pixels_) + kSlack),
        reader_(sweep.layer, side == source ? sweep.layer.source : sweep.layer.target) {}

  // Between channels of a copy in planes, and otherwise between its pixels.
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
    const auto read = form_ == planes ? in_place ? &Reader<T>::view_planes : &Reader<T>::read_planes
                      : in_place      ? &Reader<T>::view_pixels
                                      : &Reader<T>::read_pixels;
    return tile_ = (reader_.*read)(channels, room_.data(), pitch_);
  }

 private:
  const Sweep& sweep_;
  const Side side_;
  const Form form_;
  const Index pixels_, pitch_;
  const Scratch<T> room_;
  Reader<T> reader_;
  Box box_;
  Range channels_ = {0, 0};
  Tile<T> tile_ = {};
};

}  // namespace convops::cpu
