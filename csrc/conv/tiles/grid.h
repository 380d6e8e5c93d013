// Boxes of positions, and tables of their offsets.
#pragma once

#include <type_traits>
#include <vector>

#include "conv/layer.h"
#include "conv/tuning.h"
#include "core/isa.h"
#include "core/scratch.h"
#include "kernels/transpose.h"

namespace convops::cpu {

struct Box {
  Point begin = {}, size = {};
  bool operator==(const Box&) const = default;
};

inline Index volume(const Point& size, int rank) {
  Index total = 1;
  for (int a = 0; a < rank; ++a) total *= size[a];
  return total;
}

inline Index dot(const Point& position, const Point& strides, int rank) {
  Index total = 0;
  for (int a = 0; a < rank; ++a) total += position[a] * strides[a];
  return total;
}

// The strides of a grid in C order whose innermost positions are `pitch` apart.
inline Point dense_strides(const Point& size, int rank, Index pitch = 1) {
  Point strides = {};
  for (int a = rank - 1; a >= 0; pitch *= size[a--]) strides[a] = pitch;
  return strides;
}

inline Point scaled(Point point, Index factor) {
  for (Index& value : point) value *= factor;
  return point;
}

// Calls `body(position)` for each position of a grid, in C order.
template <class Body>
void for_each_position(const Point& size, int rank, const Body& body) {
  Point position = {};
  for (Index left = volume(size, rank); left > 0; --left) {
    body(position);
    for (int a = rank - 1; a >= 0 && ++position[a] == size[a]; --a) position[a] = 0;
  }
}

// Replaces each entry of `table` by `count` entries: `extend(entry, i)`.
template <class Extend>
void add_axis(std::vector<Index>& table, Index count, const Extend& extend) {
  const Index outer = static_cast<Index>(table.size());
  table.resize(outer * count);
  for (Index j = outer - 1; j >= 0; --j) {
    const Index entry = table[j];
    Index* entries = table.data() + j * count;
    for (Index i = 0; i < count; ++i) entries[i] = extend(entry, i);
  }
}

// The offsets of a grid's positions, in C order.
inline void fill_offsets(std::vector<Index>& table, const Point& size, const Point& strides,
                         int rank, Index base = 0) {
  table.reserve(volume(size, rank));
  table.assign(1, base);
  for (int a = 0; a < rank; ++a) {
    add_axis(table, size[a], [stride = strides[a]](Index at, Index i) { return at + i * stride; });
  }
}

inline std::vector<Index> multiples(Index count, Index step) {
  std::vector<Index> table;
  fill_offsets(table, {count}, {step}, 1);
  return table;
}

template <class Item>
Index count_of(const std::vector<Item>& items) {
  return static_cast<Index>(items.size());
}

// A range of channels or rows: part `i` of `total` things cut into parts of `size`.
struct Range {
  Index begin, count;
  static Range part(Index i, Index size, Index total) {
    return {i * size, lesser(size, total - i * size)};
  }
  Index end() const { return begin + count; }
  bool operator==(const Range&) const = default;
};

// Part `i` of `total` things that are shared out evenly.
inline Range part_of(Index i, Index parts, Index total) {
  const Index share = total / parts, extra = total % parts;
  return {i * share + lesser(i, extra), share + (i < extra)};
}

// Calls `body(part)` for the parts of a range.
template <class Body>
void for_each_part(Range whole, Index size, const Body& body) {
  for (Index i = whole.begin; i < whole.end(); i += size) {
    body(Range{i, lesser(size, whole.end() - i)});
  }
}

// Words and their sums move as floats do.
template <class T>
void transpose(const Transpose<T>& job) {
  using Moved = std::conditional_t<sizeof(T) == sizeof(float), float, double>;
  kernels<TransposeKernels<Moved>>().transpose(
      {.source = reinterpret_cast<const Moved*>(job.source),
       .source_pitch = job.source_pitch,
       .rows = job.rows,
       .columns = job.columns,
       .target = reinterpret_cast<Moved*>(job.target),
       .target_pitch = job.target_pitch,
       .target_rows = job.target_rows,
       .count = job.count,
       .source_stride = job.source_stride,
       .target_stride = job.target_stride});
}

// The least pitch from `count` on that is an odd number of cache lines, so that successive rows
// fall into different cache sets. Short rows are only rounded to `unit`.
template <class T>
Index spread_pitch(Index count, Index unit) {
  constexpr Index kLine = kCacheLine / sizeof(T);
  return count <= tuning::moves::kLongestPlainRow * kLine ? round_up(count, unit)
                                                          : (ceil_div(count, kLine) | 1) * kLine;
}

}  // namespace convops::cpu
