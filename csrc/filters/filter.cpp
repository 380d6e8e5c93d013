#include "filters/filter.h"

#include <algorithm>
#include <new>
#include <type_traits>

#include "conv/tiles/partition.h"
#include "filters/long_pass.h"
#include "filters/steps.h"
#include "filters/tuning.h"
#include "filters/windows.h"
#include "kernels/means.h"

namespace convops::cpu::filters {
namespace {

// Passes that run together, from one array into another or in place.
struct Sweep {
  Sweep(std::span<const Pass> passes, double fill, const Samples& x, const Samples& y, Merge merge)
      : passes(passes),
        fill(fill),
        x(x),
        y(y),
        merge(merge),
        numerics(choose_numerics(passes, fill, x, y.dtype, merge)),
        tiling(passes, numerics, x, y, &x == &y) {}

  void run() const;

  const std::span<const Pass> passes;
  const double fill;
  const Samples &x, &y;
  const Merge merge;
  const Numerics numerics;
  const Tiling tiling;
};

template <class T>
class Worker {
 public:
  Worker(const Sweep& sweep, const std::vector<Step<T>>& steps)
      : sweep_(sweep),
        tiling_(sweep.tiling),
        steps_(steps),
        tile_(tiling_),
        mover_(tile_),
        windows_(room(steps, tiling_)) {}

  void run(Index task) {
    tile_.move_to(task);
    mover_.read(sweep_.x, window(0), window(tiling_.window_size));
    for (const Step<T>& step : steps_) {
      if (step.is_first) fill_margins(step);
      if (step.numerics->is_long) {
        run_long_step(step);
      } else {
        const bool into_result = &step == &steps_.back() && can_sum_into_result();
        step.is_running ? run_sums(step, into_result) : sum_taps(step, into_result);
        if (into_result) return;
      }
      if (needs_wrapping(step))
        mover_.wrap(sweep_.y.dtype, window(step.target), window(step.source));
    }
    mover_.write(window(steps_.empty() ? 0 : steps_.back().target), sweep_.y, sweep_.merge);
  }

 private:
  static Index room(const std::vector<Step<T>>& steps, const Tiling& tiling) {
    Index last = tiling.window_size;
    for (const Step<T>& step : steps) last = greater(last, step.target);
    return last + tiling.window_size;
  }

  T* window(Index start) const { return &windows_[start]; }

  bool can_sum_into_result() const {
    const DType dtype = sweep_.y.dtype;
    return item_size(dtype) == sizeof(T) && is_floating(dtype) == std::is_floating_point_v<T> &&
           sweep_.merge == Merge{} && tiling_.axes.back().target_stride == tiling_.channels;
  }

  // Only the kernels that sum taps can truncate by themselves.
  static bool needs_wrapping(const Step<T>& step) {
    const Rounding rounding = step.is_last() ? step.numerics->rounding : Rounding::none;
    return rounding == Rounding::wrap || (rounding == Rounding::truncate && step.numerics->is_long);
  }

  void fill_margins(const Step<T>& step) {
    for (const Span& span : step.pass->spans) {
      if (span.mode != PaddingMode::zeros) continue;
      mover_.fill_margins(tiling_.axis_of(span), as_arithmetic<T>(sweep_.fill),
                          window(step.source));
    }
  }

  void run_long_step(const Step<T>& step) {
    if constexpr (std::is_same_v<T, double>) {
      if (run_long_pass(*step.pass, *step.numerics, tile_, window(step.source), window(step.target),
                        sweep_.y.dtype)) {
        return;
      }
      Step<T> listed = step;
      list_taps(listed, tiling_);
      sum_taps(listed, false);
    }
  }

  // Calls `body(rows, taps)` for the planes of a step's outputs. Their rows follow the axis with
  // the most taps, so that each reads most of what the last has read.
  template <class Body>
  void for_each_plane(const Step<T>& step, bool into_result, const Body& body) {
    int rows = tiling_.line() - 1;
    Index height = 1;
    for (const Span& span : step.pass->spans) {
      const int a = tiling_.axis_of(span);
      tile_.sides[a].extent = tile_.sides[a].size + step.taps_left;
      if (a != tiling_.line() && span.taps > height) rows = a, height = span.taps;
    }
    const TileAxis& axis = tiling_.axes[rows];
    const auto in_result = tile_.target_offset();
    const Index first = in_result(rows, 0) + in_result(tiling_.line(), 0);
    tile_.for_each_plane(rows, in_result, [&](Index plane, Index offset) {
      body(TapRows<T>{.source = window(step.source + plane),
                      .source_pitch = axis.pitch,
                      .target = into_result ? static_cast<T*>(sweep_.y.at(first + offset))
                                            : window(step.target + plane),
                      .target_pitch = into_result ? axis.target_stride : axis.pitch,
                      .rows = tile_.sides[rows].extent,
                      .length = tile_.line_length()},
           height);
    });
  }

  void sum_taps(const Step<T>& step, bool into_result) {
    const TapList<T> taps = step.taps();
    const auto sum = step.takes_differences ? kernels_.sum_differences : kernels_.sum_products;
    for_each_plane(step, into_result, [&](const TapRows<T>& rows, Index height) {
      const Index blocks = tuning::kStripBytes / (sizeof(T) * height * kernels_.block);
      for_each_part({0, rows.length}, greater(blocks, 1) * kernels_.block, [&](Range strip) {
        if (step.numerics->is_long) check_interrupt();
        sum(taps, {rows.source + strip.begin, rows.source_pitch, rows.target + strip.begin,
                   rows.target_pitch, rows.rows, strip.count});
      });
    });
  }

  void run_sums(const Step<T>& step, bool into_result) {
    const MeanKernels<T>& means = kernels<MeanKernels<T>>();
    const auto sum = step.numerics->is_exact ? means.sum : means.sum_widely;
    const Span& span = step.pass->spans[0];
    const Tile::Side& side = tile_.sides[tiling_.axis_of(span)];
    const Scratch<char> spare(lesser(span.taps, side.size) * MeanKernels<T>::kSpareBytes);
    for_each_plane(step, into_result, [&](const TapRows<T>& rows, Index /*height*/) {
      sum({.rows = rows,
           .taps = span.taps,
           .first_cut = floor_mod(-side.begin, span.taps),  // so that no bit depends on the tile
           .weight = 1.0 * step.divisor / span.taps,
           .division = step.division(),
           .spare = spare.data()});
    });
  }

  const Sweep& sweep_;
  const Tiling& tiling_;
  const std::vector<Step<T>>& steps_;
  const TapKernels<T>& kernels_ = kernels<TapKernels<T>>();
  Tile tile_;
  WindowMover<T> mover_;
  const Scratch<T> windows_;
};

void Sweep::run() const {
  if (tiling.window_size == 0) throw std::bad_alloc();
  // Windows that are too large for each thread to hold one take turns, and conv shares out each.
  const bool take_turns = numerics.has_long_pass() && !tiling.fits_memory();
  const auto run_in = [&]<class T>(T) {
    run_tasks<Worker<T>>(tiling.tile_count(), take_turns ? 0 : tiling.cycles, *this,
                         make_steps<T>(passes, numerics, tiling, y.dtype));
  };
  numerics.arithmetic == DType::u16 ? run_in(std::uint16_t{})
                                    : with_arithmetic(numerics.arithmetic, run_in);
}

// An array of y's shape and type, in C order.
class Temporary {
 public:
  explicit Temporary(const Samples& y) : samples(y), room_(lay_out(samples) * item_size(y.dtype)) {
    samples.data = room_.data();
  }

  Samples samples;

 private:
  static Index lay_out(Samples& dense) {
    Index count = 1;
    for (Index a = count_of(dense.shape) - 1; a >= 0; count *= dense.shape[a--]) {
      dense.strides[a] = count;
    }
    return count;
  }

  const Scratch<char> room_;
};

// Each pass after the first runs in place, unless a window cannot hold whole lines along its axis.
void run_one_by_one(std::span<const Pass> passes, double fill, const Samples& x, const Samples& y) {
  Sweep(passes.first(1), fill, x, y, {}).run();
  for (std::size_t p = 1; p < passes.size(); ++p) {
    if (const Sweep in_place(passes.subspan(p, 1), fill, y, y, {}); in_place.tiling.fits_memory()) {
      in_place.run();
    } else {
      const Temporary copy(y);
      Sweep({}, fill, y, copy.samples, {}).run();
      Sweep(passes.subspan(p, 1), fill, copy.samples, y, {}).run();
    }
  }
}

}  // namespace

void run_filter(const Filter& filter, const Samples& x, const Samples& y) {
  if (std::ranges::count(y.shape, 0) > 0) return;
  const std::span<const Pass> passes = filter.passes;
  const Sweep fused(passes, filter.fill, x, y, filter.merge);
  const double most_rereads = filter.merge.adds ? tuning::kMostRereadsToAdd : tuning::kMostRereads;
  if (passes.size() <= 1 ||
      (fused.tiling.fits_memory() && fused.tiling.rereads() <= most_rereads)) {
    return fused.run();
  }
  if (filter.merge.adds) {
    const Temporary term(y);
    run_one_by_one(passes, filter.fill, x, term.samples);
    return Sweep({}, filter.fill, term.samples, y, filter.merge).run();
  }
  run_one_by_one(passes, filter.fill, x, y);
  if (filter.merge != Merge{}) Sweep({}, filter.fill, y, y, filter.merge).run();
}

}  // namespace convops::cpu::filters
