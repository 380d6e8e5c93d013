#include "elementwise/look_up.h"

#include <cassert>
#include <cstring>

#include "elementwise/pieces.h"

namespace convops::cpu {
namespace {

using Byte = std::uint8_t;

// Scalar loads are as fast here as the sixteen shuffles that a vector would take. A word at a time
// is read and written, which leaves the ports to the table.
void look_up_row(const Byte* x, Index x_step, const Byte* table, Byte* y, Index y_step,
                 Index count) {
  using Word = std::uint64_t;
  constexpr Index kBytes = sizeof(Word);
  Index i = 0;
  for (; x_step == 1 && y_step == 1 && i + kBytes <= count; i += kBytes) {
    Byte entries[kBytes];
#pragma GCC unroll 8
    for (Index k = 0; k < kBytes; ++k) entries[k] = table[x[i + k]];
    std::memcpy(y + i, entries, kBytes);
  }
  for (; i < count; ++i) y[i * y_step] = table[x[i * x_step]];
}

}  // namespace

void look_up(const Array& x, const Array& table, const Array& y) {
  assert(item_size(x.dtype) == 1 && item_size(y.dtype) == 1 && item_size(table.dtype) == 1);
  assert(table.rank == 1 && table.shape[0] == UINT8_MAX + 1 && table.strides[0] == 1);
  const RowWalk<2> walk({&y, &x});
  const auto& strides = walk.strides();
  for_each_piece(walk, y.size(), [&](const auto& offsets, Index count) {
    look_up_row(static_cast<const Byte*>(x.at(offsets[1])), strides[1],
                static_cast<const Byte*>(table.data), static_cast<Byte*>(y.at(offsets[0])),
                strides[0], count);
  });
}

}  // namespace convops::cpu
