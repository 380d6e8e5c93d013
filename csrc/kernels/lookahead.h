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
  // Memory can deliver a line in about the time that a kilobyte and a half of multiply-adds take.
  static constexpr Index kPaceUnit = 1 << 20, kUsualPace = kPaceUnit / 1536;

  Span *next = nullptr, *end = nullptr;
  Index pace = kUsualPace;  // the lines to fetch during kPaceUnit bytes of multiply-adds
  Index owed = 0;           // in fractions of a line

  [[gnu::always_inline]] void fetch_during(Index bytes) {
    owed += bytes * pace;
    fetch(static_cast<std::uint64_t>(owed) / kPaceUnit);
    owed &= kPaceUnit - 1;
  }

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
