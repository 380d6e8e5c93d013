// How kernels turn bytes into vectors and back. For kernel files only.
#pragma once

#include "kernels/rescale.h"
#include "kernels/store.h"
#include "kernels/word.h"

namespace convops::CONVOPS_ISA {

using Ints = Vec<std::int32_t>;

// One lane of T from each of so many narrower values.
template <class T, class Narrow, int Lanes = kLanes<T>>
CONVOPS_INLINE Vector<T, Lanes * sizeof(T)> load_widened(const void* p) {
  Narrow values[Lanes];
  __builtin_memcpy(values, p, sizeof values);
  return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    return Vector<T, Lanes * sizeof(T)>{static_cast<T>(values[I])...};
  }(std::make_integer_sequence<int, Lanes>{});
}

// Whether a load from an array's element at `p` stays within its page, and before the array's end.
CONVOPS_INLINE bool can_load(const void* p, Index bytes, std::uintptr_t end) {
  const auto address = reinterpret_cast<std::uintptr_t>(p);
  return address + bytes <= end && address % kSmallestPage + bytes <= kSmallestPage;
}

// Up to a vector of bytes, `step` apart, each in a word of its own. Their array ends at `end`.
CONVOPS_INLINE Words load_bytes(const std::uint8_t* p, Index count, Index step,
                                std::uintptr_t end) {
  constexpr int n = kLanes<WordSum>;
  if (step == 1 && (count >= n || can_load(p, n, end)))
    return load_widened<WordSum, std::uint8_t>(p);
  if (step == 2 && (count > n || can_load(p, 2 * n, end)))
    return load_widened<WordSum, std::uint16_t>(p) & 0xFF;
  std::uint8_t bytes[n] = {};
  for (Index i = 0; i < lesser(count, n); ++i) bytes[i] = p[i * step];
  return load_widened<WordSum, std::uint8_t>(bytes);
}

// The real numbers that a vector of bytes stands for, before their scale.
template <class T>
CONVOPS_INLINE Vec<T> load_less_zero(const std::uint8_t* p, DType dtype, int zero_point) {
  const auto bytes = load_widened<std::int32_t, std::uint8_t, kLanes<T>>(p);
  return __builtin_convertvector(
      (bytes ^ flip_between(dtype, DType::u8)) - flipped(zero_point, dtype, DType::u8), Vec<T>);
}

// The first `count` bytes of a vector, `stride` apart.
CONVOPS_INLINE void store_bytes(std::uint8_t* p, Bytes bytes, Index count, Index stride = 1) {
  if (stride == 1 && count == kVectorBytes) return store_as(p, bytes);
  if (stride == 1 && count == kVectorBytes / 2)
    return void(__builtin_memcpy(p, &bytes, kVectorBytes / 2));
  std::uint8_t lanes[kVectorBytes];
  store_as(lanes, bytes);
  if (stride != 1) {
    for (Index i = 0; i < count; ++i) p[i * stride] = lanes[i];
    return;
  }
  const std::uint8_t* rest = lanes;
  static_for<__builtin_ctz(kVectorBytes)>([&]<int Level>() __attribute__((always_inline)) {
    constexpr int kPiece = kVectorBytes / 2 >> Level;
    if ((count & kPiece) == 0) return;
    __builtin_memcpy(p, rest, kPiece);
    p += kPiece, rest += kPiece;
  });
}

// Any value beyond this saturates, whatever the zero point.
constexpr int kFarSteps = 1024;

// The whole number nearest to each value, as far as kFarSteps. NaN gives 0.
template <class T>
CONVOPS_INLINE Vec<T> whole_steps(Vec<T> v) {
  v = clamp(v == v ? v : Vec<T>{}, broadcast<T>(-kFarSteps), broadcast<T>(kFarSteps));
  return v + kRounder<T> - kRounder<T>;
}

class ByteRounder {
 public:
  CONVOPS_INLINE explicit ByteRounder(const ByteRounding& rounding)
      : offset_(reinterpret_cast<Shorts>(broadcast(rounding.offset))),
        low_(reinterpret_cast<Bytes>(broadcast(rounding.low))),
        high_(reinterpret_cast<Bytes>(broadcast(rounding.high))),
        flip_(reinterpret_cast<Bytes>(broadcast(rounding.flip))) {}

  // In the order of `round_to_bytes`, and for values that fit int32.
  CONVOPS_INLINE Bytes interleaved(const Floats (&v)[4]) const {
    return clamp(round_to_bytes(v, offset_), low_, high_) ^ flip_;
  }

  // Likewise, in the order of the values.
  CONVOPS_INLINE Bytes operator()(const Floats (&v)[4]) const {
    constexpr int kBlocks = kVectorBytes / 16;
    const auto words = reinterpret_cast<Words>(interleaved(v));
    return reinterpret_cast<Bytes>(
        shuffle<[](int i) { return i % kBlocks * 4 + i / kBlocks; }>(words, words));
  }

  // For any values. They fill the first half of the result.
  CONVOPS_INLINE Bytes operator()(const Doubles (&v)[4]) const {
    float steps[4 * kLanes<float>] = {};
    for (int i = 0; i < 4; ++i) {
      store_as(steps + i * kLanes<double>,
               __builtin_convertvector(whole_steps<double>(v[i]), Vector<float, kVectorBytes / 2>));
    }
    return (*this)({load(steps), load(steps + kLanes<float>), Floats{}, Floats{}});
  }

 private:
  Shorts offset_;
  Bytes low_, high_, flip_;
};

}  // namespace convops::CONVOPS_ISA
