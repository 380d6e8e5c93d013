// The products of gemm_taps: some source pixels times some taps of a group's target channels.
#pragma once

#include "conv/gemm/taps_blocking.h"
#include "conv/tiles/reader.h"
#include "conv/tiles/runs.h"
#include "conv/weights/stream.h"
#include "core/threads.h"
#include "kernels/product.h"

namespace convops::cpu {

template <class Types>
class TapProducts {
  using Data = typename Types::Data;
  using Weight = typename Types::Weight;
  using Sum = typename Types::Sum;

 public:
  // Rows of products will lie `pitch` apart.
  TapProducts(const Layer& layer, const TapsBlocking& blocking, Index pitch)
      : layer_(layer),
        registers_(layer.arithmetic),
        depth_(blocking.task.sources),
        source_pitch_(spread_pitch<Data>(blocking.pixels, registers_.lanes)),
        weight_pitch_(spread_pitch<Weight>(blocking.columns, registers_.lanes)),
        reads_in_place_(layer.source.holds<Data>() && layer.source.channel_stride == 1),
        source_(reads_in_place_ ? 0 : depth_ * source_pitch_),
        weights_(depth_ * weight_pitch_ + kSlack),
        source_lines_(multiples(depth_, layer.source.channel_stride)),
        filter_lines_(multiples(depth_, layer.filter.source_stride)),
        product_rows_(multiples(blocking.pixels, pitch)),
        pixel_rows_(multiples(blocking.pixels, 1)) {}

  // The rows are this range of a box of the source.
  void aim_at_pixels(const Box& pixels, Range rows) {
    const auto grid = StridedGrid::of(pixels, layer_.source.strides, layer_.rank);
    reads_in_place_ ? grid.list_offsets(rows, pixel_rows_) : grid.list_runs(rows, source_runs_);
    rows_ = rows.count;
  }

  // The columns are this range of a box of the filter, which repeats for each target channel from
  // `first_target` on. This follows `aim_at_pixels`.
  void aim_at_taps(const Box& taps, Index first_target, Range columns) {
    auto grid = StridedGrid::of(taps, layer_.filter.strides, layer_.rank);
    grid.channel_stride = layer_.filter.target_stride;
    grid.base += first_target * grid.channel_stride;
    grid.list_runs(columns, filter_runs_);
    panels_.clear();
    for_each_part({0, columns.count}, registers_.panel_for(columns.count, rows_), [&](Range panel) {
      panels_.push_back({.b = panel.begin, .c = panel.begin, .width = panel.count});
    });
  }

  void multiply(Index group, Sum* products) {
    const Tensor& source = layer_.source;
    const Filter& filter = layer_.filter;
    for_each_part({0, layer_.source_channels}, depth_, [&](Range sources) {
      check_interrupt();
      const void* pixels =
          source.at((group * layer_.source_channels + sources.begin) * source.channel_stride);
      if (!reads_in_place_) {
        kernels<MoveKernels<Data>>().gather({.source = pixels,
                                             .dtype = source.dtype,
                                             .lines = source_lines_.data(),
                                             .line_count = sources.count,
                                             .runs = source_runs_.data(),
                                             .run_count = count_of(source_runs_),
                                             .target = source_.data(),
                                             .target_line = source_pitch_});
      }
      kernels<MoveKernels<Weight>>().gather(
          {.source = filter.at(group * filter.group_stride + sources.begin * filter.source_stride),
           .dtype = filter.dtype,
           .lines = filter_lines_.data(),
           .line_count = sources.count,
           .runs = filter_runs_.data(),
           .run_count = count_of(filter_runs_),
           .target = weights_.data(),
           .target_line = weight_pitch_});
      const Segment segment{.a = 0, .b = 0, .depth = sources.count};
      kernels<ProductKernels<Data, Weight, Sum>>().outer(
          {.a = reads_in_place_ ? static_cast<const Data*>(pixels) : source_.data(),
           .a_rows = pixel_rows_.data(),
           .a_step = reads_in_place_ ? 1 : source_pitch_,
           .b = weights_.data(),
           .b_step = weight_pitch_,
           .c = products,
           .c_rows = product_rows_.data(),
           .rows = rows_,
           .panels = panels_.data(),
           .panel_count = count_of(panels_),
           .segments = &segment,
           .segment_count = 1,
           .finish = {.addend = sources.begin > 0 ? products : nullptr},
           .ahead = aim_at_next_weights(group, sources)});
    });
  }

 private:
  // Those of the next source channels, or packing them would wait for memory.
  Lookahead* aim_at_next_weights(Index group, Range sources) {
    const Filter& filter = layer_.filter;
    const Index depth = lesser(depth_, layer_.source_channels - sources.end());
    if (depth == 0 || filter_runs_.size() > 1 || rows_ > tuning::streaming::kMostSteps)
      return nullptr;
    const Run& run = filter_runs_.front();
    const Array next{.data = filter.at(group * filter.group_stride +
                                       sources.end() * filter.source_stride + run.offset),
                     .dtype = filter.dtype,
                     .rank = 2,
                     .shape = {depth, run.count},
                     .strides = {filter.source_stride, run.step}};
    return stream_.aim(next, rows_ * run.count * sources.count * Index{sizeof(Weight)});
  }

  const Layer& layer_;
  const Registers registers_;
  const Index depth_, source_pitch_, weight_pitch_;
  const bool reads_in_place_;
  const Scratch<Data> source_;
  const Scratch<Weight> weights_;
  const std::vector<Index> source_lines_, filter_lines_, product_rows_;
  std::vector<Index> pixel_rows_;
  std::vector<Run> source_runs_, filter_runs_;
  std::vector<Panel> panels_;
  WeightStream stream_;
  Index rows_ = 0;
};

}  // namespace convops::cpu
