// Computes boxes that one transform would blur, such as those with an outlier or a silence.
//
// NaNs leave the window at once, and go straight to the outputs that read them. If the largest
// values are few, they leave the window and their products are added directly. Then the outputs are
// settled level by level. A transform settles those that have a witness. What the others do not
// read is dropped, which takes all the witnesses with it, so the next transform errs less. Outputs
// that are too few to repay a transform are summed directly, and those that read only zeros never
// have a witness.
#pragma once

#include <vector>

#include "conv/fft/round.h"
#include "conv/fft/strips.h"
#include "conv/tiles/writer.h"

namespace convops::cpu {

template <class T>
class UnevenBoxes {
 public:
  // It overwrites the bundle's tiles.
  UnevenBoxes(const Round<T>& round, Bundle<T>& bundle);

  // The box's window holds no infinity, and the group's weights are finite.
  void run(const Box& box, Index group, Range chunk, Lookahead* ahead);

 private:
  // A value that was taken out of the window.
  struct Outlier {
    Index pixel;
    T value;
  };

  T* window(Index source) const { return &windows_[source * pitch_]; }
  T* sums(Index target, Index phase) const {
    return &sums_[TileRow<T>::kGap + (target * phases_ + phase) * pitch_];
  }
  const T* filter(Index target, Index source) const {
    return filter_of<T>(layer_, group_, chunk_.begin + target, source);
  }

  void set_budgets();
  void read(const Box& box);
  void measure();
  void remove_nans();
  bool is_even(const Box& box) const;
  bool remove_outliers_until_even(const Box& box);
  bool remove_outliers();
  void add_outliers();
  void settle_by_levels();
  void find_witnessed();
  void drop_unread_values();
  bool are_few(const std::vector<Marks>& outputs) const;
  void add_directly(const std::vector<Marks>& outputs);
  void add_by_transform(const std::vector<Marks>& outputs);

  const Round<T>& round_;
  const Layer& layer_;
  const MagnitudeKernels<T>& kernels_;
  Bundle<T>& bundle_;
  const Index sources_, phases_, pixels_, pitch_;
  Reader<T> reader_;
  Writer<T> writer_;
  FilterStrips<T> strips_;
  const Scratch<T> windows_, sums_;             // whole tiles, with gaps between them
  std::vector<std::vector<Outlier>> outliers_;  // of each source channel
  std::vector<Marks> open_, witnessed_;         // for each phase; an open output is not yet settled
  Marks values_, spare_, all_;

  // Of the present box:
  Lookahead* ahead_ = nullptr;
  Index group_ = 0;
  Range chunk_ = {0, 0};
  Magnitude<T> magnitude_;  // of what is left in the window
  T least_witness_ = 0;
  // How many pixels of outliers, or outputs, cost as much as a transform.
  Index outlier_budget_ = 0, output_budget_ = 0;
};

}  // namespace convops::cpu
