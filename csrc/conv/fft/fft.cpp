#include "conv/fft/fft.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include "conv/algorithms.h"
#include "conv/fft/transform.h"
#include "conv/tiles/reader.h"
#include "conv/tiles/writer.h"
#include "conv/weights/sums.h"
#include "core/threads.h"

namespace convops::cpu {
namespace {

void run_directly(Layer layer) {
  layer.direct = true;
  run_layer(layer);
}

// Changing the memory order of a few channels is slower than reading them with a stride.
Layer for_planes(Layer layer, const FftPlan& plan) {
  constexpr Index kFewestTransposed = 4;
  layer.source.interleaved &= layer.source_channels >= kFewestTransposed;
  layer.target.interleaved &= plan.chunk >= kFewestTransposed;
  return layer;
}

// A sweep whose windows are filled up to the tile with zeros.
Sweep tiled_sweep(const Layer& layer, const FftPlan& plan) {
  Sweep sweep(layer, plan.box);
  if (sweep.extent == plan.tile) return sweep;
  const Point pitch = dense_strides(plan.tile, layer.rank);
  for (Sweep::Tap& tap : sweep.taps) {
    Index rest = std::exchange(tap.pixel, 0);
    for (int a = 0; a < layer.rank; rest %= sweep.pitch[a++]) {
      tap.pixel += rest / sweep.pitch[a] * pitch[a];
    }
  }
  for (int a = 0; a < layer.rank; ++a) {
    const Index past_the_padding = layer.axes[a].source + greater(layer.axes[a].after, 0);
    sweep.stretches[a].push_back({past_the_padding, 1, plan.tile[a] - sweep.extent[a]});
  }
  sweep.extent = plan.tile;
  sweep.pitch = pitch;
  sweep.window = volume(plan.tile, layer.rank);
  return sweep;
}

// The spectra of some channels of a bundle of windows, by pair and then by channel.
template <class T>
class WindowSpectra {
 public:
  WindowSpectra(const Sweep& sweep, const Fft<T>& fft, Index tiles)
      : sweep_(sweep),
        fft_(fft),
        reader_(sweep.layer, sweep.layer.source),
        row_(tiles, fft.points),
        data_(row_.room()) {}

  void read(Range pairs, Range channels) {
    for (Index i = 0; i < 2 * pairs.count; ++i) {
      const Index first = i / 2 * channels.count, box = 2 * pairs.begin + i;
      T* planes = data_.data() + first * row_.pitch + i % 2 * row_.imaginary;
      if (box < sweep_.boxes) {
        reader_.aim_at_window(sweep_, sweep_.box(box));
        reader_.read_planes(channels, planes, row_.pitch);
      } else {
        std::fill_n(planes, channels.count * row_.pitch, T{0});
      }
      if (i % 2 == 1) fft_.forward(row_, data_.data(), first, channels.count);
    }
    channels_ = channels.count;
  }

  Spectra<T> pairs_by_channels() const { return row_.matrix(data_.data(), 0, channels_, 1); }
  Spectra<T> channels_by_pairs() const { return row_.matrix(data_.data(), 0, 1, channels_); }

 private:
  const Sweep& sweep_;
  const Fft<T>& fft_;
  Reader<T> reader_;
  const TileRow<T> row_;
  const Scratch<T> data_;
  Index channels_ = 0;
};

// One round of a forward or transposed pass: some target channels of some groups. The spectra of
// their filters are ordered by group, target channel, phase and source channel.
template <class T>
class Round {
 public:
  Round(const Sweep& sweep, const FftPlan& plan, const Fft<T>& fft, Range groups, Range targets)
      : sweep_(sweep),
        layer_(sweep.layer),
        plan_(plan),
        fft_(fft),
        groups_(groups),
        targets_(targets),
        phases_(count_of(sweep.phases)),
        sources_(layer_.source_channels),
        filters_(groups.count * targets.count * phases_ * sources_),
        filter_row_(filters_, fft.points),
        result_row_(plan.bundle * plan.chunk * phases_, fft.points) {}

  void run(double all_cycles) const {
    const Index channels = groups_.count * targets_.count;
    const Index all_channels = layer_.groups * layer_.target_channels;
    const double cycles = all_cycles * channels / all_channels;
    const bool keeps = layer_.prepared != nullptr && channels == all_channels;
    const Scratch<T> room(keeps ? 0 : filter_row_.room());
    T* const spectra = keeps ? kept_spectra(cycles) : transform_filters(room.data(), cycles);
    const Index bundles = ceil_div(plan_.pairs, plan_.bundle);
    // Groups whose channels share cache lines take turns on a box.
    const bool groups_inside = std::abs(layer_.target.channel_stride) == 1;
    parallel_workers(groups_.count * bundles, cycles, [&](TaskQueue& queue) {
      WindowSpectra<T> windows(sweep_, fft_, plan_.bundle * sources_);
      Writer<T> writer(sweep_, {sweep_.pitch, result_row_.pitch, phases_ * result_row_.pitch});
      const Scratch<T> results(result_row_.room());
      for (Index task = 0; queue.next(task);) {
        const Index group = groups_inside ? task % groups_.count : task / bundles;
        const Index bundle = groups_inside ? task / groups_.count : task % bundles;
        const Range pairs = Range::part(bundle, plan_.bundle, plan_.pairs);
        windows.read(pairs, {(groups_.begin + group) * sources_, sources_});
        for (Index first = 0; first < targets_.count; first += plan_.chunk) {
          const Range chunk{targets_.begin + first, lesser(plan_.chunk, targets_.count - first)};
          const Index filter = (group * targets_.count + first) * phases_ * sources_;
          const Index columns = chunk.count * phases_;
          const bool finite = fft_.kernels.multiply(
              {windows.pairs_by_channels(), filter_row_.matrix(spectra, filter, sources_, 1),
               result_row_.matrix(results.data(), 0, columns, 1), pairs.count, columns, sources_,
               fft_.points, T{1} / fft_.points, false});
          if (finite && bias_is_moderate(groups_.begin + group, chunk)) {
            write(pairs, groups_.begin + group, chunk, results.data(), writer);
          } else {
            redo_directly(pairs, groups_.begin + group, chunk);
          }
        }
      }
    });
  }

 private:
  T* kept_spectra(double cycles) const {
    const std::lock_guard lock(layer_.prepared->filling);
    if (layer_.prepared->packed == nullptr) {
      std::shared_ptr<void> kept(allocate_block(filter_row_.room() * sizeof(T)).data, std::free);
      transform_filters(static_cast<T*>(kept.get()), cycles);
      layer_.prepared->packed = std::move(kept);
    }
    return static_cast<T*>(layer_.prepared->packed.get());
  }

  T* transform_filters(T* data, double cycles) const {
    parallel_for(filters_, cycles, [&](Index i) { transform_filter(i, data); });
    return data;
  }

  void transform_filter(Index i, T* data) const {
    const Filter& filter = layer_.filter;
    const Index channel = i / sources_ / phases_;
    const T* weights = static_cast<const T*>(filter.data) + i % sources_ * filter.source_stride +
                       (targets_.begin + channel % targets_.count) * filter.target_stride +
                       (groups_.begin + channel / targets_.count) * filter.group_stride;
    T* image = data + i * filter_row_.pitch;
    std::fill_n(image, fft_.points, T{0});
    std::fill_n(image + filter_row_.imaginary, fft_.points, T{0});
    const Sweep::Phase& phase = sweep_.phases[i / sources_ % phases_];
    for (Index t = phase.first_tap; t < phase.first_tap + phase.taps; ++t) {
      image[sweep_.taps[t].pixel] = weights[sweep_.taps[t].weight];
    }
    fft_.forward(filter_row_, data, i, 1);
  }

  bool bias_is_moderate(Index group, Range chunk) const {
    if (layer_.bias == nullptr) return true;
    const T* bias =
        static_cast<const T*>(layer_.bias) + group * layer_.target_channels + chunk.begin;
    return std::all_of(bias, bias + chunk.count, [](T b) { return std::isfinite(b * b); });
  }

  void write(Range pairs, Index group, Range chunk, T* results, Writer<T>& writer) const {
    const Range channels{group * layer_.target_channels + chunk.begin, chunk.count};
    const Index tiles = chunk.count * phases_, pitch = result_row_.pitch;
    const T* bias = static_cast<const T*>(layer_.bias);
    for (Index i = 0; i < 2 * pairs.count && 2 * pairs.begin + i < sweep_.boxes; ++i) {
      T* planes = results + i / 2 * tiles * pitch;
      if (i % 2 == 0) {
        // The bias joins the mean.
        for (Index k = 0; bias != nullptr && k < tiles; ++k) {
          planes[k * pitch] += bias[channels.begin + k / phases_];
          planes[k * pitch + result_row_.imaginary] += bias[channels.begin + k / phases_];
        }
        fft_.inverse(result_row_, planes, 0, tiles);
      }
      writer.aim(sweep_.box(2 * pairs.begin + i));
      writer.write_planes(channels, planes + i % 2 * result_row_.imaginary, phases_ * pitch);
    }
  }

  void redo_directly(Range pairs, Index group, Range chunk) const {
    for (Index i = 2 * pairs.begin; i < lesser(2 * (pairs.begin + pairs.count), sweep_.boxes);
         ++i) {
      const Box box = sweep_.target_box(sweep_.box(i));
      Layer part = layer_.slice_channels(group, chunk.begin, chunk.count);
      for (int a = 0; a < layer_.rank; ++a) part = part.slice_target(a, box.begin[a], box.size[a]);
      run_directly(part);
    }
  }

  const Sweep& sweep_;
  const Layer& layer_;
  const FftPlan& plan_;
  const Fft<T>& fft_;
  const Range groups_, targets_;
  const Index phases_, sources_, filters_;
  const TileRow<T> filter_row_, result_row_;
};

// A layer whose windows are the boxes of `layer`'s target.
Layer target_as_source(Layer layer) {
  layer.source = layer.target;
  layer.padding_mode = PaddingMode::zeros;
  for (Axis& axis : layer.axes) axis = {axis.target, axis.target};
  return layer;
}

template <class T>
void data_pass(const Layer& given, const FftPlan& plan, double cycles) {
  const Layer layer = for_planes(given, plan);
  const Sweep sweep = tiled_sweep(layer, plan);
  const Fft<T> fft(plan.tile, layer.rank);
  for (Index g = 0; g * plan.groups < layer.groups; ++g) {
    for (Index t = 0; t * plan.targets < layer.target_channels; ++t) {
      Round<T>(sweep, plan, fft, Range::part(g, plan.groups, layer.groups),
               Range::part(t, plan.targets, layer.target_channels))
          .run(cycles);
    }
  }
}

// The correlation of a window with its box of gradients holds each tap's sum at the tap's offset.
// The real part has the sums of both boxes of a pair, and pairs add up as spectra.
template <class T>
void weight_pass(const Layer& given, const FftPlan& plan, double cycles) {
  const Layer layer = for_planes(given, plan), outputs = target_as_source(layer);
  const Sweep sweep = tiled_sweep(layer, plan), output_sweep = tiled_sweep(outputs, plan);
  const Fft<T> fft(plan.tile, layer.rank);
  const WeightSums<T> sums(layer, plan.parts);
  const Index sources = layer.source_channels, taps = layer.taps();
  // As many blocks of target channels as keep the threads level. They do not change the bits.
  const Index wanted = ceil_div(threads_for(cycles), layer.groups * plan.parts);
  const Index block = ceil_div(layer.target_channels,
                               round_up(ceil_div(layer.target_channels, plan.targets), wanted));
  const Index blocks = ceil_div(layer.target_channels, block);
  const TileRow<T> row(block * sources, fft.points);
  std::atomic<bool> finite = true;

  parallel_workers(layer.groups * blocks * plan.parts, cycles, [&](TaskQueue& queue) {
    WindowSpectra<T> windows(sweep, fft, plan.bundle * sources);
    WindowSpectra<T> gradients(output_sweep, fft, plan.bundle * plan.chunk);
    const Scratch<T> spectra(row.room());
    for (Index task = 0; finite && queue.next(task);) {
      const Index part = task % plan.parts, group = task / plan.parts / blocks;
      Range targets = Range::part(task / plan.parts % blocks, block, layer.target_channels);
      targets.begin += group * layer.target_channels;
      const Range all = part_of(part, plan.parts, plan.pairs);
      for (Index done = 0; finite && done < all.count; done += plan.bundle) {
        check_interrupt();
        const Range pairs{all.begin + done, lesser(plan.bundle, all.count - done)};
        windows.read(pairs, {group * sources, sources});
        for (Index first = 0; first < targets.count; first += plan.chunk) {
          const Index count = lesser(plan.chunk, targets.count - first);
          gradients.read(pairs, {targets.begin + first, count});
          if (!fft.kernels.multiply({windows.channels_by_pairs(), gradients.channels_by_pairs(),
                                     row.matrix(spectra.data(), first * sources, 1, sources),
                                     sources, count, pairs.count, fft.points, T{1} / fft.points,
                                     done > 0})) {
            finite = false;
          }
        }
      }
      for (Index i = 0; finite && i < targets.count * sources; ++i) {
        fft.inverse(row, spectra.data(), i, 1);
        T* filter = sums.part(part) + (targets.begin * sources + i) * taps;
        for (const Sweep::Tap& tap : sweep.taps)
          filter[tap.index] = spectra[i * row.pitch + tap.pixel];
      }
    }
  });
  finite ? sums.add_up() : run_directly(given);
}

}  // namespace

void fft(const Layer& layer, double cycles) {
  const FftPlan plan = plan_fft(layer);
  with_arithmetic(layer.arithmetic, [&]<class T>(T) {
    (layer.pass == Pass::backward_weight ? weight_pass<T> : data_pass<T>)(layer, plan, cycles);
  });
}

}  // namespace convops::cpu
