// Formulas on whole arrays, in one pass. Operands have any float or eight-bit type and any strides,
// and are broadcast as in NumPy. No array is empty.
#pragma once

#include <vector>

#include "core/array.h"
#include "core/formula.h"

namespace convops::cpu {

// `out` may be one of the operands, but overlaps none in any other way. It may have eight bits if
// the last instruction rounds to its type.
void map_formula(DType arithmetic, const std::vector<Instruction>& formula,
                 const std::vector<Array>& operands, const Array& out);

// out = the formula's values, folded by `operation` along the axes on which `out` has length 1, and
// divided by `divisor`. The operation is add or maximum. A formula without instructions is its one
// operand. Long sums are kept in double, and their order does not depend on the threads.
void fold_formula(DType arithmetic, const std::vector<Instruction>& formula,
                  const std::vector<Array>& operands, const Array& out, Operation operation,
                  double divisor);

}  // namespace convops::cpu
