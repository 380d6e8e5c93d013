// The loops here have fixed lengths and the compiler makes vectors of them, since it changes the
// width of integers better in a loop than in a vector.
#include "kernels/convert.h"

#include <cassert>
#include <type_traits>

#include "simd/export.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {
namespace {

// Calls `body` with a value of the type that stores `dtype`.
template <class T, class Body>
CONVOPS_INLINE void with_stored_type(DType dtype, const Body& body) {
  if (dtype == DType::u8) return body(std::uint8_t{});
  if (dtype == DType::i8) return body(std::int8_t{});
  if (dtype == DType::u16) return body(std::uint16_t{});
  if (dtype == DType::i16) return body(std::int16_t{});
  if constexpr (sizeof(T) >= 4) {
    if (dtype == DType::f32) return body(float{});
  }
  if constexpr (sizeof(T) == 8) {
    if (dtype == DType::f64) return body(double{});
    if (dtype == DType::u32) return body(std::uint32_t{});
    if (dtype == DType::i32) return body(std::int32_t{});
    if (dtype == DType::u64) return body(std::uint64_t{});
    if (dtype == DType::i64) return body(std::int64_t{});
  }
  assert(false && "no kernel converts this type");
}

template <class To, class From>
CONVOPS_INLINE To converted(From value) {
  if constexpr (std::is_floating_point_v<To> || std::is_integral_v<From>) {
    return static_cast<To>(value);
  } else if constexpr (sizeof(From) == 4) {
    return static_cast<To>(static_cast<std::int32_t>(value));
  } else {
    if constexpr (std::is_same_v<To, std::uint64_t>)
      value = value < 0x1p63 ? value : value - 0x1p64;
    // What no integer can hold becomes zero, on every CPU.
    const bool fits = (value >= -0x1p63) & (value < 0x1p63);
    return static_cast<To>(static_cast<std::int64_t>(fits ? value : 0));
  }
}

template <int N, class From, class To>
CONVOPS_INLINE void convert(const From* __restrict source, To* __restrict target) {
  if constexpr (sizeof(From) == sizeof(To) && std::is_integral_v<From> == std::is_integral_v<To>) {
    __builtin_memcpy(target, source, N * sizeof(To));
  } else {
    for (int i = 0; i < N; ++i) target[i] = converted<To>(source[i]);
  }
}

// A long block fills a vector even with bytes.
constexpr int kLongBlock = kVectorBytes, kShortBlock = 8;

// Calls `body.operator()<N>(i)` for blocks of N elements from i on.
template <class Body>
CONVOPS_INLINE void for_each_block(Index count, const Body& body) {
  Index i = 0;
  for (; i + kLongBlock <= count; i += kLongBlock) body.template operator()<kLongBlock>(i);
  for (; i + kShortBlock <= count; i += kShortBlock) body.template operator()<kShortBlock>(i);
  for (; i < count; ++i) body.template operator()<1>(i);
}

// Converting twice does no harm, so overlapping blocks bring the stores in line with the cache, and
// end the row.
template <class From, class To>
CONVOPS_INLINE void convert_row(const From* source, To* target, Index count) {
  constexpr int kVector = kVectorBytes / sizeof(To);
  if (count < kLongBlock) {
    return for_each_block(count, [&]<int N>(Index i) __attribute__((always_inline)) {
      convert<N>(source + i, target + i);
    });
  }
  Index i = -reinterpret_cast<std::uintptr_t>(target) % kVectorBytes / sizeof(To);
  if (i > 0) convert<kVector>(source, target);
  for (; i + kLongBlock <= count; i += kLongBlock) convert<kLongBlock>(source + i, target + i);
  if (count - i > kVector) {
    convert<kLongBlock>(source + count - kLongBlock, target + count - kLongBlock);
  } else if (i < count) {
    convert<kVector>(source + count - kVector, target + count - kVector);
  }
}

template <class T, class S>
void read_rows(const RowReads<T> r) {
  for (Index row = 0; row < r.rows; ++row) {
    const S* source = static_cast<const S*>(r.source) + r.row_offsets[row];
    T* target = r.target + row * r.target_pitch;
    if (r.stride == 1) {
      convert_row(source + r.source_first, target + r.target_first, r.count);
    } else {
      for (Index i = 0; i < r.count; ++i) {
        target[r.target_first + i] = converted<T>(source[r.source_first + i * r.stride]);
      }
    }
    for (Index i = 0; i < r.lone_count; ++i) {
      target[r.lone[i].target] = converted<T>(source[r.lone[i].source]);
    }
  }
}

template <class T, int N, class S>
CONVOPS_INLINE void take_roots(S (&values)[N]) {
  T wide[round_up(N, kLanes<T>)] = {};
  convert<N>(values, wide);
  for (int i = 0; i < N; i += kLanes<T>) {
    const Vec<T> v = load(wide + i);
    store(wide + i, sqrt(v < 0 ? Vec<T>{} : v));  // a sum of squares may have wrapped
  }
  convert<N>(wide, values);
}

// Integers add and multiply as unsigned ones, which wrap.
template <class S>
using Wrapping = std::conditional_t<std::is_floating_point_v<S>, S,
                                    std::conditional_t<sizeof(S) == 8, std::uint64_t, unsigned>>;

template <int N, class T, class S>
CONVOPS_INLINE void merge_block(const T* source, S* target, Merge merge) {
  S values[N];
  convert<N>(source, values);
  if (merge.squares) {
    for (S& v : values) v = static_cast<S>(static_cast<Wrapping<S>>(v) * v);
  }
  if (merge.adds) {
    for (int i = 0; i < N; ++i) {
      values[i] = static_cast<S>(static_cast<Wrapping<S>>(values[i]) + target[i]);
    }
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (merge.takes_root) take_roots<T>(values);
  }
  convert<N>(values, target);
}

template <class T, class S>
void write_rows(const RowWrites<T> w) {
  const bool merges = w.merge.squares || w.merge.adds || w.merge.takes_root;
  for (Index row = 0; row < w.rows; ++row) {
    const T* source = w.source + row * w.source_pitch;
    S* target = static_cast<S*>(w.target) + row * w.target_pitch;
    if (w.stride == 1 && !merges) {
      convert_row(source, target, w.count);
    } else if (w.stride == 1) {
      for_each_block(w.count, [&]<int N>(Index i) __attribute__((always_inline)) {
        merge_block<N>(source + i, target + i, w.merge);
      });
    } else if (!merges) {
      for (Index i = 0; i < w.count; ++i) target[i * w.stride] = converted<S>(source[i]);
    } else {
      for (Index i = 0; i < w.count; ++i)
        merge_block<1>(source + i, target + i * w.stride, w.merge);
    }
  }
}

template <class T>
void read(const RowReads<T>& reads) {
  with_stored_type<T>(reads.dtype, [&]<class S>(S) { read_rows<T, S>(reads); });
}

template <class T>
void write(const RowWrites<T>& writes) {
  with_stored_type<T>(writes.dtype, [&]<class S>(S) { write_rows<T, S>(writes); });
}

}  // namespace

template <class T>
static constexpr ConvertKernels<T> make_table(Tag<ConvertKernels<T>>) {
  return {read<T>, write<T>};
}

template const ConvertKernels<std::uint16_t>& table();
template const ConvertKernels<float>& table();
template const ConvertKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
