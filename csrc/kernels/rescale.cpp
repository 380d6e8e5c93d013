#include "kernels/rescale.h"

#include <cassert>

#include "kernels/bytes.h"
#include "kernels/strided.h"
#include "simd/export.h"
#include "simd/math.h"

namespace convops::CONVOPS_ISA {
namespace {

// Four vectors of values make one of bytes.
constexpr int kBlock = 4;

template <class Sum>
using Signed = std::conditional_t<std::is_same_v<Sum, WordSum>, std::int32_t, Sum>;

template <class T, class Sum>
CONVOPS_INLINE Vec<T> load_sums(const Sum* p) {
  Vector<Signed<Sum>, kLanes<T> * sizeof(Sum)> stored;
  __builtin_memcpy(&stored, p, sizeof stored);
  return __builtin_convertvector(stored, Vec<T>);
}

// Calls `body(sums, offset in the target, channel)` for each line.
template <class Sum, class Body>
CONVOPS_INLINE void each_line(const Rescale<Sum>& job, const Body& body) {
  for (Index plane = 0; plane < job.planes; ++plane) {
    for (Index line = 0; line < job.line_count; ++line) {
      body(job.sums + plane * job.sum_plane + job.sum_lines[line],
           plane * job.target_plane + job.target_lines[line], job.channel + plane);
    }
  }
}

template <class Sum>
void store_bare_sums(const Rescale<Sum>& given) {
  const Rescale<Sum> job = given;  // a copy, which no store can alias
  assert(job.dtype == DType::f64 || (job.dtype == DType::i32 && !job.accumulate));
  constexpr int n = kLanes<WordSum>;
  const Index step = job.target_step;
  each_line(job, [&](const Sum* sums, Index offset, Index) {
    if (job.dtype == DType::f64) {
      double* target = static_cast<double*>(job.target) + offset;
      for (Index i = 0; i < job.length; ++i, target += step) {
        *target = static_cast<Signed<Sum>>(sums[i]) + (job.accumulate ? *target : 0);
      }
      return;
    }
    std::int32_t* target = static_cast<std::int32_t*>(job.target) + offset;
    Index i = 0;
    for (; step == 1 && i + n <= job.length; i += n) {
      using Given = Vector<Signed<Sum>, n * sizeof(Sum)>;
      Given values;
      __builtin_memcpy(&values, sums + i, sizeof values);
      store(target + i, __builtin_convertvector(values, Ints));
    }
    for (; i < job.length; ++i) target[i * step] = static_cast<std::int32_t>(sums[i]);
  });
}

// Takes blocks of sums to the target. It is made in registers, where no store can alias it.
// `IsPlain` is for the usual job: adjacent bytes or floats, with no residual and no curve.
template <class T, class Sum, bool AlongChannels, bool IsPlain>
class Finisher {
  using V = Vec<T>;
  static constexpr int n = kLanes<T>;

 public:
  CONVOPS_INLINE Finisher(const Rescale<Sum>& job, const Rescaling& rescaling)
      : job_(job),
        how_(rescaling),
        rounder_(rescaling.rounding),
        to_bytes_(item_size(job.dtype) == 1),
        step_(IsPlain ? 1 : job.target_step) {}

  // The last block of a long line overlaps the one before it.
  CONVOPS_INLINE void run() const {
    const Index length = job_.length;
    if (length >= kBlock * n) {
      each_line(job_, [&](const auto&... line) __attribute__((always_inline)) {
        cover<kBlock * n>(length, [&](Index i) __attribute__((always_inline)) {
          finish<kBlock>(line..., i, kBlock * n);
        });
      });
    } else if (length > 2 * n) {
      each_line(job_, [&](const auto&... line)
                          __attribute__((always_inline)) { finish<kBlock>(line..., 0, length); });
    } else {
      each_line(job_, [&](const auto&... line)
                          __attribute__((always_inline)) { finish<2>(line..., 0, length); });
    }
  }

 private:
  // For `count` values of a line, from number `i` on.
  template <int Vectors>
  CONVOPS_INLINE void finish(const Sum* sums, Index offset, Index channel, Index i,
                             Index count) const {
    V v[kBlock] = {};
    CONVOPS_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      const auto of_channel = [&](const void* values) __attribute__((always_inline)) {
        const T* first = static_cast<const T*>(values) + channel;
        return AlongChannels ? load(first + i + j * n) : broadcast(*first);
      };
      v[j] = fma(load_sums<T>(sums + i + j * n), of_channel(how_.scale), of_channel(how_.shift));
    }
    if constexpr (!IsPlain) add_and_curve<Vectors>(v, offset + i * job_.residual_step, count);
    write<Vectors>(v, offset + i * step_, count);
  }

  template <int Vectors>
  CONVOPS_INLINE void add_and_curve(V (&v)[kBlock], Index offset, Index count) const {
    const DType dtype = job_.residual_dtype;
    const auto* residual = static_cast<const std::uint8_t*>(job_.residual);
    T values[kBlock * n];
    if (residual != nullptr && item_size(dtype) == 1) {
      std::uint8_t copy[kBlock * n];
      residual += offset;
      if (job_.residual_step != 1 || count != Vectors * n) {
        __builtin_memset(copy, 0, sizeof copy);
        for (Index i = 0; i < count; ++i) copy[i] = residual[i * job_.residual_step];
        residual = copy;
      }
      const V scale = broadcast(static_cast<T>(how_.residual_scale));
      CONVOPS_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        v[j] =
            fma(load_less_zero<T>(residual + j * n, dtype, how_.residual_zero_point), scale, v[j]);
      }
    } else if (residual != nullptr) {
      __builtin_memset(values, 0, sizeof values);
      load_row(residual + offset * item_size(dtype), dtype, job_.residual_step, count, values);
      CONVOPS_UNROLL
      for (int j = 0; j < Vectors; ++j)
        v[j] += load(values + j * n) * static_cast<T>(how_.residual_scale);
    }
    if (how_.curve.kind == Activation::none) return;
    const Index start = 0;
    CONVOPS_UNROLL
    for (int j = 0; j < Vectors; ++j) store(values + j * n, v[j]);
    activate_rows(values, &start, 1, Vectors * n, how_.curve);
    CONVOPS_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      v[j] = load(values + j * n) * static_cast<T>(how_.gain);
      if (to_bytes_) v[j] = whole_steps<T>(v[j]);
    }
  }

  template <int Vectors>
  CONVOPS_INLINE void write(V (&v)[kBlock], Index offset, Index count) const {
    const Index step = step_;
    if (to_bytes_) {
      return store_bytes(static_cast<std::uint8_t*>(job_.target) + offset, rounder_(v), count,
                         step);
    }
    T values[kBlock * n];
    const bool in_place =
        (IsPlain || job_.dtype == kArithmeticType<T>) && step == 1 && count == Vectors * n;
    T* const row = in_place ? static_cast<T*>(job_.target) + offset : values;
    const V low = broadcast(static_cast<T>(how_.low)), high = broadcast(static_cast<T>(how_.high));
    CONVOPS_UNROLL
    for (int j = 0; j < Vectors; ++j) store(row + j * n, clamp(v[j], low, high));
    if (in_place) return;
    store_row(values, count, static_cast<char*>(job_.target) + offset * item_size(job_.dtype),
              job_.dtype, step, false);
  }

  const Rescale<Sum> job_;
  const Rescaling how_;
  const ByteRounder rounder_;
  const bool to_bytes_;
  const Index step_;
};

template <class T, bool IsPlain, class Sum>
[[gnu::noinline]] void rescale_in(const Rescale<Sum>& job, const Rescaling& rescaling) {
  job.runs_along_channels ? Finisher<T, Sum, true, IsPlain>(job, rescaling).run()
                          : Finisher<T, Sum, false, IsPlain>(job, rescaling).run();
}

template <class Sum>
void rescale(const Rescale<Sum>& job, const Rescaling& rescaling) {
  assert(job.length > 0 && (job.planes == 1 || !job.runs_along_channels));
  if (rescaling.scale == nullptr) return store_bare_sums(job);
  assert(!job.accumulate && (is_floating(job.dtype) || item_size(job.dtype) == 1));
  if (rescaling.real == DType::f64) return rescale_in<double, false>(job, rescaling);
  const bool is_plain = (item_size(job.dtype) == 1 || job.dtype == DType::f32) &&
                        job.target_step == 1 && job.residual == nullptr &&
                        rescaling.curve.kind == Activation::none;
  is_plain ? rescale_in<float, true>(job, rescaling) : rescale_in<float, false>(job, rescaling);
}

template <class T>
Extent<T> multiply(T* values, Index count, T factor) {
  constexpr int n = kLanes<T>;
  const Vec<T> infinity = broadcast(T{__builtin_inff()});
  // The spare lanes repeat the last value, and so change neither extreme.
  if (count > 0) store(values + count, broadcast(values[count - 1]));
  Vec<T> least = infinity, greatest{};
  for (Index i = 0; i < count; i += n) {
    const Vec<T> product = load(values + i) * factor;
    store(values + i, product);
    const Vec<T> magnitude = abs<T>(product) < infinity ? abs<T>(product) : infinity;
    least = magnitude < least ? magnitude : least;
    greatest = greatest < magnitude ? magnitude : greatest;
  }
  return {reduce(least, [](Vec<T> a, Vec<T> b) { return a < b ? a : b; }),
          reduce(greatest, [](Vec<T> a, Vec<T> b) { return a < b ? b : a; })};
}

}  // namespace

template <class Sum>
static constexpr RescaleKernels<Sum> make_table(Tag<RescaleKernels<Sum>>) {
  if constexpr (std::is_floating_point_v<Sum>) return {rescale<Sum>, multiply<Sum>};
  return {rescale<Sum>, nullptr};
}

template const RescaleKernels<WordSum>& table();
template const RescaleKernels<float>& table();
template const RescaleKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
