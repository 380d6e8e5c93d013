#include "kernels/formula.h"

#include <cassert>

#include "kernels/activations.h"
#include "kernels/map.h"
#include "simd/export.h"
#include "simd/formats.h"

namespace convops::CONVOPS_ISA {
namespace {

template <class T>
void gather(const StridedBlock& given, T* dense) {
  assert(is_floating(given.dtype));
  constexpr int n = kLanes<T>;
  const StridedBlock block = given;  // a copy, which no store can alias
  const Index step = block.column_stride;
  with_storage(block.dtype, [&]<class S>(S) {
    const S* row = static_cast<const S*>(block.data);
    for (Index r = 0; r < block.rows; ++r, row += block.row_stride, dense += block.columns) {
      Index i = 0;
      if (step == 0) {
        const Vec<T> same = broadcast(load_converted<T>(row, 1, 1)[0]);
        for (; i < block.columns; i += n) store(dense + i, same);
      }
      for (; step == 1 && i + n <= block.columns; i += n) {
        store(dense + i, load_converted<T>(row + i));
      }
      for (; i < block.columns; i += n) {
        store(dense + i, load_converted<T>(row + i * step, lesser(n, block.columns - i), step));
      }
    }
  });
}

template <class T>
CONVOPS_INLINE Vec<T> maximum(Vec<T> a, Vec<T> b) {
  return a != a ? a : a > b ? a : b;  // NOLINT(misc-redundant-expression)
}

template <class T>
void apply(const Instruction& instruction, const T* first, const T* second, T* result,
           Index count) {
  using V = Vec<T>;
  const auto each = [&](const auto& op) { map(first, second, count, result, op); };
  switch (instruction.operation) {
    case Operation::add:
      return each([](V a, V b) { return a + b; });
    case Operation::subtract:
      return each([](V a, V b) { return a - b; });
    case Operation::multiply:
      return each([](V a, V b) { return a * b; });
    case Operation::divide:
      return each([](V a, V b) { return a / b; });
    case Operation::maximum:
      return each([](V a, V b) { return maximum<T>(a, b); });
    case Operation::negative:
      return each([](V a, V) { return -a; });
    case Operation::exp:
      return each([](V a, V) { return exp<T>(a); });
    case Operation::log:
      return each([](V a, V) { return log<T>(a); });
    case Operation::sqrt:
      return each([](V a, V) { return sqrt(a); });
    case Operation::activate:
      assert(instruction.activation.kind != Activation::none);
      return with_formulas<T>(instruction.activation, [&](const auto formulas) {
        each([formulas](V x, V) { return formulas.value(x); });
      });
    case Operation::scale_by_derivative:
      assert(instruction.activation.kind != Activation::none);
      return with_formulas<T>(instruction.activation, [&](const auto formulas) {
        each([formulas](V g, V at) { return at == at ? g * formulas.derivative(at) : at; });
      });
  }
}

template <class T, class Op>
CONVOPS_INLINE void fold_each_row(const T* row, Index rows, Index columns, T* results, T neutral,
                                  const Op& op) {
  constexpr int n = kLanes<T>;
  const Index whole = columns / n * n;
  Vec<T> lanes;
  for (int i = 0; i < n; ++i) lanes[i] = static_cast<T>(i);
  const Mask<T> is_in_row = lanes < static_cast<T>(columns - whole);
  for (Index r = 0; r < rows; ++r, row += columns) {
    Vec<T> folded = is_in_row ? load_first(row + whole, columns - whole) : broadcast(neutral);
    for (Index i = 0; i < whole; i += n) folded = op(folded, load(row + i));
    results[r] = reduce(folded, op);
  }
}

template <class T>
void fold_rows(Operation operation, const T* block, Index rows, Index columns, T* results) {
  using V = Vec<T>;
  if (operation == Operation::add) {
    return fold_each_row(block, rows, columns, results, T{0}, [](V a, V b) { return a + b; });
  }
  assert(operation == Operation::maximum);
  fold_each_row(block, rows, columns, results, -kInfinity<T>,
                [](V a, V b) { return maximum<T>(a, b); });
}

}  // namespace

template <class T>
static constexpr FormulaKernels<T> make_table(Tag<FormulaKernels<T>>) {
  return {gather<T>, apply<T>, fold_rows<T>};
}

template const FormulaKernels<float>& table();
template const FormulaKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
