// Depthwise layers of eight bits. A table of pointers to the window's pixels takes the place of a
// padded copy, and where it can the kernel writes the result's bytes itself.
#include <algorithm>
#include <cstring>
#include <utility>

#include "conv/int8/int8.h"
#include "conv/stencil/packer.h"
#include "conv/tiles/destination.h"
#include "conv/tiles/partition.h"
#include "conv/tiles/word_reader.h"
#include "conv/tiles/writer.h"
#include "conv/weights/blocks.h"
#include "conv/weights/word_packer.h"
#include "kernels/words/depthwise.h"

namespace convops::cpu {
namespace {

using namespace tuning::int8;

// The channels that the kernel takes at a time.
Index block_channels() { return Registers(DType::i32).lanes * Index{sizeof(WordSum)}; }

bool may_write_bytes(const Layer& layer) {
  return item_size(layer.target.dtype) == 1 && layer.target.channel_stride == 1 &&
         layer.residual == nullptr && layer.rescaling.curve.kind == Activation::none;
}

// The laid-out weights of a task's channels stay in L1, and its sums in L2.
Partition choose_partition(const Layer& layer, Index taps_per_word, double cycles) {
  const Index block = block_channels(), elements = Registers(layer.arithmetic).block;
  const Index rows = kDepthwiseRows + ceil_div(layer.taps(), phase_count(layer) * taps_per_word);
  const Index fit = layer.source.interleaved ? elements / tuning::kBlocksPerL1 / (rows * block) : 1;
  const Index groups = even_part(ceil_div(layer.groups, block), greater(fit, 1)) * block;
  const double pixels = (may_write_bytes(layer) ? kByteBlocks : kSumBlocks) * elements / groups;
  const BoxLimits limits{
      .steps = pixels / phase_count(layer), .window = kWindowPerSums * pixels, .aspect = kAspect};
  const Granularity granularity{
      .groups = lesser(groups, kFewestShared), .steps = kFewestSteps, .box = limits};
  const Blocking blocking{.box = choose_box(layer, limits), .groups = groups};
  return partition_boxes(layer, cut_for_threads(layer, blocking, granularity, cycles), cycles);
}

// Makes panels with a row for each word of each phase's taps.
template <class Word>
class TapPacker {
 public:
  TapPacker(const Layer& side_by_side, const Sweep& sweep) : rows_(side_by_side) {
    rows_.start(1);
    for (const Sweep::Phase& phase : sweep.phases) {
      for (Index t = 0; t < phase.taps; ++t) rows_.add(sweep.taps[phase.first_tap + t].index, 0);
      rows_.fill_word();
    }
  }

  void pack(Index /*group*/, Range /*sources*/, Range channels, Word* panel, Index pitch,
            Index stride) const {
    rows_.pack(0, 0, channels, panel, pitch, stride);
  }

 private:
  WordRows<Word> rows_;
};

// Pointers to the pixels of a box's window: into the source where that will do, or into a copy.
class Window {
 public:
  Window(const Layer& layer, const Sweep& sweep, Index channels)
      : source_(layer.source),
        in_quads_(as_raw_quads(layer)),
        sweep_(sweep),
        block_(block_channels()),
        pitch_(spread_pitch<Quad>(channels / kChannelsIn<Quad>, 1)),
        reader_(in_quads_, in_quads_.source),
        copy_((sweep.window + 1) * pitch_ + kSlack),
        pixels_(sweep.window) {
    std::memset(copy_.data(), source_.zero_point, pitch_ * sizeof(Quad));
  }

  const std::uint8_t* padding() const { return bytes_of(0); }

  const std::uint8_t* const* fetch(const Box& box, Range channels) {
    reader_.aim_at_window(sweep_, box);
    if (source_.channel_stride == 1 && channels.count >= block_) {
      const auto* first = static_cast<const std::uint8_t*>(source_.at(channels.begin));
      std::ranges::transform(reader_.pixel_offsets(), pixels_.data(), [&](Index offset) {
        return offset == kZeros ? padding() : first + offset;
      });
    } else {
      constexpr Index kChannels = kChannelsIn<Quad>;
      reader_.read_pixels({channels.begin / kChannels, ceil_div(channels.count, kChannels)},
                          &copy_[pitch_], pitch_);
      for (Index i = 0; i < sweep_.window; ++i) pixels_[i] = bytes_of(i + 1);
    }
    return pixels_.data();
  }

 private:
  // As one group, of the type that a reader of quads copies as it is.
  static Layer as_raw_quads(Layer layer) {
    layer.source_channels = std::exchange(layer.groups, 1);
    layer.source.dtype = dot_kernels<WordProductKernels>().quad_data;
    return in_words(layer, kChannelsIn<Quad>);
  }

  const std::uint8_t* bytes_of(Index pixel) const {
    return reinterpret_cast<const std::uint8_t*>(&copy_[pixel * pitch_]);
  }

  const Tensor& source_;
  const Layer in_quads_;
  const Sweep& sweep_;
  const Index block_, pitch_;
  WordReader<Quad> reader_;
  const Scratch<Quad> copy_;
  const Scratch<const std::uint8_t*> pixels_;
};

template <class Word>
class Worker;

template <class Word>
struct Int8Depthwise final : Schedule {
  Int8Depthwise(const Layer& layer, double cycles)
      : partition(choose_partition(layer, kChannelsIn<Word>, cycles)),
        packed{
            .points = count_words(partition.sweep), .depth = 1, .width = partition.blocking.groups},
        shared(side_by_side(layer), packed, [&] { return make_key(layer); }) {
    for (const Sweep::Tap& tap : partition.sweep.taps) tap_pixels.push_back(tap.pixel);
    tap_pixels.resize(tap_pixels.size() + kChannelsIn<Word>);  // to fill the last word
  }

  void run(const Layer& layer) const override {
    const Layer filter = side_by_side(layer);
    const Word* weights = shared.template get<TapPacker<Word>>(filter, partition.sweep);
    run_tasks<Worker<Word>>(partition, layer, *this, filter, weights);
  }

  static Index words_of(const Sweep::Phase& phase) {
    return ceil_div(phase.taps, kChannelsIn<Word>);
  }

  // A layer whose taps all lie beyond its target still has a block of weights.
  static Index count_words(const Sweep& sweep) {
    Index words = 0;
    for (const Sweep::Phase& phase : sweep.phases) words += words_of(phase);
    return greater(words, 1);
  }

  FormKey make_key(const Layer& layer) const {
    FormKey key = start_key(FormKind::depthwise_panels, layer);
    for (const Sweep::Phase& phase : partition.sweep.phases) key.push_back(-phase.taps);
    for (const Sweep::Tap& tap : partition.sweep.taps) key.push_back(tap.index);
    return key;
  }

  const Partition partition;
  const PackedLayout packed;  // a panel for the channels of each task
  const SharedBlocks<Word> shared;
  std::vector<Index> tap_pixels;
};

template <class Word>
class Worker {
 public:
  Worker(const Layer& layer, const Int8Depthwise<Word>& schedule, const Layer& filter,
         const Word* shared)
      : layer_(layer),
        schedule_(schedule),
        sweep_(schedule.partition.sweep),
        layout_(TileLayout::in_target_order(sweep_)),
        width_(schedule.packed.width),
        pitch_(spread_pitch<WordSum>(width_, 1)),
        writes_bytes_(may_write_bytes(layer) && layer.rescaling.real == DType::f32),
        window_(layer, sweep_, width_),
        weights_(filter, schedule.packed,
                 {.retention = Retention::task_channels, .task_panels = 1, .at_once = 1}, shared,
                 sweep_),
        tile_(writes_bytes_ ? 0 : layout_.pixels * pitch_ + kSlack),
        room_((kDepthwiseRows + schedule.packed.points) * width_),
        writer_(layer, sweep_, layout_),
        strides_(writes_bytes_ ? target_step_strides(layer, sweep_)
                               : scaled(layout_.pitch, pitch_)) {}

  void run(Index index) {
    const Task task = schedule_.partition.tasks[index];
    const Box box = sweep_.box(task.part);
    const Range channels = task.groups;
    weights_.start(0, channels.begin);
    Depthwise<Word> job{};
    job.pixels = window_.fetch(box, channels);
    job.padding = window_.padding();
    job.dtype = layer_.source.dtype;
    job.channels = channels.count;
    job.weights = weights_.find({0, 1}, {0, 1}, channels).data;
    job.weight_pitch = width_;
    job.rescaling = layer_.slice_channels(channels.begin, 0, 1).rescaling;
    job.room = room_.data();
    for (Index p = 0; p < count_of(sweep_.phases); ++p) {
      run_phase(job, box, p, channels.begin);
      job.weights += Int8Depthwise<Word>::words_of(sweep_.phases[p]) * width_;
    }
    if (writes_bytes_) return;
    writer_.aim(box);
    writer_.write_pixels(channels, tile_.data(), pitch_);
  }

 private:
  void run_phase(Depthwise<Word>& job, const Box& box, Index p, Index channel) {
    const Sweep::Phase& phase = sweep_.phases[p];
    const Point size = sweep_.phase_size(box, phase);
    if (volume(size, layer_.rank) == 0) return;
    if (std::exchange(listed_size_, size) != size) {
      fill_offsets(steps_, size, sweep_.step_pitch, layer_.rank);
      fill_offsets(places_, size, strides_, layer_.rank);
    }
    job.taps = schedule_.tap_pixels.data() + phase.first_tap;
    job.tap_count = phase.taps;
    job.steps = steps_.data();
    job.places = places_.data();
    job.outputs = count_of(steps_);
    if (writes_bytes_) {
      job.bytes = static_cast<std::uint8_t*>(
          layer_.target.at(target_offset(layer_, sweep_, box, phase) + channel));
    } else {
      job.sums = &tile_[layout_.phase_start(sweep_, p) * pitch_];
    }
    const DepthwiseKernels& table = dot_kernels<DepthwiseKernels>();
    if constexpr (std::is_same_v<Word, Quad>) {
      table.quads(job);
    } else {
      table.pairs(job);
    }
  }

  const Layer& layer_;
  const Int8Depthwise<Word>& schedule_;
  const Sweep& sweep_;
  const TileLayout layout_;
  const Index width_, pitch_;  // the channels of a task, and the room for them in the tile
  const bool writes_bytes_;
  Window window_;
  WeightBlocks<Word, TapPacker<Word>> weights_;
  const Scratch<WordSum> tile_, room_;
  Writer<WordSum> writer_;
  const Point strides_;  // between the steps of a phase, in the target or the tile
  std::vector<Index> steps_, places_;
  Point listed_size_ = {};
};

bool applies(const Layer& layer) {
  return layer.source_channels == 1 && layer.target_channels == 1 && layer.groups > 1;
}

double estimate(const CostModel& m) {
  const Layer& layer = m.layer;
  const double vectors = round_up(layer.groups, block_channels()) / m.lanes;
  const double word = takes_quads(layer)
                          ? 1 + kInterleaveQuad
                          : dot_kernels<WordProductKernels>().slots_per_pair + kInterleavePair;
  const double words =
      std::ceil(m.taps / m.phases / (takes_quads(layer) ? kChannelsIn<Quad> : kChannelsIn<Pair>));
  const double reading = layer.source.interleaved
                             ? m.costs.pixel_pointer * m.window
                             : m.read_source(CostModel::pixels) / kChannelsIn<Pair>;
  return m.steps * m.phases * vectors * words * word + reading + m.rescale() +
         (layer.target.interleaved ? 0 : m.move_target(CostModel::pixels)) + m.costs.layer +
         m.costs.packer;
}

SchedulePtr schedule(const Layer& layer, double cycles) {
  if (takes_quads(layer)) return std::make_unique<Int8Depthwise<Quad>>(layer, cycles);
  return std::make_unique<Int8Depthwise<Pair>>(layer, cycles);
}

}  // namespace

constexpr Algorithm kInt8Depthwise{.name = "int8_depthwise",
                                   .applies = applies,
                                   .estimate = estimate,
                                   .schedule = schedule,
                                   .most_taps = most_taps_in_int32,
                                   .converts_weights = true};

}  // namespace convops::cpu
