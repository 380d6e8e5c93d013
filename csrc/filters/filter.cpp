#include "filters/filter.h"

#include <algorithm>
#include <new>
#include <type_traits>

#include "conv/tiles/partition.h"
#include "filters/long_pass.h"
#include "filters/steps.h"
#include "filters/sums.h"
#include "filters/tuning.h"
#include "filters/windows.h"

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
bool holds(const Samples& samples) {
  return item_size(samples.dtype) == sizeof(T) &&
         is_floating(samples.dtype) == std::is_floating_point_v<T>;
}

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
        StepSums<T>(step, tile_, window(0), into_result ? &sweep_.y : nullptr).run();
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
    return holds<T>(sweep_.y) && sweep_.merge == Merge{} &&
           tiling_.axes.back().target_stride == tiling_.channels;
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
      StepSums<T>(listed, tile_, window(0), nullptr).run();
    }
  }

  const Sweep& sweep_;
  const Tiling& tiling_;
  const std::vector<Step<T>>& steps_;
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

// Whether a window can hold whole lines along the pass's axis.
bool can_run_in_place(const Pass& pass, double fill, const Samples& y) {
  return Sweep({&pass, 1}, fill, y, y, {}).tiling.fits_memory();
}

void run_one_by_one(std::span<const Pass> passes, double fill, const Samples& x, const Samples& y) {
  Sweep(passes.first(1), fill, x, y, {}).run();
  for (const Pass& pass : passes.subspan(1)) {
    if (can_run_in_place(pass, fill, y)) {
      Sweep({&pass, 1}, fill, y, y, {}).run();
    } else {
      const Temporary copy(y);
      Sweep({}, fill, y, copy.samples, {}).run();
      Sweep({&pass, 1}, fill, copy.samples, y, {}).run();
    }
  }
}

Index slice_bytes(const Samples& y, const Span& across) {
  Index bytes = item_size(y.dtype);
  for (const Index side : y.shape) bytes *= side;
  return bytes / y.shape[across.axis];
}

// A result that is merged into cannot hold what lies between the passes. So a slab of it at a time,
// cut along the axis of the first pass, goes through a small array.
void run_by_slabs(const Filter& filter, const Samples& x, const Samples& y) {
  std::vector<Pass> passes = filter.passes;
  Span& span = passes.front().spans.front();
  const Index length = y.shape[span.axis], before = span.before;
  const Index thickness = even_part(length, greater(tuning::kSlabBytes / slice_bytes(y, span), 1));
  for_each_part({0, length}, thickness, [&](Range slab) {
    Samples target = y;
    target.data = y.at(slab.begin * y.strides[span.axis]);
    target.shape[span.axis] = slab.count;
    span.before = before - slab.begin;
    const Temporary between(target);
    run_one_by_one(std::span(passes).first(passes.size() - 1), filter.fill, x, between.samples);
    Sweep(std::span(passes).last(1), filter.fill, between.samples, target, filter.merge).run();
  });
}

bool is_worth_fusing(const Sweep& fused) {
  if (fused.passes.size() <= 1) return true;
  if (!fused.tiling.fits_memory()) return false;
  const double rereads = fused.tiling.rereads();
  if (rereads <= tuning::kMostRereads) return true;
  const auto in_place = [&](const Pass& pass) {
    return can_run_in_place(pass, fused.fill, fused.y);
  };
  const bool has_thick_slabs =
      fused.merge != Merge{} && slice_bytes(fused.y, fused.passes[0].spans[0]) > tuning::kSlabBytes;
  const bool saves_memory =
      has_thick_slabs || !std::ranges::all_of(fused.passes.subspan(1), in_place);
  return saves_memory && rereads <= tuning::kMostRereadsToSaveMemory;
}

}  // namespace

void run_filter(const Filter& filter, const Samples& x, const Samples& y) {
  if (std::ranges::count(y.shape, 0) > 0) return;
  const std::span<const Pass> passes = filter.passes;
  const Sweep fused(passes, filter.fill, x, y, filter.merge);
  if (is_worth_fusing(fused)) return fused.run();
  filter.merge == Merge{} ? run_one_by_one(passes, filter.fill, x, y) : run_by_slabs(filter, x, y);
}

}  // namespace convops::cpu::filters
