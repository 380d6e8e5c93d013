// Integer helpers. They are static so that no copy is shared between instruction sets.
#pragma once

#include "core/array.h"

namespace convops {

// These round as their names say for a negative `a` too. `b` is positive.
static constexpr Index floor_div(Index a, Index b) { return a / b - (a % b < 0); }
static constexpr Index ceil_div(Index a, Index b) { return a / b + (a % b > 0); }
static constexpr Index floor_mod(Index a, Index b) { return a % b + (a % b < 0 ? b : 0); }
static constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

static constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }
static constexpr Index greater(Index a, Index b) { return a < b ? b : a; }

// The size that cuts `total` into as few parts as `limit` does, but evenly.
static constexpr Index even_part(Index total, Index limit) {
  return total <= limit ? total : ceil_div(total, ceil_div(total, limit));
}

}  // namespace convops
