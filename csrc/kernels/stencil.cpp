#include "kernels/stencil.h"

#include <cassert>

#include "kernels/store.h"
#include "simd/export.h"

namespace convops::CONVOPS_ISA {
namespace {

// The heights that a kernel's columns may have.
struct Heights {
  int least = 1, most = kMaxColumnHeight;
};

// The ways to reach the source and the weights.

template <class T>
struct Plane {
  static constexpr bool kHasUnitStep = false, kTakesTurns = false;
  static constexpr Heights kHeights{};
  const T* source;
  const T* weights;
  CONVOPS_INLINE Vec<T> read(Index offset) const { return load_once(source + offset); }
  CONVOPS_INLINE Vec<T> weight(Index offset) const { return broadcast(weights[offset]); }
};

// With a unit step, the pointers of a block lie at fixed offsets, which saves an addition a load.
template <class T, bool HasUnitStep = false, Heights Own = Heights{}>
struct Channels {
  static constexpr bool kHasUnitStep = HasUnitStep;
  static constexpr bool kTakesTurns = Own.most - Own.least == kMaxColumnHeight - 1;
  static constexpr Heights kHeights = Own;
  const T* const* pixels;
  Index channel;
  const T* weights;
  CONVOPS_INLINE Vec<T> read(Index offset) const { return load_once(pixels[offset] + channel); }
  CONVOPS_INLINE Vec<T> weight(Index offset) const { return load(weights + offset); }
};

template <class T>
CONVOPS_INLINE void fetch_ahead(const Stencil<T>& s) {
  if (s.ahead != nullptr) s.ahead->fetch(s.ahead_lines);
}

// Calls `body.operator()<Height>(column)` for every column.
template <Heights Own, class T, class Body>
CONVOPS_INLINE void each_column(const Stencil<T>& s, const Body& body) {
  const Column* column = s.columns;
  static_for<Own.most - Own.least + 1>([&]<int I>() __attribute__((always_inline)) {
    for (Index left = s.columns_of_height[Own.least + I]; left != 0; --left) {
      body.template operator()<Own.least + I>(*column++);
    }
  });
}

// Where there are registers for it, a long block halves the time that goes on setting blocks up.
// Operands that come from memory are faster with the fewer streams of a short one.
constexpr int kLongBlock = 14, kShortestRest = 4;

// Calls `body.operator()<Outputs>(source, target)` for blocks that cover every strip exactly.
template <bool TakesLongBlocks = false, class T, class Body>
CONVOPS_INLINE void each_block(const Stencil<T>& s, const Body& body) {
  for (const Strip *strip = s.strips, *end = strip + s.strip_count; strip != end; ++strip) {
    Index source = strip->source, target = strip->target, left = strip->length;
    const auto take = [&]<int Outputs>(bool fits) __attribute__((always_inline)) {
      if (!fits) return false;
      body.template operator()<Outputs>(source, target);
      source += Outputs * s.source_step;
      target += Outputs * s.target_step;
      left -= Outputs;
      return true;
    };
    if constexpr (TakesLongBlocks) {
      while (s.ahead == nullptr && take.template operator()<kLongBlock>(
                                       left == kLongBlock || left >= kLongBlock + kShortestRest)) {
      }
    }
    // Short blocks wait on the adder, so blocks of 7 are taken where they leave a multiple of 8.
    static_assert(kStencilOutputs == 8);
    while (take.template operator()<7>(left >= 7 * (-left & 7) && (left & 7) != 0) ||
           take.template operator()<8>(left >= 8) || take.template operator()<4>(left >= 4) ||
           take.template operator()<2>(left >= 2) || take.template operator()<1>(left >= 1)) {
    }
  }
}

// Calls `body(value, output, tap)` for each product of a column, loading each value once.
template <int Outputs, int Height, class Access, class Body>
CONVOPS_INLINE void slide(const Access& access, Index source, Index step, const Body& body) {
  CONVOPS_UNROLL
  for (int i = 0; i < Outputs + Height - 1; ++i) {
    const auto value = access.read(source + (Access::kHasUnitStep ? i : 0));
    CONVOPS_UNROLL
    for (int tap = 0; tap < Height; ++tap) {
      if (i >= tap && i - tap < Outputs) body(value, i - tap, tap);
    }
    if constexpr (!Access::kHasUnitStep) {
      source += step;
      asm("" : "+r"(source));  // one running offset, not a spilled table of them
    }
  }
}

// Moves the sums on from the turn before `next`. After the last turn they are in their own lanes.
template <class T, int Outputs>
CONVOPS_INLINE void change_lanes(Vec<T> (&sums)[Outputs], Index next, Index turns) {
  const Index gap = next == turns ? turns / 2 : next & -next;
  static_for<__builtin_ctz(kLanes<T>)>([&]<int Level>() __attribute__((always_inline)) {
    if (gap != 1 << Level) return;
    CONVOPS_UNROLL
    for (Vec<T>& sum : sums) sum = swap_lanes<(1 << Level)>(sum);
  });
}

template <int Outputs, class T, class Access>
CONVOPS_INLINE void filter_block(const Stencil<T>& s, Access access, Index source, Vec<T> bias,
                                 T* target, Index lanes) {
  const Index source_step = s.source_step, weight_step = s.weight_step, target_step = s.target_step;
  Vec<T> sums[Outputs];
  CONVOPS_UNROLL
  for (Vec<T>& sum : sums) sum = bias;
  fetch_ahead(s);
  const auto add_column = [&]<int Height>(const Column& column) __attribute__((always_inline)) {
    Vec<T> weights[Height];
    CONVOPS_UNROLL
    for (int tap = 0; tap < Height; ++tap) {
      weights[tap] = access.weight(column.weight + tap * weight_step);
    }
    slide<Outputs, Height>(access, source + column.source, source_step,
                           [&](Vec<T> value, int i, int tap) __attribute__((always_inline)) {
                             sums[i] = fma(value, weights[tap], sums[i]);
                           });
  };
  Index turn = 0;
  do {
    each_column<Access::kHeights>(s, add_column);
    if (!Access::kTakesTurns || s.turns == 1) break;
    change_lanes<T>(sums, ++turn, s.turns);
    access.weights += s.weight_turn;
  } while (turn < s.turns);
  clamp_all(sums, Outputs, s.finish);
  if (lanes >= kLanes<T>) {
    CONVOPS_UNROLL
    for (int i = 0; i < Outputs; ++i, target += target_step) {
      store(target, sums[i]);
      asm("" : "+r"(target));  // likewise one running pointer
    }
  } else {
    CONVOPS_UNROLL
    for (int i = 0; i < Outputs; ++i) store_first(target + i * target_step, sums[i], lanes);
  }
}

template <int Outputs, class T>
CONVOPS_INLINE void activate_block(const Stencil<T>& s, T* target, Index width) {
  if (s.finish.curve.kind == Activation::none) return;
  Index starts[Outputs];
  for (int i = 0; i < Outputs; ++i) starts[i] = i * s.target_step;
  activate_rows(target, starts, Outputs, width, s.finish.curve);
}

// `sum_at(column, tap)` is where a tap's vector of sums lies.
template <int Outputs, class T, class Access, class SumAt>
CONVOPS_INLINE void gradient_block(const Stencil<T>& s, const Access& access, Index source,
                                   const T* target, Index lanes, const SumAt& sum_at) {
  const Index source_step = s.source_step, target_step = s.target_step;
  Vec<T> gradients[Outputs];
  CONVOPS_UNROLL
  for (int i = 0; i < Outputs; ++i, target += target_step) {
    gradients[i] = lanes >= kLanes<T> ? load(target) : load_first(target, lanes);
  }
  fetch_ahead(s);
  each_column<Access::kHeights>(
      s, [&]<int Height>(const Column& column) __attribute__((always_inline)) {
        T* places[Height];
        Vec<T> sums[Height];
        CONVOPS_UNROLL
        for (int tap = 0; tap < Height; ++tap) {
          places[tap] = sum_at(column, tap);
          sums[tap] = Vec<T>{};  // from zero, so that no block waits for the one before
        }
        slide<Outputs, Height>(access, source + column.source, source_step,
                               [&](Vec<T> value, int i, int tap) __attribute__((always_inline)) {
                                 sums[tap] = fma(value, gradients[i], sums[tap]);
                               });
        CONVOPS_UNROLL
        for (int tap = 0; tap < Height; ++tap) store(places[tap], load(places[tap]) + sums[tap]);
      });
}

template <class T>
void across_pixels(const Stencil<T>& s) {
  assert(s.source != nullptr && s.width > 0 && s.finish.addend == nullptr);
  for (Index plane = 0; plane < s.planes; ++plane) {
    const Plane<T> access{s.source + plane * s.source_plane, s.weights + plane * s.weight_plane};
    const T bias = s.bias != nullptr ? s.bias[plane * s.bias_plane] : 0;
    T* output = s.target + plane * s.target_plane;
    each_block(s, [&]<int Outputs>(Index source, Index target) __attribute__((always_inline)) {
      for (Index i = 0; i < s.width; i += kLanes<T>) {
        const Index x = greater(0, lesser(i, s.width - kLanes<T>));
        filter_block<Outputs>(s, access, source + x, broadcast(bias), output + target + x, s.width);
      }
      activate_block<Outputs>(s, output + target, s.width);
    });
  }
}

// One block of outputs. It is kept out of line, to have all the registers to itself.
template <class Access, int Outputs, class T>
[[gnu::noinline]] void filter_channels(const Stencil<T>& given, Index source, T* target) {
  const Stencil<T> s = given;  // a copy, which no store can alias
  for (Index i = 0; i < s.width; i += kLanes<T>) {
    const Index c = lesser(i, s.width - kLanes<T>);
    const Vec<T> bias = s.bias != nullptr ? load(s.bias + c) : Vec<T>{};
    filter_block<Outputs>(s, Access{s.pixels + source, c, s.weights + c}, 0, bias, target + c,
                          kLanes<T>);
  }
  activate_block<Outputs>(given, target, s.width);
}

template <class Access, class T>
void filter_strips(const Stencil<T>& s) {
  constexpr bool kTakesLongBlocks = Access::kHasUnitStep && kRegisters == 32;
  each_block<kTakesLongBlocks>(
      s, [&]<int Outputs>(Index source, Index target) __attribute__((always_inline)) {
        filter_channels<Access, Outputs>(s, source, s.target + target);
      });
}

// Runs a kernel for just these heights, if the filter has no others.
template <Heights Own, class T>
bool filter_strips_of(const Stencil<T>& s) {
  for (int height = 1; height <= kMaxColumnHeight; ++height) {
    if (s.columns_of_height[height] != 0 && (height < Own.least || height > Own.most)) return false;
  }
  filter_strips<Channels<T, true, Own>>(s);
  return true;
}

template <class T>
void across_channels(const Stencil<T>& s) {
  assert(s.pixels != nullptr && s.width >= kLanes<T> && s.planes == 1 &&
         s.finish.addend == nullptr);
  assert(kLanes<T> % s.turns == 0 && s.width % s.turns == 0);
  if (s.source_step != 1) return filter_strips<Channels<T>>(s);
  // A filter of three or five taps a side, with a stride of 1 or 2, has so few products that
  // looking for columns of other heights would take as long.
  if constexpr (sizeof(T) == sizeof(float)) {
    if (s.turns == 1 &&
        (filter_strips_of<Heights{3, 3}>(s) || filter_strips_of<Heights{1, 2}>(s) ||
         filter_strips_of<Heights{5, 5}>(s) || filter_strips_of<Heights{2, 3}>(s))) {
      return;
    }
  }
  filter_strips<Channels<T, true>>(s);
}

template <class T>
void gradient_across_pixels(const Stencil<T>& s, T* sums) {
  assert(s.source != nullptr && s.width > 0 && s.bias == nullptr && !s.finish.clamps);
  constexpr int n = kLanes<T>;
  Index taps = 0;
  for (int height = 1; height <= kMaxColumnHeight; ++height) {
    taps += height * s.columns_of_height[height];
  }
  const Index whole = s.width / n * n;
  for (Index plane = 0; plane < s.planes; ++plane) {
    const Plane<T> access{s.source + plane * s.source_plane, nullptr};
    const T* gradient = s.target + plane * s.target_plane;
    for (Index i = 0; i < taps; ++i) store(sums + i * n, Vec<T>{});
    // The ragged vectors go first, so that what their spare lanes met can be wiped.
    for (Index begin = whole, end = s.width;; begin = 0, end = whole) {
      if (begin < end) {
        each_block(s, [&]<int Outputs>(Index source, Index target) __attribute__((always_inline)) {
          for (Index x = begin; x < end; x += n) {
            T* next = sums - n;
            gradient_block<Outputs>(s, access, source + x, gradient + target + x, end - x,
                                    [&](const Column&, int) { return next += n; });
          }
        });
      }
      if (begin == 0) break;
      for (Index i = 0; begin < end && i < taps; ++i) {
        store(sums + i * n, load_first(sums + i * n, end - begin));
      }
    }
    const T* sum = sums;
    const Column* column = s.columns;
    T* weights = s.weights + plane * s.weight_plane;
    for (int height = 1; height <= kMaxColumnHeight; ++height) {
      for (Index left = s.columns_of_height[height]; left != 0; --left, ++column) {
        for (int tap = 0; tap < height; ++tap, sum += n) {
          weights[column->weight + tap * s.weight_step] +=
              sum_lanes(load_first(sum, lesser(n, s.width)));
        }
      }
    }
  }
}

template <class T>
void gradient_across_channels(const Stencil<T>& s) {
  assert(s.pixels != nullptr && s.width >= kLanes<T> && s.planes == 1);
  assert(s.bias == nullptr && !s.finish.clamps);
  each_block(s, [&]<int Outputs>(Index source, Index target) __attribute__((always_inline)) {
    const Index step = s.weight_step;
    for (Index i = 0; i < s.width; i += kLanes<T>) {
      const Index c = lesser(i, s.width - kLanes<T>);
      T* sums = s.weights + i;
      gradient_block<Outputs>(
          s, Channels<T>{s.pixels, c, nullptr}, source, s.target + target + c, kLanes<T>,
          [&](const Column& column, int tap) { return sums + column.weight + tap * step; });
    }
  });
}

}  // namespace

template <class T>
static constexpr StencilKernels<T> make_table(Tag<StencilKernels<T>>) {
  return {across_pixels<T>, across_channels<T>, gradient_across_pixels<T>,
          gradient_across_channels<T>};
}

template const StencilKernels<float>& table();
template const StencilKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
