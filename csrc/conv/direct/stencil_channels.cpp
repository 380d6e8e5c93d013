// Depthwise stencils with vectors along the channels, sliding along rows. A table of pointers to
// the window's pixels takes the place of a padded copy.
#include <algorithm>
#include <utility>

#include "conv/algorithms.h"
#include "conv/direct/columns.h"
#include "conv/tiles/blocking.h"
#include "conv/tiles/prefetcher.h"
#include "conv/tiles/reader.h"
#include "conv/tiles/writer.h"
#include "conv/weights/blocks.h"
#include "conv/weights/packer.h"
#include "conv/weights/sums.h"
#include "core/isa.h"
#include "core/scratch.h"
#include "core/threads.h"

namespace convops::cpu {
namespace {

Blocking choose_blocking(const Layer& layer, Grain& grain) {
  const Registers registers(layer.arithmetic);
  const Index lanes = registers.lanes;
  const Index widest = std::clamp<Index>(registers.block / layer.taps() / lanes, 1,
                                         (layer.source.interleaved ? 512 : 32) / lanes);
  const Index groups = even_part(ceil_div(layer.groups, lanes), widest) * lanes;
  const double room = 0.5 * registers.block / groups;
  const BoxLimits limits{room / phase_count(layer), 3 * room, 16};
  // Threads that shared a pixel's channels would each read scattered pieces.
  grain = {.groups = lesser(groups, 256), .steps = 16, .box = limits};
  grain.thresholds[layer.inner()] = shortest_slide(layer, layer.inner());
  return {choose_box(layer, limits), groups, 1, 1};
}

// Whether a kernel can reach these channels of a pixel as vectors.
template <class T>
bool is_reachable(const Tensor& tensor, Range channels, Index lanes) {
  return tensor.holds<T>() && tensor.channel_stride == 1 && channels.count >= lanes;
}

template <class T>
class Window {
 public:
  Window(const Sweep& sweep, Index pitch, Index lanes)
      : sweep_(sweep),
        pitch_(pitch),
        lanes_(lanes),
        reader_(sweep.layer, sweep.layer.source),
        copy_((sweep.window + 1) * pitch + kSlack),
        pixels_(sweep.window) {
    std::fill_n(zeros(), pitch, T{0});
  }

  const T* const* fetch(const Box& box, Range channels) {
    const Tensor& source = sweep_.layer.source;
    reader_.aim_at_window(sweep_, box);
    if (is_reachable<T>(source, channels, lanes_)) {
      const T* first = static_cast<const T*>(source.data) + channels.begin;
      std::ranges::transform(reader_.pixel_offsets(), pixels_.data(), [&](Index offset) {
        return offset == kZeros ? zeros() : first + offset;
      });
    } else {
      const Tile<T> tile = reader_.read_pixels(channels, zeros() + pitch_, pitch_);
      for (Index i = 0; i < sweep_.window; ++i) pixels_[i] = tile.data + i * pitch_;
    }
    return pixels_.data();
  }

 private:
  T* zeros() const { return copy_.data(); }

  const Sweep& sweep_;
  const Index pitch_, lanes_;
  Reader<T> reader_;
  const Scratch<T> copy_;
  const Scratch<const T*> pixels_;
};

// A depthwise filter is packed like that of one source channel.
Layer as_one_group(Layer layer) {
  layer.target_channels = std::exchange(layer.groups, 1);
  layer.filter.target_stride = layer.filter.group_stride;
  return layer;
}

template <class T>
void filter(const Layer& layer, Blocking blocking, const Grain& grain, double cycles) {
  blocking = share_out(layer, blocking, grain, cycles);
  const Sweep sweep(layer, blocking.box);
  const Tasks tasks(layer, blocking, sweep.boxes);
  const Index lanes = Registers(layer.arithmetic).lanes;
  const Index pitch = spread_pitch<T>(blocking.groups, lanes);
  const Layer one_group = as_one_group(layer);
  const PackedLayout whole{layer.taps(), 1, spread_pitch<T>(layer.groups, lanes)};
  const T* prepared =
      prepared_weights<T>(one_group, whole, [&] { return PanelPacker<T>(one_group, {}); });
  const Columns columns(sweep, layer.inner(), 0, Columns::in_c_order,
                        prepared != nullptr ? whole.width : pitch);
  const TileLayout layout = TileLayout::interlaced(sweep);
  const bool finishes =
      Writer<T>::kernels_can_finish(layer) && Writer<T>::kernel_finish(layer, 0).addend == nullptr;

  parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
    Window<T> window(sweep, pitch, lanes);
    Writer<T> writer(sweep, layout);
    PanelPacker<T> packer(one_group, {});
    const Scratch<T> weights(layer.taps() * pitch);
    Range packed{0, 0};
    const Scratch<T> tile(layout.pixels * pitch + kSlack);
    std::vector<Strip> strips;
    Prefetcher prefetcher(sweep);
    for (Index i = 0; queue.next(i);) {
      const Task task = tasks[i];
      const Box box = sweep.box(task.piece);
      const Range channels = task.groups;
      const bool directly = finishes && is_reachable<T>(layer.target, channels, lanes);
      Stencil<T> stencil{};
      stencil.pixels = window.fetch(box, channels);
      if (prepared == nullptr && std::exchange(packed, channels) != channels)
        packer.pack(0, {0, 1}, channels, weights.data(), pitch, 0);
      stencil.weights =
          prepared != nullptr ? const_cast<T*>(prepared) + channels.begin : weights.data();
      prefetcher.aim_past(tasks, i);
      prefetcher.pace(stencil, channels.count, lanes);
      stencil.width = directly ? channels.count : round_up(channels.count, lanes);
      if (layer.bias != nullptr) stencil.bias = static_cast<const T*>(layer.bias) + channels.begin;
      if (directly) stencil.finish = Writer<T>::kernel_finish(layer, 0);
      if (is_reachable<T>(layer.source, channels, lanes)) stencil.width = channels.count;
      for (Index p = 0; p < count_of(sweep.phases); ++p) {
        const Point size = sweep.phase_size(box, sweep.phases[p]);
        if (volume(size, layer.rank) == 0) continue;
        columns.describe(stencil, p, size, layer.rank,
                         directly ? Writer<T>::step_strides(sweep) : scaled(layout.pitch, pitch),
                         strips);
        stencil.target = directly ? static_cast<T*>(layer.target.data) + channels.begin +
                                        Writer<T>::phase_start(sweep, box, sweep.phases[p])
                                  : &tile[layout.phase_start(sweep, p) * pitch];
        kernels<StencilKernels<T>>().across_channels(stencil);
      }
      if (directly) continue;
      writer.aim(box);
      writer.write_pixels(channels, tile.data(), pitch);
    }
  });
}

template <class T>
void gradient(const Layer& layer, Blocking blocking, const Grain& grain, double cycles) {
  const Sweep sweep(layer, blocking.box);
  const Index parts = choose_parts(layer, sweep.boxes, (1.5 * layer.weights() + 200) / cycles);
  blocking = share_out(layer, blocking, grain, cycles, parts);
  const Tasks tasks(layer, blocking, parts);
  const Index lanes = Registers(layer.arithmetic).lanes, taps = layer.taps();
  const Index pitch = spread_pitch<T>(blocking.groups, lanes);
  const Columns columns(sweep, layer.inner(), 0, Columns::in_c_order, pitch);
  const WeightSums<T> totals(layer, parts);

  parallel_workers(tasks.count(), cycles, [&](TaskQueue& queue) {
    Window<T> window(sweep, pitch, lanes);
    Reader<T> reader(layer, layer.target);
    const Scratch<T> tile(volume(sweep.size, layer.rank) * pitch + kSlack), sums(taps * pitch);
    std::vector<Strip> strips;
    Prefetcher prefetcher(sweep);
    for (Index i = 0; queue.next(i);) {
      const Task task = tasks[i];
      const Range channels = task.groups, boxes = tasks.boxes(task, sweep);
      const bool in_place = is_reachable<T>(layer.target, channels, lanes);
      Stencil<T> stencil{};
      stencil.weights = sums.data();
      stencil.width = greater(channels.count, lanes);
      std::fill_n(sums.data(), taps * pitch, T{0});
      for (Index b = boxes.begin; b < boxes.end(); ++b) {
        check_interrupt();
        const Box box = sweep.box(b);
        stencil.pixels = window.fetch(box, channels);
        prefetcher.aim_past(tasks, i, b);
        prefetcher.pace(stencil, channels.count, lanes);
        Point strides = layer.target.strides;
        if (in_place) {
          stencil.target = static_cast<T*>(layer.target.data) + channels.begin +
                           dot(box.begin, strides, layer.rank);
        } else {
          reader.aim_at_target(box);
          reader.read_pixels(channels, tile.data(), pitch);
          stencil.target = tile.data();
          strides = dense_strides(box.size, layer.rank, pitch);
        }
        columns.describe(stencil, 0, box.size, layer.rank, strides, strips);
        kernels<StencilKernels<T>>().gradient_across_channels(stencil);
      }
      const Index whole = stencil.width / lanes * lanes, ragged = stencil.width - whole;
      for (Index t = 0; ragged > 0 && t < taps; ++t) {
        T* last = &sums[t * pitch + whole];
        std::copy(last + lanes - ragged, last + lanes, last);
      }
      T* weights = totals.part(task.piece) + channels.begin * taps;
      transpose<T>({sums.data(), pitch, taps, channels.count, weights, taps});
    }
  });
  totals.add_up();
}

}  // namespace

void stencil_channels(const Layer& layer, double cycles) {
  Grain grain;
  const Blocking blocking = choose_blocking(layer, grain);
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    (layer.pass == Pass::backward_weight ? gradient<T> : filter<T>)(layer, blocking, grain, cycles);
  });
}

}  // namespace convops::cpu
