// A chain of elementwise operations, as a short program. Python makes them in _ops/formula.py.
#pragma once

#include "core/activation.h"

namespace convops {

enum class Operation : int {
  add,
  subtract,
  multiply,
  divide,
  maximum,  // NaN if either is
  negative,
  exp,
  log,
  sqrt,
  activate,             // the activation of the first value
  scale_by_derivative,  // the first value times the activation's derivative at the second
  minimum,              // NaN if either is
  absolute,
  log1p,
  erf,
  // The whole number nearest to the first value, plus the second, within the type's range.
  round_to_uint8,
  round_to_int8,
};

// Values are numbered: first the operands, and then the result of each instruction. The last one is
// the formula's. An operation on one value names it twice.
struct Instruction {
  Operation operation = Operation::add;
  int first = 0, second = 0;
  Activation activation = {};
};

constexpr int kMaxFormulaOperands = 12, kMaxInstructions = 32;

}  // namespace convops
