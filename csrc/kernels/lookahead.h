#pragma once

#include "core/array.h"

namespace convops {

// Memory that the next task will want. A kernel asks for a few lines between its multiply-adds, so
// that memory works while it does.
struct Lookahead {
  struct Span {
    const char* line;
    Index lines;
  };
  Span *next = nullptr, *end = nullptr;

  [[gnu::always_inline]] bool is_done() const { return next == end; }

  [[gnu::always_inline]] void fetch(Index lines) {
    while (lines > 0 && next != end) {
      const char* line = next->line;
      const Index count = lines < next->lines ? lines : next->lines;
      for (Index i = 0; i < count; ++i, line += 64) __builtin_prefetch(line, 0, 2);
      lines -= count;
      *next = {line, next->lines - count};
      next += next->lines == 0;
    }
  }
};

}  // namespace convops
