#pragma once

#include "core/array.h"

namespace convops {

// Cache lines that the next task will want. A kernel asks for a few between its multiply-adds, so
// that memory works while it does.
struct Lookahead {
  const char* const* next = nullptr;
  const char* const* end = nullptr;

  [[gnu::always_inline]] bool is_done() const { return next == end; }

  [[gnu::always_inline]] void fetch(Index lines) {
    const char* const* line = next;
    next = lines < end - line ? line + lines : end;
    for (; line != next; ++line) __builtin_prefetch(*line, 0, 2);
  }
};

}  // namespace convops
