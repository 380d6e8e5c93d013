#include "conv/fft/uneven.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "conv/fft/tolerance.h"
#include "conv/staging.h"
#include "core/threads.h"
#include "kernels/rows.h"

namespace convops::cpu {

using namespace tuning::fft;

template <class T>
UnevenBoxes<T>::UnevenBoxes(const Round<T>& round, Bundle<T>& bundle)
    : round_(round),
      layer_(round.layer),
      kernels_(kernels<MagnitudeKernels<T>>()),
      bundle_(bundle),
      sources_(layer_.source_channels),
      phases_(count_of(round.sweep.phases)),
      pixels_(round.sweep.window),
      pitch_(pixels_ + TileRow<T>::kGap),
      reader_(layer_, layer_.source),
      writer_(layer_, round.sweep,
              {.pitch = round.sweep.pitch, .phase_pitch = pitch_, .pixels = phases_ * pitch_}),
      strips_(round.sweep),
      windows_(sources_ * pitch_ + kSlack),
      sums_(TileRow<T>::kGap + round.blocking.chunk * phases_ * pitch_ + kSlack),
      outliers_(sources_),
      open_(phases_, Marks(pixels_)),
      witnessed_(open_),
      values_(pixels_),
      spare_(pixels_),
      all_(pixels_) {
  std::fill_n(sums_.data(), TileRow<T>::kGap, T{0});
  all_.add({0, pixels_});
}

template <class T>
void UnevenBoxes<T>::run(const Box& box, Index group, Range chunk, Lookahead* ahead) {
  ahead_ = ahead;
  group_ = group;
  chunk_ = chunk;
  const Index first_channel = group * layer_.target_channels + chunk.begin;
  for (Index t = 0; t < chunk.count; ++t) {
    kernels<RowKernels<T>>().fill(sums(t, 0), phases_ * pitch_,
                                  bias_of<T>(layer_, first_channel + t));
  }
  set_budgets();
  read(box);
  const bool had_nans = has_nan(magnitude_);
  if (had_nans) remove_nans();
  const bool even = (had_nans && is_even(box)) || remove_outliers_until_even(box);
  add_outliers();
  if (magnitude_.peak > 0) {
    for (Index p = 0; p < phases_; ++p) round_.footprint.mark_outputs(box, p, open_[p]);
    even ? add_by_transform(open_) : settle_by_levels();
  }
  writer_.aim(box);
  writer_.write_planes({first_channel, chunk.count}, sums(0, 0), phases_ * pitch_);
}

template <class T>
void UnevenBoxes<T>::set_budgets() {
  const double vectors = pixels_ / round_.fft.kernels.lanes;
  const double transform = kMaskedVector * vectors * (sources_ + chunk_.count * phases_);
  const double filters = sources_ * chunk_.count, calls = kStripCall * phases_;
  outlier_budget_ = transform / (filters * (kSpreadStrip * strips_.count() + calls));
  output_budget_ = transform * phases_ / (filters * (kSumStrip * strips_.count() + calls));
  // The outliers in one window make a chain of additions.
  if (layer_.taps() * sources_ > kLongestPlainSum) {
    outlier_budget_ = lesser(outlier_budget_, kLongestPlainSum / sources_);
  }
}

template <class T>
void UnevenBoxes<T>::read(const Box& box) {
  reader_.aim_at_window(round_.sweep, box);
  reader_.read_planes({group_ * sources_, sources_}, window(0), pitch_);
  // The last strip of a filter may reach into the gap.
  for (Index s = 0; s < sources_; ++s) std::fill(window(s) + pixels_, window(s + 1), T{0});
  measure();
}

template <class T>
void UnevenBoxes<T>::measure() {
  magnitude_ = {};
  kernels_.measure(window(0), sources_ * pitch_, magnitude_);
  least_witness_ = least_witness(layer_, magnitude_, round_.filters.sharpness(group_));
}

template <class T>
void UnevenBoxes<T>::remove_nans() {
  values_ = all_;
  for (Index s = 0; s < sources_; ++s) {
    spare_.clear();
    kernels_.mark(window(s), pixels_, 0, spare_.data());
    kernels_.scale_marked(window(s), pixels_, spare_.data(), 1, window(s));
    values_.intersect(spare_);
  }
  for (Index p = 0; p < phases_; ++p) {
    Marks& spoiled = witnessed_[p];
    spoiled = all_;
    spoiled.remove(values_);
    round_.footprint.to_readers(p, spoiled, spare_);
    for (Index t = 0; t < chunk_.count; ++t) {
      spoiled.for_each(
          [sum = sums(t, p)](Index i) { sum[i] = std::numeric_limits<T>::quiet_NaN(); });
    }
  }
  measure();
}

template <class T>
bool UnevenBoxes<T>::is_even(const Box& box) const {
  return round_.footprint.is_covered(box, [&](Index pixel) {
    return has_witness(window(0) + pixel, sources_, pitch_, least_witness_);
  });
}

// Returns whether one transform of what is left would do.
template <class T>
bool UnevenBoxes<T>::remove_outliers_until_even(const Box& box) {
  while (magnitude_.peak > 0 && remove_outliers()) {
    if (is_even(box)) return true;
  }
  return false;
}

// Removes all the witnesses, or none if they are too many.
template <class T>
bool UnevenBoxes<T>::remove_outliers() {
  const T least = least_witness_;
  // A piece at a time, since there are often far too many.
  constexpr Index kPiece = 2048;
  Index count = 0;
  values_.clear();
  for (Index first = 0; first < pixels_; first += kPiece) {
    const Index length = lesser(kPiece, pixels_ - first);
    MarkWord* words = values_.data() + first / kMarksPerWord;
    for (Index s = 0; s < sources_; ++s) kernels_.mark(window(s) + first, length, least, words);
    count += count_marks(words, length / kMarksPerWord, outlier_budget_);
    if (count > outlier_budget_) return false;
  }
  for (Index s = 0; s < sources_; ++s) {
    values_.for_each([&](Index pixel) {
      T& value = window(s)[pixel];
      if (std::abs(value) >= least) outliers_[s].push_back({pixel, std::exchange(value, 0)});
    });
  }
  outlier_budget_ -= count;
  measure();
  return count > 0;
}

template <class T>
void UnevenBoxes<T>::add_outliers() {
  const auto spread_value = kernels<StripKernels<T>>().spread_value;
  for (Index s = 0; s < sources_; ++s) {
    for (Index t = 0; !outliers_[s].empty() && t < chunk_.count; ++t) {
      for (Index p = 0; p < phases_; ++p) {
        const Strips<T> strips = strips_.of(filter(t, s), p);
        for (const Outlier& outlier : outliers_[s])
          spread_value(strips, outlier.value, outlier.pixel, sums(t, p));
      }
    }
    outliers_[s].clear();
  }
}

template <class T>
void UnevenBoxes<T>::settle_by_levels() {
  do {
    check_interrupt();
    find_witnessed();
    are_few(witnessed_) ? add_directly(witnessed_) : add_by_transform(witnessed_);
    for (Index p = 0; p < phases_; ++p) open_[p].remove(witnessed_[p]);
    if (are_few(open_)) return add_directly(open_);
    drop_unread_values();
  } while (magnitude_.peak > 0);
}

template <class T>
void UnevenBoxes<T>::find_witnessed() {
  values_.clear();
  for (Index s = 0; s < sources_; ++s) {
    kernels_.mark(window(s), pixels_, least_witness_, values_.data());
  }
  for (Index p = 0; p < phases_; ++p) {
    witnessed_[p] = values_;
    round_.footprint.to_readers(p, witnessed_[p], spare_);
    witnessed_[p].intersect(open_[p]);
  }
}

template <class T>
void UnevenBoxes<T>::drop_unread_values() {
  values_.clear();
  for (Index p = 0; p < phases_; ++p) {
    Marks& read = witnessed_[p];  // which is free until the next level
    read = open_[p];
    round_.footprint.to_windows(p, read, spare_);
    values_.include(read);
  }
  for (Index s = 0; s < sources_; ++s) {
    kernels_.scale_marked(window(s), pixels_, values_.data(), 1, window(s));
  }
  measure();
}

template <class T>
bool UnevenBoxes<T>::are_few(const std::vector<Marks>& outputs) const {
  Index left = output_budget_;
  for (const Marks& marks : outputs) left -= marks.count_up_to(left);
  return left >= 0;
}

template <class T>
void UnevenBoxes<T>::add_directly(const std::vector<Marks>& outputs) {
  const auto sum_window = kernels<StripKernels<T>>().sum_window;
  if (std::ranges::all_of(outputs, &Marks::is_empty)) return;
  for (Index t = 0; t < chunk_.count; ++t) {
    for (Index s = 0; s < sources_; ++s) {
      for (Index p = 0; p < phases_; ++p) {
        const Strips<T> strips = strips_.of(filter(t, s), p);
        outputs[p].for_each([&](Index i) {
          sums(t, p)[i] += sum_window(strips_before(strips, pixels_ - i), window(s) + i);
        });
      }
    }
  }
}

template <class T>
void UnevenBoxes<T>::add_by_transform(const std::vector<Marks>& outputs) {
  const Index half = round_.fft.points, half_words = half / kMarksPerWord;
  const int exponent = exponent_of(magnitude_.peak);
  const T factor = std::ldexp(T{1}, -exponent);
  for (Index s = 0; s < sources_; ++s) {
    T* tile = bundle_.windows.front(0, s);
    kernels_.scale_marked(window(s), half, all_.data(), factor, tile);
    kernels_.scale_marked(window(s) + half, half, all_.data(), factor,
                          tile + bundle_.windows.row().imaginary);
  }
  bundle_.windows.transform(0, sources_, ahead_);
  bundle_.multiply(1, group_, chunk_);

  const TileRow<T>& row = bundle_.result_row();
  const T* scales = round_.filters.scales_from(group_, chunk_.begin);
  for (Index column = 0; column < chunk_.count * phases_; ++column) {
    // Undoing both scales in two equal steps overflows or underflows only if the result does.
    const int total = exponent + std::ilogb(scales[column]);
    const T first = std::ldexp(T{1}, total / 2), second = std::ldexp(T{1}, total - total / 2);
    T *tile = bundle_.result(0, column), *totals = sums(column / phases_, column % phases_);
    const MarkWord* marks = outputs[column % phases_].data();
    round_.fft.inverse(row, tile, first, 0, ahead_);
    kernels_.add_marked(tile, half, marks, second, totals);
    kernels_.add_marked(tile + row.imaginary, half, marks + half_words, second, totals + half);
  }
}

template class UnevenBoxes<float>;
template class UnevenBoxes<double>;

}  // namespace convops::cpu
