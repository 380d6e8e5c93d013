// The steps of a formula, on blocks of values that stay in L1.
#pragma once

#include "core/array.h"
#include "core/formula.h"

namespace convops {

// Some rows of an array of any float or eight-bit type. Either stride may be zero.
struct StridedBlock {
  void* data;
  DType dtype;
  Index rows, columns, row_stride, column_stride;
};

template <class T>
struct FormulaKernels {
  // Makes the block dense. It may write up to a vector beyond that.
  void (*gather)(const StridedBlock& block, T* dense);
  // The reverse, for an eight-bit block and whole numbers that it can hold.
  void (*scatter_bytes)(const T* dense, const StridedBlock& block);
  // `result` may be either operand.
  void (*apply)(const Instruction& instruction, const T* first, const T* second, T* result,
                Index count);
  // Combines the values of each row of a dense block. The operation is add or maximum.
  void (*fold_rows)(Operation operation, const T* block, Index rows, Index columns, T* results);
};

}  // namespace convops
