// Winograd's method for the forward pass and the input gradient. A task transforms its box's input
// once, and then for each panel of target channels multiplies, transforms back and writes.
#include <cmath>

#include "conv/algorithms.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/writer.h"
#include "conv/underflow.h"
#include "conv/winograd/packer.h"
#include "conv/winograd/plan.h"
#include "conv/winograd/points.h"
#include "core/isa.h"
#include "kernels/product.h"
#include "kernels/rows.h"

namespace convops::cpu {

namespace {

// A NaN, an infinity or an overflow spoils its whole tile, and underflow a faint sample. This
// replaces those results by direct sums, and leaves the rest, so that none depends on where the
// boxes were cut.
template <class T>
void repair(const Sweep& sweep, const TileLayout& layout, const FaintSamples& faint,
            const Box& steps, Range groups, Range targets, T* tile, Index pitch) {
  const Layer& layer = sweep.layer;
  const Box box = sweep.target_box(steps);
  const Point strides = dense_strides(box.size, layer.rank, targets.count);
  const Point in_tile = scaled(layout.phase_strides(sweep), pitch);
  const Scratch<T> sums(volume(box.size, layer.rank) * targets.count);
  for (Index group = groups.begin; group < groups.end(); ++group, tile += targets.count) {
    Layer part = layer.slice_channels(group, targets.begin, targets.count);
    for (int a = 0; a < layer.rank; ++a) part = part.slice_target(a, box.begin[a], box.size[a]);
    const void* bias = part.bias;
    part = part.sums_into({sums.data(), kArithmeticType<T>, 1, strides, true});
    part.bias = bias;
    gemm_channels(part, 0);
    for_each_position(box.size, layer.rank, [&](const Point& position) {
      const T* direct = &sums[dot(position, strides, layer.rank)];
      T* values = tile + dot(position, in_tile, layer.rank);
      const bool is_faint = faint.any({group, 1}, {box.begin[0] + position[0], 1});
      for (Index c = 0; c < targets.count; ++c) {
        if (is_faint || !std::isfinite(values[c])) values[c] = direct[c];
      }
    });
  }
}

template <class T>
class Worker {
 public:
  Worker(const Sweep& sweep, const WinogradTiling& tiling, const WinogradPlan& plan, Keep keep,
         const T* prepared, const FaintSamples& faint)
      : layer_(sweep.layer),
        sweep_(sweep),
        tiling_(tiling),
        faint_(faint),
        packed_(plan.packed),
        registers_(layer_.arithmetic),
        layout_(TileLayout::interlaced(sweep)),
        width_(plan.blocking.groups > 1 ? plan.blocking.groups * layer_.target_channels
                                        : packed_.width),
        pitch_(round_up(width_, registers_.lanes)),
        inputs_(sweep, tiling, Operand<T>::source, plan.blocking.groups * layer_.source_channels,
                registers_),
        sums_(tiling, width_, registers_.lanes, &Piece::same_target),
        tile_(layout_.pixels * pitch_ + kSlack),
        room_(TileTransform<T>::kRoom),
        weights_(layer_, packed_, plan.blocking, keep, 1, prepared, tiling, packed_,
                 registers_.lanes),
        writer_(sweep, layout_),
        prefetcher_(sweep),
        starts_(tiling.pieces.size()) {
    using Grid = typename TileTransform<T>::Grid;

    // The transforms work on whole vectors, and their spare lanes must not look like a NaN.
    if (layer_.target_channels % registers_.lanes != 0) sums_.clear();
    for (Index i = 0; const Piece& piece : tiling.pieces) {
      transforms_.emplace_back(
          TileTransform<T>::collect, layer_.rank,
          Grid{piece.points, dense_strides(piece.points, layer_.rank, sums_[i++].point_pitch)},
          Grid{piece.tile, tiling.within_tile(scaled(layout_.pitch, pitch_))}, registers_.lanes);
    }
  }

  void run(const Tasks& tasks, Index index) {
    const Task task = tasks[index];
    prefetcher_.aim_past(tasks, index);
    const Box box = sweep_.box(task.piece);
    inputs_.fetch(box, span_of(task.groups, task.sources, layer_.source_channels), room_.data());
    writer_.aim(box);
    weights_.start(task);
    for (Index i = 0; box.size != listed_size_ && i < count_of(starts_); ++i) {
      tiling_.list_tiles(tiling_.pieces[i], box.size, scaled(layout_.pitch, pitch_), starts_[i]);
    }
    listed_size_ = box.size;
    for_each_part(task.targets, packed_.width, [&](Range targets) {
      for (Index g = 0; g < task.groups.count; ++g) {
        for_each_part(task.sources, packed_.depth, [&](Range sources) {
          check_interrupt();
          multiply(task.groups.begin, g, sources, targets);
        });
      }
      const Range channels = span_of(task.groups, targets, layer_.target_channels);
      if (!collect(channels) || faint_.any(task.groups, {box.begin[0], box.size[0]})) {
        repair(sweep_, layout_, faint_, box, task.groups, targets, tile_.data(), pitch_);
      }
      writer_.write_pixels(channels, tile_.data(), pitch_);
    });
  }

 private:
  void multiply(Index first_group, Index g, Range sources, Range targets) {
    const T* weights = weights_.find({first_group + g, 1}, sources, targets).data;
    const Index column = g * layer_.target_channels, point_pitch = sources.count * packed_.width;
    const Panel panel{0, 0, targets.count};

    for (Index i = 0; i < count_of(tiling_.pieces); ++i) {
      const Piece& piece = tiling_.pieces[i];
      if (piece.same_target != i) continue;
      const PointArray<T>&inputs = inputs_[i], &sums = sums_[i];
      // Pieces that add to the same tiles are one longer sum.
      segments_.clear();
      for (Index j = i; j < count_of(tiling_.pieces); ++j) {
        const Piece& other = tiling_.pieces[j];
        if (other.same_target != i) continue;
        segments_.push_back(
            {inputs_[j].data - inputs.data, other.first_point * point_pitch, sources.count});
      }
      kernels<ProductKernels<T>>().outer(
          {.a = inputs.data + g * layer_.source_channels + sources.begin,
           .a_rows = inputs.starts.data(),
           .a_step = 1,
           .b = weights,
           .b_step = packed_.width,
           .c = sums.data + column,
           .c_rows = sums.starts.data(),
           .rows = inputs_.tiles(i),
           .panels = &panel,
           .panel_count = 1,
           .segments = segments_.data(),
           .segment_count = count_of(segments_),
           .finish = {sources.begin > 0 ? sums.data + column : nullptr},
           .batch = {piece.point_count, inputs.point_pitch, point_pitch, sums.point_pitch},
           .ahead = prefetcher_.lookahead()});
    }
  }

  // Returns whether all the results are finite.
  bool collect(Range channels) {
    const T* bias = static_cast<const T*>(layer_.bias);
    T probe[64 / sizeof(T)] = {};
    for (Index i = 0; i < count_of(tiling_.pieces); ++i) {
      const Piece& piece = tiling_.pieces[i];
      if (piece.same_target != i) continue;
      transforms_[i].run(
          {sums_[i].data, sums_[i].starts.data()},
          {&tile_[layout_.phase_start(sweep_, piece.phase) * pitch_], starts_[i].data()},
          inputs_.tiles(i), round_up(channels.count, registers_.lanes), room_.data(),
          {!piece.opens_phase, bias != nullptr ? bias + channels.begin : nullptr, probe});
    }
    return kernels<RowKernels<T>>().all_finite(probe, registers_.lanes);
  }

  const Layer& layer_;
  const Sweep& sweep_;
  const WinogradTiling& tiling_;
  const FaintSamples& faint_;
  const PackedLayout packed_;
  const Registers registers_;
  const TileLayout layout_;
  const Index width_, pitch_;  // of the sums and of the tile
  TransformedOperand<T> inputs_;
  const PointArrays<T> sums_;
  const Scratch<T> tile_, room_;
  PackedWeights<T, PointPacker<T>> weights_;
  Writer<T> writer_;
  Prefetcher prefetcher_;
  std::vector<TileTransform<T>> transforms_;
  std::vector<std::vector<Index>> starts_;  // of each piece's tiles, in the tile
  std::vector<Segment> segments_;
  Point listed_size_ = {};
};

}  // namespace

void winograd(const Layer& layer, int points, double cycles) {
  const Registers registers(layer.arithmetic);
  const WinogradShape shape(layer, points);
  WinogradPlan plan(layer, shape, registers);
  const double tile = volume(shape.tile, layer.rank);
  const Teams teams = form_teams(
      layer, plan.packed, plan.blocking,
      {.packing = 8 * shape.points / shape.products, .reading = 20.0 / layer.target_channels},
      plan.scratch, cycles);
  plan.blocking.targets = teams.targets;
  const bool streams_weights = plan.packed.panel_size(layer) > 8 * registers.block;
  const double tiles = !teams.cuts_boxes ? 40 : streams_weights ? 24 : 6;
  const Grain grain{.targets = plan.packed.width, .steps = tiles * tile, .box = plan.limits};
  plan.blocking = share_out(layer, plan.blocking, grain, cycles);
  const Sweep sweep(layer, plan.blocking.box);
  const WinogradTiling tiling(sweep, shape);
  const Tasks tasks(layer, plan.blocking, sweep.boxes, teams.keep != Keep::everything);
  const FaintSamples faint(layer);
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    const T* prepared = prepared_weights<T>(layer, plan.packed, [&] {
      return PointPacker<T>(layer, tiling, plan.packed, registers.lanes);
    });
    parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
      Worker<T> worker(sweep, tiling, plan, teams.keep_for(sweep.boxes), prepared, faint);
      for (Index i = 0; queue.next(i);) worker.run(tasks, i);
    });
  });
}

}  // namespace convops::cpu
