#include "kernels/formula.h"

#include <cassert>

#include "kernels/activations.h"
#include "kernels/bytes.h"
#include "kernels/map.h"
#include "simd/export.h"
#include "simd/formats.h"

namespace convops::CONVOPS_ISA {
namespace {

// As one row, if its rows follow each other.
CONVOPS_INLINE StridedBlock with_long_rows(StridedBlock block) {
  if (block.row_stride != block.columns * block.column_stride) return block;
  block.columns *= block.rows;
  block.rows = 1;
  return block;
}

template <class T, class Byte>
void gather_bytes(const StridedBlock block, T* dense) {
  constexpr int n = kLanes<T>;
  const Byte* row = static_cast<const Byte*>(block.data);
  for (Index r = 0; r < block.rows; ++r, row += block.row_stride, dense += block.columns) {
    Index i = 0;
    for (; block.column_stride == 1 && i + n <= block.columns; i += n) {
      store(dense + i,
            __builtin_convertvector(load_widened<std::int32_t, Byte, n>(row + i), Vec<T>));
    }
    for (; i < block.columns; ++i) dense[i] = row[i * block.column_stride];
  }
}

template <class T>
void scatter_bytes(const T* dense, const StridedBlock& given) {
  assert(given.dtype == DType::u8 || given.dtype == DType::i8);
  constexpr int n = kLanes<T>;
  const StridedBlock block = with_long_rows(given);
  const ByteRounder rounder(byte_rounding(block.dtype, 0));
  auto* row = static_cast<std::uint8_t*>(block.data);
  for (Index r = 0; r < block.rows; ++r, row += block.row_stride, dense += block.columns) {
    Index i = 0;
    for (; block.column_stride == 1 && i + 4 * n <= block.columns; i += 4 * n) {
      const T* p = dense + i;
      const Vec<T> values[] = {load(p), load(p + n), load(p + 2 * n), load(p + 3 * n)};
      store_bytes(row + i, rounder(values), 4 * n);
    }
    for (; i < block.columns; ++i) {
      row[i * block.column_stride] = static_cast<std::uint8_t>(static_cast<int>(dense[i]));
    }
  }
}

template <class T>
void gather(const StridedBlock& given, T* dense) {
  if (given.dtype == DType::u8) return gather_bytes<T, std::uint8_t>(with_long_rows(given), dense);
  if (given.dtype == DType::i8) return gather_bytes<T, std::int8_t>(with_long_rows(given), dense);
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
CONVOPS_INLINE Vec<T> minimum(Vec<T> a, Vec<T> b) {
  return a != a ? a : a < b ? a : b;  // NOLINT(misc-redundant-expression)
}

// The quotient makes up for the digits of x that the sum has lost.
template <class T>
CONVOPS_INLINE Vec<T> log1p(Vec<T> x) {
  const Vec<T> sum = 1 + x;
  return ((sum == 1) | (sum == kInfinity<T>)) ? x : log<T>(sum) * (x / (sum - 1));
}

// Near zero it is Taylor's series, since one less the tails would cancel there.
template <class T>
CONVOPS_INLINE Vec<T> erf(Vec<T> x) {
  constexpr T kSeriesBelow = 0.5, kOneBeyond = 6;
  constexpr T kSlopeAtZero = 1.1283791670955126, kRootOfTwo = 1.4142135623730951;
  constexpr int kTerms = sizeof(T) == 4 ? 7 : 13;
  const Vec<T> distance = at_most(abs<T>(x), kOneBeyond), square = distance * distance;
  Vec<T> series = broadcast(T{1});
  CONVOPS_UNROLL
  for (int k = kTerms - 1; k > 0; --k) {
    series = fma(series * square, broadcast(T(1 - 2 * k) / T(k * (2 * k + 1))), broadcast(T{1}));
  }
  const Vec<T> tails = 2 * scaled_normal_tail<T>(distance * kRootOfTwo) * exp<T>(-square);
  const Vec<T> magnitude = distance < kSeriesBelow ? kSlopeAtZero * series * distance : 1 - tails;
  return flip_sign<T>(magnitude, sign_bits<T>(x));
}

// NaN gives the zero point.
template <class T, int Low, int High>
CONVOPS_INLINE Vec<T> round_to_range(Vec<T> steps, Vec<T> zero_point) {
  const Vec<T> whole = (steps == steps ? steps : Vec<T>{}) + kRounder<T> -
                       kRounder<T>;  // NOLINT(misc-redundant-expression)
  return at_most<T>(at_least<T>(whole + zero_point, Low), High);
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
    case Operation::minimum:
      return each([](V a, V b) { return minimum<T>(a, b); });
    case Operation::absolute:
      return each([](V a, V) { return abs<T>(a); });
    case Operation::log1p:
      return each([](V a, V) { return log1p<T>(a); });
    case Operation::erf:
      return each([](V a, V) { return erf<T>(a); });
    case Operation::round_to_uint8:
      return each([](V a, V b) { return round_to_range<T, 0, UINT8_MAX>(a, b); });
    case Operation::round_to_int8:
      return each([](V a, V b) { return round_to_range<T, INT8_MIN, INT8_MAX>(a, b); });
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
  return {gather<T>, scatter_bytes<T>, apply<T>, fold_rows<T>};
}

template const FormulaKernels<float>& table();
template const FormulaKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
