// A formula is interpreted a block at a time: each instruction is a loop over the block, from L1 to
// L1, which makes the cost of choosing it negligible.
#include "elementwise/formula.h"

#include <algorithm>
#include <cassert>
#include <cmath>

#include "elementwise/blocks.h"
#include "elementwise/pieces.h"

namespace convops::cpu {
namespace {

constexpr int kMaxValues = kMaxFormulaOperands + kMaxInstructions;
// A gather writes whole vectors.
constexpr Index kBufferValues = kBlockValues + kCacheLine / sizeof(float);
// The cycles of one value: to be moved, often from another core's cache, and for each instruction.
constexpr double kMoveCycles = 0.5, kInstructionCycles = 0.15;
// So many blocks are added up in T, before their sums join the totals.
constexpr Index kStretchBlocks = 32;
// The values of a task. Short ones let the threads finish together, and a thread takes them in
// order.
constexpr Index kMappedValues = kTaskSize / 8, kFoldedValues = kTaskSize / 4;
// A fold with fewer tasks than this is cut into parts.
constexpr Index kFoldTasks = 32;

template <class T>
bool is_dense(const StridedBlock& block) {
  return block.dtype == kArithmeticType<T> && (block.columns == 1 || block.column_stride == 1) &&
         (block.rows == 1 || block.row_stride == block.columns);
}

template <class T>
void scatter(const T* dense, const StridedBlock& block) {
  if (!is_floating(block.dtype)) return kernels<FormulaKernels<T>>().scatter_bytes(dense, block);
  const auto store = kernels<RowKernels<T>>().store;
  if (block.columns == 1) {
    return store(dense, block.rows, block.data, block.dtype, block.row_stride, false);
  }
  for (Index r = 0; r < block.rows; ++r) {
    void* row = static_cast<char*>(block.data) + r * block.row_stride * item_size(block.dtype);
    store(dense + r * block.columns, block.columns, row, block.dtype, block.column_stride, false);
  }
}

// A formula on its arrays, with a buffer chosen for each value.
struct Program {
  Program(const std::vector<Instruction>& formula, const std::vector<Array>& arrays,
          const Array& out)
      : instructions(formula), operands(static_cast<int>(arrays.size())), grid(arrays, out) {
    assert(operands > 0 && formula.size() <= kMaxInstructions);
    const int values = operands + static_cast<int>(formula.size());
    int last_use[kMaxValues] = {}, busy_until[kMaxValues] = {};
    for (int value = operands; const Instruction& instruction : formula) {
      assert(instruction.first < value && instruction.second < value);
      last_use[instruction.first] = last_use[instruction.second] = value++;
    }
    for (int operand = 0; operand < operands; ++operand) {
      is_number[operand] = arrays[operand].size() == 1;
    }
    // An operand's buffer is its own, so that it need not be filled again for the next block.
    for (int value = 0; value < values; ++value) {
      int buffer = std::min(value, operands);
      while (busy_until[buffer] > value) ++buffer;
      buffer_of[value] = buffer;
      if (value >= operands) busy_until[buffer] = last_use[value];
      buffers = std::max(buffers, buffer + 1);
    }
  }

  double cycles() const {
    const double per_value = kMoveCycles * (operands + 1) +
                             kInstructionCycles * static_cast<double>(instructions.size());
    const Index blocks = grid.count(BlockGrid::kept) * grid.count(BlockGrid::folded);
    return per_value * static_cast<double>(blocks * grid.block_values());
  }

  StridedBlock result(const BlockGrid::Place& place) const { return grid.block(operands, place); }

  const std::vector<Instruction>& instructions;
  const int operands;
  const BlockGrid grid;
  int buffer_of[kMaxValues] = {}, buffers = 0;
  bool is_number[kMaxFormulaOperands] = {};
};

// One thread's means to run a program.
template <class T>
class Interpreter {
 public:
  explicit Interpreter(const Program& program)
      : program_(program), room_(program.buffers * kBufferValues) {
    for (int operand = 0; operand < program.operands; ++operand) {
      if (!program.is_number[operand]) continue;
      kernels_.gather(program.grid.block(operand, {}), buffer(operand));  // No block is larger.
    }
  }

  // The formula's `count` values in a block. Its last instruction writes to `result`, if not null.
  const T* evaluate(const BlockGrid::Place& place, Index count, T* result) {
    const T* values[kMaxValues];
    int next = 0;
    for (; next < program_.operands; ++next) values[next] = fetch(next, place);
    for (const Instruction& instruction : program_.instructions) {
      const bool is_last = &instruction == &program_.instructions.back();
      T* const target = is_last && result != nullptr ? result : buffer(next);
      kernels_.apply(instruction, values[instruction.first], values[instruction.second], target,
                     count);
      values[next++] = target;
    }
    return values[next - 1];
  }

 private:
  T* buffer(int value) const { return &room_[program_.buffer_of[value] * kBufferValues]; }

  // A broadcast operand often has the same block as before.
  const T* fetch(int operand, const BlockGrid::Place& place) {
    if (program_.is_number[operand]) return buffer(operand);
    const StridedBlock block = program_.grid.block(operand, place);
    if (is_dense<T>(block)) return static_cast<const T*>(block.data);
    StridedBlock& held = held_[operand];
    if (block.data != held.data || block.columns != held.columns || block.rows > held.rows) {
      kernels_.gather(held = block, buffer(operand));
    }
    return buffer(operand);
  }

  const Program& program_;
  const FormulaKernels<T>& kernels_ = kernels<FormulaKernels<T>>();
  const Scratch<T> room_;
  StridedBlock held_[kMaxFormulaOperands] = {};
};

template <class T>
void map_blocks(const Program& program) {
  const BlockGrid& grid = program.grid;
  const Index blocks = grid.count(BlockGrid::kept);
  const Index per_task = greater(1, kMappedValues / grid.block_values());
  parallel_workers(ceil_div(blocks, per_task), program.cycles(), [&](TaskQueue& queue) {
    Interpreter<T> interpreter(program);
    for (Index task = 0; queue.next(task);) {
      BlockGrid::Place place;
      grid.seek(place, BlockGrid::kept, task * per_task);
      for (Index left = lesser(per_task, blocks - task * per_task); left > 0; --left) {
        const StridedBlock out = program.result(place);
        T* const in_place = is_dense<T>(out) ? static_cast<T*>(out.data) : nullptr;
        const T* values = interpreter.evaluate(place, out.rows * out.columns, in_place);
        if (values != in_place) scatter(values, out);
        grid.advance(place, BlockGrid::kept);
      }
    }
  });
}

// Each block of the result has a total for each part of the blocks that are folded into it. The
// parts follow from the problem alone, and are combined in order.
template <class T>
class Fold {
 public:
  Fold(const Program& program, Operation operation, double divisor)
      : program_(program),
        grid_(program.grid),
        fold_{.operation = operation},
        divisor_(divisor),
        results_(grid_.count(BlockGrid::kept)),
        terms_(grid_.count(BlockGrid::folded)),
        parts_(std::clamp<Index>(terms_ * grid_.block_values() / kTaskSize, 1,
                                 ceil_div(kFoldTasks, results_))),
        totals_(parts_ > 1 ? results_ * parts_ * kBlockValues : 0) {}

  void run() const {
    const Index per_task = greater(1, kFoldedValues / (terms_ * grid_.block_values()));
    const Index tasks = ceil_div(results_, per_task);
    parallel_workers(tasks * parts_, program_.cycles(), [&](TaskQueue& queue) {
      Interpreter<T> interpreter(program_);
      double own[kBlockValues];
      for (Index task = 0; queue.next(task);) {
        const Index part = task / tasks, first = task % tasks * per_task;
        for (Index result = first; result < lesser(first + per_task, results_); ++result) {
          fold_part(interpreter, result, part, parts_ > 1 ? totals_of(result, part) : own);
          if (parts_ == 1) write(result, own);
        }
      }
    });
    for (Index result = 0; parts_ > 1 && result < results_; ++result) {
      const StridedBlock out = result_block(result);
      for (Index part = 1; part < parts_; ++part) {
        combine(totals_of(result, 0), totals_of(result, part), out.rows * out.columns);
      }
      write(result, totals_of(result, 0));
    }
  }

 private:
  double* totals_of(Index result, Index part) const {
    return &totals_[(result * parts_ + part) * kBlockValues];
  }

  StridedBlock result_block(Index result) const {
    BlockGrid::Place place;
    grid_.seek(place, BlockGrid::kept, result);
    StridedBlock out = program_.result(place);
    if (grid_.folds_rows()) out.rows = 1;
    if (grid_.folds_columns()) out.columns = 1;
    return out;
  }

  T neutral() const { return fold_.operation == Operation::add ? 0 : -INFINITY; }

  void fold_part(Interpreter<T>& interpreter, Index result, Index part, double* totals) const {
    const StridedBlock out = result_block(result);
    std::fill_n(totals, out.rows * out.columns, neutral());
    BlockGrid::Place place;
    grid_.seek(place, BlockGrid::kept, result);
    const StridedBlock full = program_.result(place);
    const Index begin = terms_ * part / parts_, end = terms_ * (part + 1) / parts_;
    grid_.seek(place, BlockGrid::folded, begin);
    alignas(kCacheLine) T stretch[kBlockValues];
    for (Index term = begin; term < end;) {
      kernels<RowKernels<T>>().fill(stretch, full.rows * full.columns, neutral());
      for (const Index stop = lesser(end, term + kStretchBlocks); term < stop; ++term) {
        const StridedBlock block = program_.result(place);
        const Index count = block.rows * block.columns;
        kernels_.apply(fold_, stretch, interpreter.evaluate(place, count, nullptr), stretch, count);
        grid_.advance(place, BlockGrid::folded);
      }
      fold_stretch(stretch, full.rows, full.columns, totals);
      if (term < end) check_interrupt();
    }
  }

  // Folds a block in place, as far as its own axes are folded, and combines that with the totals.
  void fold_stretch(T* stretch, Index rows, Index columns, double* totals) const {
    while (grid_.folds_rows() && rows > 1) {
      const Index half = rows / 2;
      rows -= half;
      kernels_.apply(fold_, stretch, stretch + rows * columns, stretch, half * columns);
    }
    if (grid_.folds_columns()) {
      kernels_.fold_rows(fold_.operation, stretch, rows, columns, stretch);
      columns = 1;
    }
    combine(totals, stretch, rows * columns);
  }

  template <class Term>
  void combine(double* totals, const Term* terms, Index count) const {
    if (fold_.operation == Operation::add) {
      for (Index i = 0; i < count; ++i) totals[i] += terms[i];
      return;
    }
    for (Index i = 0; i < count; ++i) {
      if (terms[i] > totals[i] || std::isnan(terms[i])) totals[i] = terms[i];
    }
  }

  void write(Index result, double* totals) const {
    const StridedBlock out = result_block(result);
    for (Index i = 0; divisor_ != 1 && i < out.rows * out.columns; ++i) totals[i] /= divisor_;
    scatter(totals, out);
  }

  const Program& program_;
  const BlockGrid& grid_;
  const FormulaKernels<T>& kernels_ = kernels<FormulaKernels<T>>();
  const Instruction fold_;
  const double divisor_;
  const Index results_, terms_, parts_;  // the first two count blocks
  const Scratch<double> totals_;
};

}  // namespace

void map_formula(DType arithmetic, const std::vector<Instruction>& formula,
                 const std::vector<Array>& operands, const Array& out) {
  const Program program(formula, operands, out);
  assert(program.grid.count(BlockGrid::folded) == 1 && !program.grid.folds_columns());
  with_arithmetic(arithmetic, [&]<class T>(T) { map_blocks<T>(program); });
}

void fold_formula(DType arithmetic, const std::vector<Instruction>& formula,
                  const std::vector<Array>& operands, const Array& out, Operation operation,
                  double divisor) {
  const Program program(formula, operands, out);
  with_arithmetic(arithmetic, [&]<class T>(T) { Fold<T>(program, operation, divisor).run(); });
}

}  // namespace convops::cpu
