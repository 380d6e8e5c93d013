// An input gradient from the source's side. Rows are source pixels, and columns are the taps of the
// target channels. Each row of products is then added to the sums around its pixel.
//
// The other algorithms visit every tap at every step. This one spends nothing on taps that meet no
// source pixel, and it has no phases, so its work does not grow with the stride or the padding.
#include <algorithm>
#include <optional>

#include "conv/gemm/gemm.h"
#include "conv/gemm/taps_products.h"
#include "conv/tiles/partition.h"
#include "conv/tiles/writer.h"
#include "kernels/rows.h"
#include "kernels/spread.h"

namespace convops::cpu {
namespace {

using namespace tuning::gemm_taps;

// A box is a range of target positions here, and not of steps. So the tasks and the writer get a
// layer that has the same target, and only one phase.
Layer without_filter(Layer layer) {
  for (Axis& axis : layer.axes) axis = {.source = axis.target, .target = axis.target};
  return layer;
}

// A few channels of each pixel are written faster one by one than through a transposition.
Layer for_writing(Layer layer, const Blocking& task) {
  layer.target.interleaved &= task.groups * task.targets >= tuning::kChannelUnit / 2;
  return layer;
}

Box whole(const Layer& layer, Index Axis::* length) { return {.size = layer.lengths(length)}; }

// A row for each pixel of the source, with the taps of all the target channels.
template <class Sum>
struct SharedProducts {
  const Sum* data = nullptr;
  Index pitch = 0;
};

template <class Types>
class Worker;

template <class Types>
struct GemmTaps final : Schedule {
  using Sum = typename Types::Sum;

  GemmTaps(const Layer& layer, double cycles)
      : blocking(TapsBlocking(layer).cut_for(layer, threads_for(cycles))),
        partition(partition_boxes(without_filter(layer), blocking.task, cycles)) {}

  void run(const Layer& layer) const override {
    if (!blocking.shares_products) {
      return run_tasks<Worker<Types>>(partition, layer, *this, SharedProducts<Sum>{});
    }
    const Index pitch = spread_pitch<Sum>(layer.weights() / layer.source_channels, 1);
    const Scratch<Sum> products(layer.product(&Axis::source) * pitch + kSlack);
    multiply_all(layer, products.data(), pitch);
    run_tasks<Worker<Types>>(partition, layer, *this, SharedProducts<Sum>{products.data(), pitch});
  }

  void multiply_all(const Layer& layer, Sum* products, Index pitch) const {
    const Index pixels = layer.product(&Axis::source), height = even_part(pixels, blocking.pixels);
    const Index columns = layer.target_channels * layer.taps();
    const Index high = ceil_div(pixels, height), wide = ceil_div(columns, blocking.columns);
    parallel_workers(layer.groups * wide * high, partition.cycles, [&](TaskQueue& queue) {
      TapProducts<Types> block(layer, blocking, pitch);
      for (Index task = 0; queue.next(task);) {
        const Range rows = Range::part(task % high, height, pixels);
        const Range part = Range::part(task / high % wide, blocking.columns, columns);
        const Index group = task / high / wide;
        block.aim_at_pixels(whole(layer, &Axis::source), rows);
        block.aim_at_taps(whole(layer, &Axis::taps), 0, part);
        block.multiply(group, products + rows.begin * pitch + group * columns + part.begin);
      }
    });
  }

  const TapsBlocking blocking;
  const Partition partition;
};

template <class Types>
class Worker {
  using Sum = typename Types::Sum;

 public:
  Worker(const Layer& layer, const GemmTaps<Types>& schedule, SharedProducts<Sum> shared)
      : layer_(for_writing(layer, schedule.blocking.task)),
        partition_(schedule.partition),
        blocking_(schedule.blocking),
        shared_(shared),
        pitch_(dense_strides(blocking_.extent, layer.rank)),
        plane_(spread_pitch<Sum>(volume(blocking_.extent, layer.rank), tuning::kChannelUnit)),
        row_(spread_pitch<Sum>(blocking_.columns, tuning::kChannelUnit)),
        products_(shared.data != nullptr ? 0 : blocking_.pixels * row_ + kSlack),
        // The writer starts within the first plane, and takes whole ones.
        tile_((blocking_.task.groups * blocking_.task.targets + 1) * plane_ + kSlack),
        product_rows_(multiples(blocking_.pixels, row_)),
        writer_(layer_, partition_.sweep,
                {.pitch = pitch_, .phase_pitch = 0, .pixels = span_of_a_box()}) {
    if (shared.data == nullptr) own_.emplace(layer, blocking_, row_);
  }

  void run(Index index) {
    const Task task = partition_.tasks[index];
    const Box box = partition_.sweep.box(task.part);
    const Range channels = span_of(task.groups, task.targets, layer_.target_channels);
    const Reaching reaching(layer_, box);
    const Sum* bias = static_cast<const Sum*>(layer_.bias);
    for (Index c = 0; c < channels.count; ++c) {
      kernels<RowKernels<Sum>>().fill(&tile_[c * plane_], plane_,
                                      bias != nullptr ? bias[channels.begin + c] : 0);
    }
    add_products(task, reaching.pixels, own_ ? reaching.taps : whole(layer_, &Axis::taps),
                 reaching.corner);
    const Index start = offset_of(box.begin) - offset_of(reaching.corner);
    std::fill_n(&tile_[channels.count * plane_], start, Sum{0});
    writer_.aim(box);
    writer_.write_planes(channels, &tile_[start], plane_);
  }

 private:
  Index offset_of(const Point& position) const { return dot(position, pitch_, layer_.rank); }

  Index span_of_a_box() const {
    Point last = blocking_.task.box;
    for (Index& side : last) --side;
    return offset_of(last) + 1;
  }

  // A sum gets its terms in the order of their pixels, and so of falling taps. Taking the blocks in
  // that order too keeps the bits the same however the layer is cut.
  void add_products(const Task& task, const Box& pixels, const Box& taps, const Point& corner) {
    const int rank = layer_.rank;
    const Index all_rows = volume(pixels.size, rank);
    const Index columns = task.targets.count * volume(taps.size, rank);
    if (all_rows == 0) return;
    StridedGrid pixels_in_tile{pixels.size, {}, rank}, taps_in_tile{taps.size, {}, rank, 0, plane_};
    for (int a = 0; a < rank; ++a) {
      const Axis& axis = layer_.axes[a];
      const Index first = pixels.begin[a] * axis.stride + taps.begin[a] * axis.dilation;
      pixels_in_tile.base += (first + axis.origin - corner[a]) * pitch_[a];
      // A step that is never taken may be too large to multiply.
      pixels_in_tile.strides[a] = pixels.size[a] > 1 ? axis.stride * pitch_[a] : 0;
      taps_in_tile.strides[a] = taps.size[a] > 1 ? axis.dilation * pitch_[a] : 0;
    }
    for_each_part({0, all_rows}, even_part(all_rows, blocking_.pixels), [&](Range rows) {
      pixels_in_tile.list_offsets(rows, sum_rows_);
      own_ ? own_->aim_at_pixels(pixels, rows) : list_shared_rows(pixels, rows);
      for (Index block = ceil_div(columns, blocking_.columns) - 1; block >= 0; --block) {
        const Range part = Range::part(block, blocking_.columns, columns);
        taps_in_tile.list_runs(part, tap_runs_);
        if (own_) own_->aim_at_taps(taps, task.targets.begin, part);
        for (Index g = 0; g < task.groups.count; ++g) {
          kernels<SpreadKernels<Sum>>().spread(
              {.products = find_products(task.groups.begin + g, task.targets.begin, part.begin),
               .product_rows = product_rows_.data(),
               .sums = &tile_[g * task.targets.count * plane_],
               .sum_rows = sum_rows_.data(),
               .rows = rows.count,
               .runs = tap_runs_.data(),
               .run_count = count_of(tap_runs_)});
        }
      }
    });
  }

  void list_shared_rows(const Box& pixels, Range rows) {
    const Point strides = dense_strides(layer_.lengths(&Axis::source), layer_.rank, shared_.pitch);
    StridedGrid::of(pixels, strides, layer_.rank).list_offsets(rows, product_rows_);
  }

  const Sum* find_products(Index group, Index first_target, Index column) {
    if (!own_) {
      return shared_.data + (group * layer_.target_channels + first_target) * layer_.taps() +
             column;
    }
    own_->multiply(group, products_.data());
    return products_.data();
  }

  const Layer layer_;
  const Partition& partition_;
  const TapsBlocking& blocking_;
  const SharedProducts<Sum> shared_;
  const Point pitch_;  // in a plane of the tile
  const Index plane_, row_;
  const Scratch<Sum> products_, tile_;
  std::optional<TapProducts<Types>> own_;  // unless the products are shared
  std::vector<Index> product_rows_, sum_rows_;
  std::vector<Run> tap_runs_;
  Writer<Sum> writer_;
};

bool applies(const Layer& layer) {
  return layer.transposed() && layer.taps() > 1 && !layer.log_quantize;
}

double estimate(const CostModel& m) {
  const Layer& layer = m.layer;
  const tuning::Costs& costs = m.costs;
  const TapsBlocking blocking(layer);
  if (!blocking.fits) return kNever;
  const double boxes = blocking.boxes(layer), pixels = blocking.pixels_of_a_box(layer);
  const double columns = m.targets * m.taps, blocks = std::ceil(columns / blocking.columns);
  const double width = m.vectors(columns), packings = std::ceil(pixels / blocking.pixels);
  const double products = m.outer({.rows = pixels,
                                   .vectors = width,
                                   .panel = m.panel_for(blocking.columns),
                                   .depth = m.sources,
                                   .run = 1.0 * blocking.task.sources});

  int a = layer.inner();
  while (layer.axes[a].taps == 1) --a;
  const double run = layer.axes[a].taps, runs = columns / run;
  const bool adds_vectors = a == layer.inner() && layer.axes[a].dilation == 1 && 2 * run >= m.lanes;
  const double spreading =
      runs * (costs.spread_run +
              (adds_vectors ? m.vectors(run) * costs.spread_vector : run * costs.element));
  const double packing =
      layer.filter.strides[a] == 1 ? width * costs.copy : columns * costs.element;
  const double reading = layer.source.interleaved ? 0 : blocks * m.vectors(pixels) * costs.copy;
  const double tile = m.targets * m.vectors(volume(blocking.extent, layer.rank)) * costs.store;
  const double box = products + pixels * spreading + m.sources * (packings * packing + reading) +
                     tile + packings * blocks * costs.group;
  const double target = m.targets * layer.product(&Axis::target) / m.lanes *
                        (costs.copy + (layer.target.interleaved ? costs.transpose : 0));
  const double work = m.groups * (boxes * box + target);
  return (layer.constant != nullptr ? m.with_streaming(work, m.weights / m.lanes) : work) +
         costs.layer + costs.packer;
}

}  // namespace

constexpr Algorithm kGemmTaps{.name = "gemm_taps",
                              .applies = applies,
                              .estimate = estimate,
                              .schedule = make_schedule<GemmTaps>,
                              .most_phases = INT64_MAX,
                              .converts_weights = true};

}  // namespace convops::cpu
