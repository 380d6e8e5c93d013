// A thread's current tile of one operand.
#pragma once

#include "conv/tiles/reader.h"
#include "core/scratch.h"

namespace convops::cpu {

template <class T>
class Operand {
 public:
  // A box's window in the source, or its own steps in the target.
  enum Side { source, target };
  // `rows` are pixels without room to whole vectors.
  enum Form { planes, pixels, rows, panels };

  // The form that is cheapest to fill with `channels` channels, for a kernel that takes any.
  static Form form_to_broadcast(const Layer& layer, const Tensor& tensor, Index channels) {
    if (tensor.interleaved) return pixels;
    return tensor.strides[layer.inner()] == channels &&
                   (channels == 1 || tensor.channel_stride == 1)
               ? rows
               : planes;
  }

  // It holds up to `channels` channels. `unit` is the lanes of a vector, or the width of a panel.
  Operand(const Sweep& sweep, Side side, Form form, Index channels, Index unit)
      : sweep_(sweep),
        side_(side),
        form_(form),
        unit_(unit),
        pixels_(side == source ? sweep.window : volume(sweep.size, sweep.rank)),
        pitch_(form == rows ? channels
                            : spread_pitch<T>(form == planes   ? pixels_
                                              : form == pixels ? channels
                                                               : pixels_ * unit,
                                              unit)),
        room_(pitch_ * (form == planes   ? channels
                        : form == panels ? ceil_div(channels, unit)
                                         : pixels_) +
              kSlack),
        reader_(sweep.layer, side == source ? sweep.layer.source : sweep.layer.target) {}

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
    if (form_ == panels) return tile_ = reader_.read_panels(channels, room, unit_, pitch_);
    if (form_ == planes)
      return tile_ = in_place ? reader_.view_planes(channels, room, pitch_)
                              : reader_.read_planes(channels, room, pitch_);
    return tile_ = in_place ? reader_.view_pixels(channels, room, pitch_)
                            : reader_.read_pixels(channels, room, pitch_);
  }

 private:
  const Sweep& sweep_;
  const Side side_;
  const Form form_;
  const Index unit_, pixels_, pitch_;
  const Scratch<T> room_;
  Reader<T> reader_;
  Box box_;
  Range channels_ = {0, 0};
  Tile<T> tile_ = {};
};

}  // namespace convops::cpu
