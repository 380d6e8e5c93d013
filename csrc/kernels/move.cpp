#include "kernels/move.h"

#include <cassert>

#include "kernels/store.h"
#include "kernels/strided.h"
#include "simd/export.h"
#include "simd/formats.h"

namespace convops::CONVOPS_ISA {
namespace {

template <class T>
CONVOPS_INLINE void fill_zeros(T* target, Index count) {
  constexpr int n = kLanes<T>;
  if (count < n) return store_first(target, Vec<T>{}, count);
  Vec<T> zeros{};
  cover<n>(count, [&](Index i) {
    store(target + i, zeros);
    asm("");  // or the loop becomes a call of memset, which short rows cannot afford
  });
}

// One run of every line of a plane. The run decides the loop, so the lines have no choices to make.
template <class T, class S>
CONVOPS_INLINE void gather_run(const Gather<T>& g, const Run& run, const S* plane, T* target) {
  constexpr int n = kLanes<T>;
  const Index count = run.count, step = run.step, pitch = g.target_line;
  const Index *line = g.lines, *end = line + g.line_count;
  if (run.offset == kZeros) {
    if (count == 1) {
      for (; line != end; ++line, target += pitch) *target = 0;
    }
    for (; line != end; ++line, target += pitch) fill_zeros(target, count);
    return;
  }
  plane += run.offset;
  const auto each_line = [&](const auto& copy) __attribute__((always_inline)) {
    for (; line != end; ++line, target += pitch) {
      *line == kZeros ? fill_zeros(target, count) : copy(plane + *line);
    }
  };
  if (step == 1 && count >= n) {
    each_line([&](const S* source) {
      cover<n>(count, [&](Index i) {
        store(target + i, load_converted<T>(source + i));
        asm("");
      });
    });
  } else if (step >= 2 && step <= (sizeof(S) == sizeof(T) ? lesser(n, 4) : 2) && count >= n) {
    static_for<sizeof(S) == sizeof(T) ? lesser(n, 4) - 1 : 1>(
        [&]<int I>() __attribute__((always_inline)) {
          if (step != I + 2) return;
          each_line([&](const S* source) {
            cover<n>(count, [&](Index i) {
              store(target + i, load_every<T, I + 2>(source + i * (I + 2)));
            });
          });
        });
  } else if (sizeof(S) == sizeof(T) && step == 2 && count > 2) {
    const Index low = lesser(2 * count - 1, n), high = 2 * count - 1 - low;
    each_line([&](const S* source) {
      const Vec<T> a = load_converted<T>(source, low, 1),
                   b = load_converted<T>(source + low, high, 1);
      store_first(target, unzip<0>(a, b), count);
    });
  } else if (sizeof(S) == sizeof(T) && step != 1) {
    each_line([&](const S* source) {
      for (Index i = 0; i < count; ++i) __builtin_memcpy(target + i, source + i * step, sizeof(S));
    });
  } else {
    each_line([&](const S* source) {
      for (Index i = 0; i < count; i += n) {
        const Index lanes = lesser(n, count - i);
        store_first(target + i, load_converted<T>(source + i * step, lanes, step), lanes);
      }
    });
  }
}

template <class T>
void gather(const Gather<T>& g) {
  assert(is_floating(g.dtype) && g.line_count >= 0 && g.run_count > 0);
  with_storage(g.dtype, [&]<class S>(S) {
    for (Index plane = 0; plane < g.planes; ++plane) {
      const S* source = static_cast<const S*>(g.source) + plane * g.source_plane;
      T* target = g.target + plane * g.target_plane;
      for (const Run *run = g.runs, *end = run + g.run_count; run != end; target += run++->count) {
        gather_run(g, *run, source, target);
      }
    }
  });
}

// `fetch(line, i)` gives the vector from element i of a source line on.
template <class T, class S, class Fetch>
CONVOPS_INLINE void scatter_lines(const Scatter<T>& job, const Fetch& fetch) {
  constexpr int n = kLanes<T>;
  const Scatter<T> s = job;  // a copy, which no store can alias
  const Vec<T> low = broadcast(s.finish.low), high = broadcast(s.finish.high);
  const Index step = s.target_step, whole = step == 1 ? s.length / n * n : 0;
  const bool plain = s.finish.addend == nullptr && !s.finish.clamps && !s.accumulate;
  for (Index plane = 0; plane < s.planes; ++plane) {
    for (Index line = 0; line < s.line_count; ++line) {
      const T* source = s.source + plane * s.source_plane + s.source_lines[line];
      const Index offset = plane * s.target_plane + s.target_lines[line];
      S* target = static_cast<S*>(s.target) + offset;
      const auto finished = [&](Index i, const auto& read) __attribute__((always_inline)) {
        Vec<T> v = fetch(source, i);
        if (s.finish.addend != nullptr) v += read(s.finish.addend + offset + i * step);
        if (s.finish.clamps) v = clamp(v, low, high);
        return s.accumulate && sizeof(S) <= sizeof(T) ? v + read(target + i * step) : v;
      };
      Index i = 0;
      for (; plain && i < whole; i += n) store_converted<T>(target + i, fetch(source, i));
      for (; sizeof(S) <= sizeof(T) && i < whole; i += n) {
        store_converted<T>(target + i, finished(i, [](auto* p) { return load_converted<T>(p); }));
      }
      for (; i < s.length; i += n) {
        const Index lanes = lesser(n, s.length - i);
        const Vec<T> v = finished(i, [&](auto* p) { return load_converted<T>(p, lanes, step); });
        if constexpr (sizeof(S) > sizeof(T)) {
          // A wider total keeps its own precision.
          for (Index k = 0; k < lanes; ++k) {
            S& total = target[(i + k) * step];
            total = s.accumulate ? total + v[k] : v[k];
          }
        } else {
          store_converted<T>(target + i * step, v, lanes, step);
        }
      }
    }
  }
}

template <class T>
void scatter(const Scatter<T>& s) {
  assert(is_floating(s.dtype) && s.length > 0);
  assert(s.phases == 1 || (s.phases > 1 && s.phase_pitch > 0));
  const Index phases = s.phases, pitch = s.phase_pitch, length = s.length;
  with_storage(s.dtype, [&]<class S>(S) {
    if (phases == 1) return scatter_lines<T, S>(s, [](const T* p, Index i) { return load(p + i); });
    scatter_lines<T, S>(s, [=](const T* p, Index i) {
      if (phases == 2) return zip<0>(load(p + (i >> 1)), load(p + pitch + (i >> 1)));
      T lanes[kLanes<T>] = {};
      Index phase = i % phases, position = i / phases;
      for (Index k = 0; k < lesser(kLanes<T>, length - i); ++k) {
        lanes[k] = p[phase * pitch + position];
        if (++phase == phases) phase = 0, ++position;
      }
      return load(lanes);
    });
  });
}

}  // namespace

template <class T>
static constexpr MoveKernels<T> make_table(Tag<MoveKernels<T>>) {
  return {gather<T>, scatter<T>};
}

template const MoveKernels<float>& table();
template const MoveKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
