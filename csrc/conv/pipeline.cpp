// A band is some rows of the last stage's result. Each earlier stage has a buffer of the rows that
// the next one reads for it. Neighbouring bands read some of the same rows: a thread that goes on
// to the next band keeps those, and one that starts elsewhere computes them too.
#include "conv/pipeline.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>
#include <map>

#include "conv/gemm/gemm.h"
#include "conv/stencil/stencil.h"
#include "conv/tiles/partition.h"
#include "core/scratch.h"

namespace convops::cpu {
namespace {

using namespace tuning::pipeline;

constexpr int kRowAxis = 2;

// One stage's part in a band.
struct Piece {
  Range held;                      // the rows of its result that the next stage reads
  Range computed;                  // those of them that are new, which come last
  Range read;                      // the rows of its input that they need
  const ConvPlan* plan = nullptr;  // null if none are new
};

Array one_sample(const Array& array, Index sample, Range rows) {
  if (array.data == nullptr) return array;
  return array.slice(0, sample, 1).slice(kRowAxis, rows.begin, rows.count);
}

}  // namespace

class PipelinePlan::State {
 public:
  State(const std::vector<Stage>& stages, const PipelineArrays& arrays) : stages_(stages) {
    assert(stages.size() >= 2 && arrays.x.rank >= 4 && arrays.y.size() > 0);
    for (Index s = 0; s < count(); ++s) {
      taps_.push_back(arrays.weights[s].shape[kRowAxis]);
      input_rows_.push_back(s == 0 ? arrays.x.shape[kRowAxis] : stages[s - 1].y_shape[kRowAxis]);
      buffers_.push_back(channels_last(stages[s]));
      const Array& w = arrays.weights[s];
      cycles_ += 1.0 * buffers_[s].size() * arrays.y.shape[0] * (w.size() / w.shape[0]) /
                 kProductsPerCycle;
    }
    bands_ = count_bands(arrays.y);
    for (Index band = 0; band < bands_; ++band) {
      for (const bool goes_on : {false, true}) add_pieces(band, goes_on, arrays);
    }
    lay_out_buffers();
  }

  void run(const PipelineArrays& arrays) const {
    run_tasks<Worker>(arrays.y.shape[0] * bands_, cycles_, *this, arrays);
  }

 private:
  class Worker {
   public:
    Worker(const State& state, const PipelineArrays& arrays)
        : state_(state), arrays_(arrays), room_(state.starts_.back()) {}

    void run(Index task) {
      const Index sample = task / state_.bands_, band = task % state_.bands_;
      const bool goes_on = band > 0 && task == next_task_;
      const Piece* pieces = state_.pieces_of(band, goes_on);
      for (Index s = 0; s < state_.count(); ++s) {
        if (goes_on && s < state_.last())
          keep_rows(s, state_.pieces_of(band - 1, false)[s], pieces[s]);
        if (pieces[s].plan == nullptr) continue;
        const auto [operands, epilogue] = state_.call(s, pieces, sample, arrays_, room_.data());
        pieces[s].plan->run(operands, epilogue);
      }
      next_task_ = task + 1;
    }

   private:
    void keep_rows(Index s, const Piece& before, const Piece& now) const {
      const Index row = state_.row_bytes(s), kept = now.held.count - now.computed.count;
      char* const buffer = &room_[state_.starts_[s]];
      if (kept > 0)
        std::memmove(buffer, buffer + (now.held.begin - before.held.begin) * row, kept * row);
    }

    const State& state_;
    const PipelineArrays& arrays_;
    const Scratch<char> room_;
    Index next_task_ = -1;
  };

  Index count() const { return count_of(stages_); }
  Index last() const { return count() - 1; }
  Index row_bytes(Index s) const {
    return buffers_[s].strides[kRowAxis] * item_size(buffers_[s].dtype);
  }
  const Piece* pieces_of(Index band, bool goes_on) const {
    return &pieces_[(2 * band + goes_on) * count()];
  }

  // One sample of a stage's result, without memory.
  static Array channels_last(const Stage& stage) {
    Array array{.dtype = stage.problem.arithmetic, .rank = static_cast<int>(stage.y_shape.size())};
    std::ranges::copy(stage.y_shape, array.shape);
    array.shape[0] = array.strides[1] = 1;
    Index stride = array.shape[1];
    for (int axis = array.rank - 1; axis >= kRowAxis; stride *= array.shape[axis--]) {
      array.strides[axis] = stride;
    }
    return array;
  }

  Range rows_read(Index s, Range rows) const {
    const Index stride = stages_[s].problem.stride[0], before = stages_[s].problem.before[0];
    const Index begin = std::clamp<Index>(rows.begin * stride - before, 0, input_rows_[s] - 1);
    const Index end = (rows.end() - 1) * stride - before + taps_[s];
    return {begin, std::clamp(end, begin + 1, input_rows_[s]) - begin};
  }

  // As few as keep the buffers in L2, and can be shared evenly among the threads.
  Index count_bands(const Array& y) const {
    const Index rows = y.shape[kRowAxis], threads = ceil_div(threads_for(cycles_), y.shape[0]);
    const auto bytes_for = [&](Index band_rows) {
      Index bytes = 0;
      for (Index s = last(); s > 0; --s) {
        band_rows = (band_rows - 1) * stages_[s].problem.stride[0] + taps_[s];
        bytes += band_rows * row_bytes(s - 1);
      }
      return bytes;
    };
    const Registers registers(y.dtype);
    const bool is_wide = registers.lanes * item_size(y.dtype) == kCacheLine;
    const Index buffer_bytes = is_wide ? kWideBufferBytes : kBufferBytes;
    Index most = 1;
    while (most < rows && bytes_for(most + 1) <= buffer_bytes) ++most;
    return lesser(rows, round_up(ceil_div(rows, most), threads));
  }

  // The taller bands are spread out, so any run of bands has its share of the rows.
  Range rows_of(Index band, Index rows) const {
    const Index first = band * rows / bands_;
    return {first, (band + 1) * rows / bands_ - first};
  }

  void add_pieces(Index band, bool goes_on, const PipelineArrays& arrays) {
    std::vector<Piece> pieces(count());
    Range held = rows_of(band, arrays.y.shape[kRowAxis]);
    for (Index s = last(); s >= 0; held = rows_read(s--, held)) {
      const Index known = goes_on && band > 0 ? pieces_of(band - 1, false)[s].held.end() : 0;
      const Index first = std::clamp(known, held.begin, held.end());
      pieces[s] = {.held = held, .computed = {first, held.end() - first}, .read = {0, 0}};
      if (first < held.end()) pieces[s].read = rows_read(s, pieces[s].computed);
    }
    for (Index s = 0; s < count(); ++s) {
      if (pieces[s].computed.count > 0) pieces[s].plan = &plan_for(s, pieces.data(), arrays);
    }
    pieces_.insert(pieces_.end(), pieces.begin(), pieces.end());
  }

  // All the pieces of a stage take the same algorithm, whose sums do not depend on their rows.
  const ConvPlan& plan_for(Index s, const Piece* pieces, const PipelineArrays& arrays) {
    const Piece& piece = pieces[s];
    ConvProblem problem = stages_[s].problem;
    problem.before[0] += piece.read.begin - piece.computed.begin * problem.stride[0];
    const std::array key{s, piece.computed.count, piece.read.count, problem.before[0]};
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    const auto [operands, epilogue] = call(s, pieces, 0, arrays, nullptr);
    const Algorithm* algorithm = problem.groups > 1 ? &kStencilChannels : &kGemmChannels;
    return plans_
        .try_emplace(key, problem, Pass::forward, operands, epilogue, stages_[s].weights, algorithm)
        .first->second;
  }

  void lay_out_buffers() {
    starts_.assign(1, 0);
    for (Index s = 0; s < last(); ++s) {
      Index rows = 0;
      for (Index band = 0; band < bands_; ++band)
        rows = greater(rows, pieces_of(band, false)[s].held.count);
      starts_.push_back(starts_.back() + round_up(rows * row_bytes(s), kCacheLine));
    }
  }

  // The operands of a piece. Without `room`, those in the buffers only describe their layout.
  std::pair<ConvArrays, Epilogue> call(Index s, const Piece* pieces, Index sample,
                                       const PipelineArrays& arrays, char* room) const {
    const auto buffered = [&](Index stage, Range rows) {
      Array buffer = buffers_[stage];
      buffer.shape[kRowAxis] = rows.count;
      const Index offset = (rows.begin - pieces[stage].held.begin) * row_bytes(stage);
      buffer.data = room != nullptr ? room + starts_[stage] + offset : nullptr;
      return buffer;
    };
    const Piece& piece = pieces[s];
    const bool is_last = s == last();
    return {
        {.result =
             is_last ? one_sample(arrays.y, sample, piece.computed) : buffered(s, piece.computed),
         .first = s == 0 ? one_sample(arrays.x, sample, piece.read) : buffered(s - 1, piece.read),
         .second = arrays.weights[s]},
        {.bias = arrays.biases[s],
         .residual = is_last ? one_sample(arrays.residual, sample, piece.computed) : Array{},
         .activation = stages_[s].activation}};
  }

  const std::vector<Stage> stages_;
  std::vector<Index> taps_, input_rows_;  // of each stage, along the rows
  std::vector<Array> buffers_;
  std::vector<Index> starts_;  // of the buffers in a thread's scratch, and their end
  double cycles_ = 0;
  Index bands_ = 1;
  std::vector<Piece>
      pieces_;  // by band, by whether the thread goes on from the one before, by stage
  std::map<std::array<Index, 4>, ConvPlan> plans_;
};

bool pipeline_pays(Index between, Index weights, Index rows) {
  return between >= kFewestBytes && rows >= kFewestRows && between >= kBytesPerWeightByte * weights;
}

PipelinePlan::PipelinePlan(const std::vector<Stage>& stages, const PipelineArrays& arrays)
    : state_(std::make_shared<const State>(stages, arrays)) {}

void PipelinePlan::run(const PipelineArrays& arrays) const { state_->run(arrays); }

}  // namespace convops::cpu
