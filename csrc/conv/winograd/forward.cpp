// Winograd's method for the forward pass and the input gradient. A task transforms its box's input
// once, and then for each panel of target channels multiplies, transforms back and writes.
#include <cmath>

#include "conv/gemm/gemm.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/writer.h"
#include "conv/underflow.h"
#include "conv/weights/blocks.h"
#include "conv/weights/split.h"
#include "conv/weights/stream.h"
#include "conv/winograd/blocking.h"
#include "conv/winograd/packer.h"
#include "conv/winograd/points.h"
#include "conv/winograd/winograd.h"
#include "core/isa.h"
#include "kernels/product.h"
#include "kernels/rows.h"

namespace convops::cpu {
namespace {

using namespace tuning::winograd;

// A NaN, an infinity or an overflow spoils its whole tile, and underflow a faint sample. This
// replaces those results by direct sums, and leaves the rest, so that none depends on where the
// boxes were cut.
template <class T>
void repair(const Layer& layer, const Sweep& sweep, const TileLayout& layout,
            const FaintSamples& faint, const Box& steps, Range groups, Range targets, T* tile,
            Index pitch) {
  const Box box = sweep.target_box(steps);
  const Point strides = dense_strides(box.size, layer.rank, targets.count);
  const Point in_tile = scaled(layout.phase_strides(sweep), pitch);
  const Scratch<T> sums(volume(box.size, layer.rank) * targets.count);
  for (Index group = groups.begin; group < groups.end(); ++group, tile += targets.count) {
    Layer part = layer.slice_channels(group, targets.begin, targets.count);
    for (int a = 0; a < layer.rank; ++a) part = part.slice_target(a, box.begin[a], box.size[a]);
    const void* bias = part.bias;
    part = part.sums_into({.data = sums.data(),
                           .dtype = layer.arithmetic,
                           .channel_stride = 1,
                           .strides = strides,
                           .interleaved = true});
    part.bias = bias;
    kGemmChannels.schedule(part, /*cycles=*/0)->run(part);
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

struct Choices {
  PackedLayout packed;
  Blocking blocking;
  Retention retention;
  Tasks::Neighbours neighbours;
};

Choices choose(const Layer& layer, const WinogradShape& shape, double cycles) {
  const Registers registers(layer.arithmetic);
  const WinogradBlocking uncut(layer, shape, registers);
  const SplitCosts costs{.packing = kPackPoint * shape.points / shape.products,
                         .reading = kReadSource / layer.target_channels};
  const ChannelSplit split =
      split_channels(layer, uncut.packed, uncut.blocking, costs, uncut.scratch, cycles);
  Blocking blocking = uncut.blocking;
  blocking.targets = split.targets;

  const bool streams_weights = uncut.packed.panel_size(layer) > kStreamedBlocks * registers.block;
  const double tiles = !split.prefers_small_boxes ? kTaskTilesToRepack
                       : streams_weights          ? kTaskTilesToStream
                                                  : kTaskTiles;
  const Granularity granularity{.targets = uncut.packed.width,
                                .steps = tiles * volume(shape.tile, layer.rank),
                                .box = uncut.limits};
  blocking = cut_for_threads(layer, blocking, granularity, cycles);
  return {.packed = uncut.packed,
          .blocking = blocking,
          .retention = split.retention_for(box_count(layer, blocking.box)),
          .neighbours = split.retention == Retention::all_channels ? Tasks::share_boxes
                                                                   : Tasks::share_channels};
}

// Transformed weights depend on which taps each piece has, and on the points of its tile.
FormKey key_of_points(const Layer& layer, const WinogradTiling& tiling) {
  FormKey key = start_key(FormKind::winograd_points, layer);
  key.push_back(count_of(tiling.pieces));
  for (const Piece& piece : tiling.pieces) {
    for (int a = 0; a < layer.rank; ++a) {
      if (layer.axes[a].taps > 1) key.insert(key.end(), {piece.taps[a], piece.points[a]});
    }
  }
  key.insert(key.end(), tiling.tap_order.begin(), tiling.tap_order.end());
  return key;
}

template <class Types>
class Worker;

template <class Types>
struct Winograd final : Schedule {
  using Weight = typename Types::Weight;

  Winograd(const Layer& layer, double cycles, const WinogradShape& shape)
      : choices(choose(layer, shape, cycles)),
        partition(
            partition_boxes(layer, choices.blocking, cycles, Sweep::removed, choices.neighbours)),
        tiling(layer, partition.sweep, shape),
        shared(layer, choices.packed, [&] { return key_of_points(layer, tiling); }) {}

  void run(const Layer& layer) const override {
    const FaintSamples faint(layer);
    const Weight* weights = shared.template get<PointPacker<Weight>>(
        layer, tiling, choices.packed, Registers(layer.arithmetic).lanes);
    run_tasks<Worker<Types>>(partition, layer, *this, weights, faint);
  }

  const Choices choices;
  const Partition partition;
  const WinogradTiling tiling;
  const SharedBlocks<Weight> shared;
};

template <class Types>
class Worker {
  using Data = typename Types::Data;
  using Weight = typename Types::Weight;
  using Sum = typename Types::Sum;

 public:
  Worker(const Layer& layer, const Winograd<Types>& schedule, const Weight* shared,
         const FaintSamples& faint)
      : layer_(layer),
        partition_(schedule.partition),
        sweep_(partition_.sweep),
        blocking_(partition_.blocking),
        tiling_(schedule.tiling),
        faint_(faint),
        packed_(schedule.choices.packed),
        registers_(layer.arithmetic),
        layout_(TileLayout::in_target_order(sweep_)),
        width_(blocking_.groups > 1 ? blocking_.groups * layer.target_channels : packed_.width),
        pitch_(round_up(width_, registers_.lanes)),
        inputs_(layer, sweep_, tiling_, Operand<Data>::source,
                blocking_.groups * layer.source_channels, registers_),
        sums_(tiling_, width_, registers_.lanes, &Piece::same_target),
        tile_(layout_.pixels * pitch_ + kSlack),
        room_(TileTransform<Sum>::kRoom * sizeof(Sum)),
        weights_(layer, packed_,
                 {.retention = schedule.choices.retention,
                  .task_panels = blocking_.groups * blocking_.targets / packed_.width,
                  .at_once = 1},
                 shared, tiling_, packed_, registers_.lanes),
        writer_(layer, sweep_, layout_),
        prefetcher_(layer, sweep_),
        are_heavy_(packed_.size(layer) > kHeavyBlocks * registers_.block),
        are_shared_(shared != nullptr),
        are_retained_(schedule.choices.retention != Retention::none),
        starts_(tiling_.pieces.size()) {
    using Grid = typename TileTransform<Sum>::Grid;

    // The transforms work on whole vectors, and their spare lanes must not look like a NaN.
    if (layer_.target_channels % registers_.lanes != 0) sums_.clear();
    for (Index i = 0; const Piece& piece : tiling_.pieces) {
      transforms_.emplace_back(
          TileTransform<Sum>::collect, layer_.rank,
          Grid{piece.points, dense_strides(piece.points, layer_.rank, sums_[i++].point_pitch)},
          Grid{piece.tile, tiling_.within_tile(scaled(layout_.pitch, pitch_))}, registers_.lanes);
    }
  }

  void run(Index index) {
    const Task task = partition_.tasks[index];
    prefetcher_.aim_past(partition_, index);
    const Box box = sweep_.box(task.part);
    inputs_.fetch(box, span_of(task.groups, task.sources, layer_.source_channels), room<Data>());
    writer_.aim(box);
    weights_.start(task.groups.begin, task.targets.begin);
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
      Sum probe[kCacheLine / sizeof(Sum)] = {};
      collect(channels, probe);
      if constexpr (std::is_floating_point_v<Sum>) {
        if (!kernels<RowKernels<Sum>>().all_finite(probe, registers_.lanes) ||
            faint_.any(task.groups, {box.begin[0], box.size[0]})) {
          repair(layer_, sweep_, layout_, faint_, box, task.groups, targets, tile_.data(), pitch_);
        }
      }
      writer_.write_pixels(channels, tile_.data(), pitch_);
    });
  }

 private:
  template <class T>
  T* room() const {
    return reinterpret_cast<T*>(room_.data());
  }

  // In bytes of multiply-adds, for a block whose points are so far apart.
  Index work_of_block(Index point_pitch) const {
    Index products = 0;
    for (Index i = 0; const Piece& piece : tiling_.pieces) {
      products += piece.point_count * inputs_.tiles(i++);
    }
    return products * point_pitch * Index{sizeof(Weight)};
  }

  // The blocks follow each other. One piece reads its points in order, so a lead of one point will
  // do. Several read theirs side by side, and need a lead of a block.
  Lookahead* aim_past(const Weight* block, Index point_pitch) {
    const Index point_bytes = point_pitch * Index{sizeof(Weight)};
    const Index lead = count_of(tiling_.pieces) > 1 ? packed_.points : 1;
    return stream_.aim(block + lead * point_pitch, packed_.points * point_bytes,
                       work_of_block(point_pitch));
  }

  // At the caller's weights for the block after this one, which is packed next.
  Lookahead* aim_at_unpacked(Index group, Range sources, Range targets, Index point_pitch) {
    const bool wraps = sources.end() == layer_.source_channels;
    if (wraps && targets.end() == layer_.target_channels) return prefetcher_.lookahead();
    const Index depth = packed_.depth, width = packed_.width;
    sources = Range::part(wraps ? 0 : sources.end() / depth, depth, layer_.source_channels);
    targets = Range::part(targets.begin / width + wraps, width, layer_.target_channels);
    const Array panel = filter_array(layer_.slice_channels(group, targets.begin, targets.count));
    const Index first = sources.begin * layer_.channels_per_word;
    const Index count =
        lesser(sources.count * layer_.channels_per_word, layer_.stored_sources() - first);
    return stream_.aim(panel.slice(layer_.transposed() ? 0 : 1, first, count),
                       work_of_block(point_pitch));
  }

  void multiply(Index first_group, Index g, Range sources, Range targets) {
    const Weight* weights = weights_.find({first_group + g, 1}, sources, targets).data;
    const Index column = g * layer_.target_channels, point_pitch = sources.count * packed_.pitch;
    const Panel panel{.b = 0, .c = 0, .width = targets.count};
    Lookahead* ahead = prefetcher_.lookahead();
    if (are_heavy_ && are_shared_) {
      ahead = aim_past(weights, point_pitch);
    } else if (are_heavy_ && !are_retained_) {
      ahead = aim_at_unpacked(first_group + g, sources, targets, point_pitch);
    }
    for (Index i = 0; i < count_of(tiling_.pieces); ++i) {
      const Piece& piece = tiling_.pieces[i];
      if (piece.same_target != i) continue;
      const PointArray<Data>& inputs = inputs_[i];
      const PointArray<Sum>& sums = sums_[i];
      // Pieces that add to the same tiles are one longer sum.
      segments_.clear();
      for (Index j = i; j < count_of(tiling_.pieces); ++j) {
        const Piece& other = tiling_.pieces[j];
        if (other.same_target != i) continue;
        segments_.push_back({.a = inputs_[j].data - inputs.data,
                             .b = other.first_point * point_pitch,
                             .depth = sources.count});
      }
      product_kernels<Types>().outer(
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
           .finish = {.addend = sources.begin > 0 ? sums.data + column : nullptr},
           .batch = {.count = piece.point_count,
                     .a = inputs.point_pitch,
                     .b = point_pitch,
                     .c = sums.point_pitch},
           .ahead = ahead});
    }
  }

  // The vector `probe` turns NaN unless all the results are finite.
  void collect(Range channels, Sum* probe) {
    const Sum* bias = static_cast<const Sum*>(layer_.bias);
    for (Index i = 0; i < count_of(tiling_.pieces); ++i) {
      const Piece& piece = tiling_.pieces[i];
      if (piece.same_target != i) continue;
      transforms_[i].run(
          {sums_[i].data, sums_[i].starts.data()},
          {&tile_[layout_.phase_start(sweep_, piece.phase) * pitch_], starts_[i].data()},
          inputs_.tiles(i), round_up(channels.count, registers_.lanes), room<Sum>(),
          {.add = !piece.opens_phase,
           .bias = bias != nullptr ? bias + channels.begin : nullptr,
           .probe = probe});
    }
  }

  const Layer& layer_;
  const Partition& partition_;
  const Sweep& sweep_;
  const Blocking& blocking_;
  const WinogradTiling& tiling_;
  const FaintSamples& faint_;
  const PackedLayout packed_;
  const Registers registers_;
  const TileLayout layout_;
  const Index width_, pitch_;  // of the sums and of the tile
  TransformedOperand<Data> inputs_;
  const PointArrays<Sum> sums_;
  const Scratch<Sum> tile_;
  const Scratch<char> room_;  // in which the transforms of either type work
  WeightBlocks<Weight, PointPacker<Weight>> weights_;
  Writer<Sum> writer_;
  Prefetcher prefetcher_;
  const bool are_heavy_, are_shared_, are_retained_;  // the packed weights
  WeightStream stream_;
  std::vector<TileTransform<Sum>> transforms_;
  std::vector<std::vector<Index>> starts_;  // of each piece's tiles, in the tile
  std::vector<Segment> segments_;
  Point listed_size_ = {};
};

}  // namespace

SchedulePtr schedule_winograd(const Layer& layer, int points, double cycles) {
  const WinogradShape shape(layer, points);
  if (!layer.is_in_words()) return make_schedule<Winograd>(layer, cycles, shape);
  return std::make_unique<Winograd<WordArithmetic<Pair>>>(layer, cycles, shape);
}

}  // namespace convops::cpu
