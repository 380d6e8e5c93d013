// Any function from eight bits to eight bits, by its table.
#pragma once

#include "core/array.h"

namespace convops::cpu {

// y = table[the byte of x]. They have one shape and any strides, and y may be x. The table is
// dense, with 256 entries.
void look_up(const Array& x, const Array& table, const Array& y);

}  // namespace convops::cpu
