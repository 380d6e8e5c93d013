#include "elementwise/blocks.h"

#include <algorithm>
#include <cassert>
#include <cstdlib>

#include "core/integers.h"

namespace convops::cpu {
namespace {

// Blocks of a long row start on a cache line, if the row does.
constexpr Index kColumnUnit = 16;

// The elements that an array has in memory, not counting those that it repeats.
Index distinct_values(const Array& array) {
  Index count = 1;
  for (int axis = 0; axis < array.rank; ++axis) {
    if (array.strides[axis] != 0) count *= array.shape[axis];
  }
  return count;
}

}  // namespace

BlockGrid::BlockGrid(std::span<const Array> operands, const Array& result)
    : array_count_(static_cast<int>(operands.size()) + 1) {
  assert(array_count_ <= kMaxArrays);
  for (int i = 0; i + 1 < array_count_; ++i) arrays_[i] = &operands[i];
  arrays_[array_count_ - 1] = &result;
  list_axes();
  merge_axes();
  const Index units = even_part(ceil_div(axes_[0].length, kColumnUnit), kBlockValues / kColumnUnit);
  axes_[0].step = lesser(axes_[0].length, units * kColumnUnit);
  const bool has_whole_rows = axes_[0].step == axes_[0].length;
  axes_[1].step = has_whole_rows ? even_part(axes_[1].length, kBlockValues / axes_[0].step) : 1;
  for (Axis& axis : std::span(axes_, rank_)) {
    axis.blocks = ceil_div(axis.length, axis.step);
    counts_[axis.kind] *= axis.blocks;
  }
}

// They follow the largest array, or the result if it is as large.
void BlockGrid::list_axes() {
  const int result = array_count_ - 1, rank = arrays_[result]->rank;
  int leader = result;
  for (int i = 0; i < result; ++i) {
    assert(arrays_[i]->rank <= rank);
    if (distinct_values(*arrays_[i]) > distinct_values(*arrays_[leader])) leader = i;
  }
  for (int from_end = 1; from_end <= rank; ++from_end) {
    Axis axis;
    for (int i = 0; i < array_count_; ++i) {
      const int own = arrays_[i]->rank - from_end;
      if (own < 0 || arrays_[i]->shape[own] == 1) continue;
      assert(axis.length == 1 || axis.length == arrays_[i]->shape[own]);
      axis.length = arrays_[i]->shape[own];
      axis.strides[i] = arrays_[i]->strides[own];
    }
    axis.kind = arrays_[result]->shape[rank - from_end] == 1 ? folded : kept;
    if (axis.length == 1) continue;
    const auto pace = [&](const Axis& of) {
      return of.strides[leader] == 0 ? INT64_MAX : std::abs(of.strides[leader]);
    };
    int place = rank_++;
    for (; place > 0 && pace(axis) < pace(axes_[place - 1]); --place) {
      axes_[place] = axes_[place - 1];
    }
    axes_[place] = axis;
  }
}

void BlockGrid::merge_axes() {
  const auto continues = [&](const Axis& inner, const Axis& outer) {
    for (int i = 0; i < array_count_; ++i) {
      if (outer.strides[i] != inner.strides[i] * inner.length) return false;
    }
    return true;
  };
  int last = 0;
  for (int axis = 1; axis < rank_; ++axis) {
    if (continues(axes_[last], axes_[axis])) {
      axes_[last].length *= axes_[axis].length;
    } else {
      axes_[++last] = axes_[axis];
    }
  }
  if (last == 0) axes_[++last] = {};
  rank_ = last + 1;
}

void BlockGrid::seek(Place& place, Axes axes, Index index) const {
  for (int a = 0; a < rank_; ++a) {
    if (axes_[a].kind != axes) continue;
    place.along[a] = index % axes_[a].blocks;
    index /= axes_[a].blocks;
  }
}

void BlockGrid::advance(Place& place, Axes axes) const {
  for (int a = 0; a < rank_; ++a) {
    if (axes_[a].kind != axes) continue;
    if (++place.along[a] < axes_[a].blocks) return;
    place.along[a] = 0;
  }
}

StridedBlock BlockGrid::block(int array, const Place& place) const {
  Index offset = 0;
  for (int a = 0; a < rank_; ++a)
    offset += place.along[a] * axes_[a].step * axes_[a].strides[array];
  const auto span = [&](int a) {
    return lesser(axes_[a].step, axes_[a].length - place.along[a] * axes_[a].step);
  };
  return {.data = arrays_[array]->at(offset),
          .dtype = arrays_[array]->dtype,
          .rows = span(1),
          .columns = span(0),
          .row_stride = axes_[1].strides[array],
          .column_stride = axes_[0].strides[array]};
}

}  // namespace convops::cpu
