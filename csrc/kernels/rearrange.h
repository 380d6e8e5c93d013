// Copies between two layouts of the same elements, which are words of 1, 2, 4 or 8 bytes.
#pragma once

#include "core/array.h"

namespace convops {

struct CopyLoop {
  Index count = 1, src = 0, dst = 0;  // the steps are in words
};

// Four nested loops. It is fast when `line` is dense on one side, and on the other is dense too or
// is interleaved with `columns`, or with `rows` and `columns`.
struct CopyBlock {
  CopyLoop outer, rows, columns, line;
};

struct RearrangeKernels {
  void (*copy)(const CopyBlock& block, Index word_size, const void* src, void* dst);
};

}  // namespace convops
