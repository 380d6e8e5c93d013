#include "conv/weights/packer.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "conv/tiles/blocking.h"
#include "conv/tiles/reader.h"
#include "core/isa.h"
#include "kernels/quantize.h"

namespace convops::cpu {

template <class T>
PanelPacker<T>::PanelPacker(const Layer& layer, const std::vector<Index>& order)
    : layer_(layer),
      move_(kernels<MoveKernels<T>>()),
      lanes_(Registers(layer.arithmetic).lanes),
      places_(layer.taps(), -1),
      sources_are_dense_(layer.filter.source_stride == 1) {
  assert(is_stored_as<T>(layer.filter.dtype));
  Index next = 0;
  for (const Index tap : order) places_[tap] = next++;
  for (Index& place : places_) place = place < 0 ? next++ : place;
  fill_offsets(offsets_, layer.lengths(&Axis::taps), layer.filter.strides, layer.rank);
  for (Index t = 0; t < count_of(offsets_); ++t) {
    taps_are_dense_ &= offsets_[t] == t;
    sources_are_dense_ &= offsets_[t] == t * layer.source_channels;
  }
}

template <class T>
const T* PanelPacker<T>::first_weight(Index group, Range sources, Range targets) const {
  const Filter& filter = layer_.filter;
  return static_cast<const T*>(filter.data) + group * filter.group_stride +
         sources.begin * filter.source_stride + targets.begin * filter.target_stride;
}

template <class T>
const Index* PanelPacker<T>::source_rows(Index depth) {
  if (count_of(sources_) < depth) sources_ = multiples(depth, layer_.filter.source_stride);
  return sources_.data();
}

// Where each tap of each source goes in a panel, with the taps or the sources as the outer axis.
template <class T>
void PanelPacker<T>::list_rows(Index pitch, Index depth, bool by_tap) {
  if (std::exchange(rows_are_for_, {pitch, depth}) == Range{pitch, depth}) return;
  const Index taps = count_of(places_);
  rows_.resize(depth * taps);
  for (Index t = 0; t < taps; ++t) {
    for (Index c = 0; c < depth; ++c) {
      rows_[by_tap ? t * depth + c : c * taps + t] = (places_[t] * depth + c) * pitch;
    }
  }
}

template <class T>
void PanelPacker<T>::pack(Index group, Range sources, Range targets, T* panel, Index pitch,
                          Index stride) {
  // A filter of one tap whose target channels are adjacent is copied many panels at a time.
  const bool in_rows =
      places_.size() == 1 && layer_.filter.target_stride == 1 && !layer_.log_quantize;
  const Index whole = in_rows ? targets.count / pitch * pitch : 0;
  if (whole > 0)
    gather_panels(first_weight(group, sources, targets), layer_.filter.dtype,
                  source_rows(sources.count), sources.count, whole, panel, pitch, stride);
  for_each_part({whole, targets.count - whole}, pitch, [&](Range part) {
    pack_panel(group, sources, {targets.begin + part.begin, part.count},
               panel + part.begin / pitch * stride, pitch);
  });
}

template <class T>
void PanelPacker<T>::pack_panel(Index group, Range sources, Range targets, T* panel, Index pitch) {
  const Filter& filter = layer_.filter;
  const Index taps = count_of(places_), depth = sources.count, width = targets.count;
  const T* weights = first_weight(group, sources, targets);
  if (width < pitch && (width % lanes_ != 0 || layer_.log_quantize))
    std::fill_n(panel, taps * depth * pitch, T{0});

  // Where the target channels are not adjacent, the largest matrix that lies evenly is transposed:
  // all the sources' taps, one source's taps, or one tap's sources.
  const bool copies_rows = filter.target_stride == 1 || width == 1;
  const bool by_tap = sources_are_dense_ && depth == layer_.source_channels;
  list_rows(pitch, depth, by_tap);
  if (!copies_rows &&
      (by_tap || (taps_are_dense_ && (filter.source_stride == taps || depth == 1)))) {
    transpose<T>({.source = weights,
                  .source_pitch = filter.target_stride,
                  .rows = width,
                  .columns = depth * taps,
                  .target = panel,
                  .target_pitch = 0,
                  .target_rows = rows_.data()});
  } else if (!copies_rows && taps_are_dense_ && taps > 1) {
    transpose<T>({.source = weights,
                  .source_pitch = filter.target_stride,
                  .rows = width,
                  .columns = taps,
                  .target = panel,
                  .target_pitch = 0,
                  .target_rows = rows_.data(),
                  .count = depth,
                  .source_stride = filter.source_stride,
                  .target_stride = pitch});
  } else {
    for (Index t = 0; t < taps; ++t) {
      const T* tap = weights + offsets_[t];
      if (!copies_rows && filter.source_stride == 1) {
        transpose<T>({.source = tap,
                      .source_pitch = filter.target_stride,
                      .rows = width,
                      .columns = depth,
                      .target = panel + places_[t] * depth * pitch,
                      .target_pitch = pitch});
        continue;
      }
      const Run run{.offset = 0, .step = filter.target_stride, .count = width};
      move_.gather({.source = tap,
                    .dtype = filter.dtype,
                    .lines = source_rows(depth),
                    .line_count = depth,
                    .runs = &run,
                    .run_count = 1,
                    .target = panel + places_[t] * depth * pitch,
                    .target_line = pitch});
    }
  }
  if (layer_.log_quantize) {
    kernels<QuantizeKernels<T>>().log_quantize(panel, taps * depth * pitch, panel, kNoMinExponent,
                                               0);
  }
}

template class PanelPacker<float>;
template class PanelPacker<double>;

}  // namespace convops::cpu
