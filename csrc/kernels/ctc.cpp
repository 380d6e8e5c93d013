#include "kernels/ctc.h"

#include <cassert>

#include "simd/export.h"
#include "simd/math.h"

namespace convops::CONVOPS_ISA {
namespace {

template <class T>
constexpr T kInfinity = static_cast<T>(__builtin_inf());

template <class T>
CONVOPS_INLINE Vec<T> as_float(Mask<T> whole) {
  return from_bits<T>(whole + to_bits<T>(broadcast(kRounder<T>))) - kRounder<T>;
}

template <class V>
CONVOPS_INLINE V larger(V a, V b) {
  return a > b ? a : b;  // b, if either is NaN
}

template <class T>
struct Wide {
  using V = Vec<T>;
  V significand, exponent;

  CONVOPS_INLINE static Wide read(const T* p, Index pitch) { return {load(p), load(p + pitch)}; }

  CONVOPS_INLINE void write(T* p, Index pitch) const {
    store(p, significand);
    store(p + pitch, exponent);
  }

  // e^x, for x <= 0. Far down, x is so coarse that only the exponent means anything.
  CONVOPS_INLINE static Wide exp(V x) {
    const auto far = x < -kRounder<T> / 8;
    Mask<T> whole;
    const V fraction = reduce_exponential<T>(far ? V{} : x, whole);
    return {fraction + 1, far ? x * T(1.4426950408889634) : as_float<T>(whole)};
  }

  // The value over 2^scale, where scale >= exponent. Whatever would be subnormal is zero, and so is
  // zero at a scale of -infinity.
  CONVOPS_INLINE V at_scale(V scale) const {
    using Bits = Vec<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;
    const V shift = larger(exponent - scale, broadcast(T(-kExponentBias<T>)));
    const V biased = shift + (kRounder<T> + kExponentBias<T>);
    return significand * reinterpret_cast<V>(reinterpret_cast<Bits>(biased) << kMantissaBits<T>);
  }

  CONVOPS_INLINE Wide operator+(Wide other) const {
    const V scale = larger(exponent, other.exponent);
    return {at_scale(scale) + other.at_scale(scale), scale};
  }

  CONVOPS_INLINE Wide operator*(Wide other) const {
    return {significand * other.significand, exponent + other.exponent};
  }

  // The same value, with a significand from 1 to 2.
  CONVOPS_INLINE Wide normalised() const {
    using Bits = Vec<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;
    const Mask<T> bits = to_bits<T>(significand), field = to_bits<T>(broadcast(kInfinity<T>));
    const auto biased = reinterpret_cast<Mask<T>>(reinterpret_cast<Bits>(bits) >> kMantissaBits<T>);
    return {from_bits<T>((bits & ~field) | to_bits<T>(broadcast(T(1)))),
            exponent + as_float<T>(biased - kExponentBias<T>)};
  }
};

// The last lanes of a row of logits, with -infinity after them.
template <class T>
CONVOPS_INLINE Vec<T> load_tail(const T* logits, Index count) {
  Vec<T> lane;
  for (int i = 0; i < kLanes<T>; ++i) lane[i] = static_cast<T>(i);
  return lane < static_cast<T>(count) ? load_first(logits, count) : broadcast(-kInfinity<T>);
}

// e^x for x <= 0, but zero where that would be subnormal, which is slow.
template <class T>
CONVOPS_INLINE Vec<T> exp_of_score(Vec<T> x) {
  const auto negligible = x < T(sizeof(T) == 4 ? -87 : -708);
  Mask<T> whole;
  const Vec<T> fraction = reduce_exponential<T>(negligible ? Vec<T>{} : x, whole);
  return negligible ? Vec<T>{} : (fraction + 1) * power_of_two<T>(whole);
}

template <class T>
typename CtcKernels<T>::Softmax measure_softmax(const T* logits, Index count) {
  using V = Vec<T>;
  constexpr int n = kLanes<T>;
  const Index whole = count / n * n;
  const V tail = load_tail(logits + whole, count - whole);
  V most = larger(tail, broadcast(-kInfinity<T>));
  for (Index i = 0; i < whole; i += n) most = larger(load(logits + i), most);
  T largest = reduce(most, [](V a, V b) { return larger(a, b); });
  if (largest == -kInfinity<T>) largest = 0;  // so that the sum is zero, unless a logit is NaN
  V sum = exp_of_score<T>(tail - largest);
  for (Index i = 0; i < whole; i += n) sum += exp_of_score<T>(load(logits + i) - largest);
  return {largest, sum_lanes(sum)};
}

template <class T>
void scaled_exp(const T* logits, Index count, T largest, T scale, T* dst) {
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    store(dst + i, exp_of_score<T>(load(logits + i) - largest) * scale);
  }
  const Vec<T> tail = load_tail(logits + i, count - i);
  store_first(dst + i, exp_of_score<T>(tail - largest) * scale, count - i);
}

// A path enters a blank from itself or from the label behind it. It enters the label ahead from
// itself or from that blank, or, where it can skip the blank, as it would enter the blank.
template <class T>
void advance(CtcLayout layout, const CtcStep<T>& step, const T* states, T* arriving, T* next) {
  assert(layout.width % kLanes<T> == 0 && layout.pitch >= layout.width + kLanes<T>);
  using W = Wide<T>;
  const Index pitch = layout.pitch, labels = CtcLayout::label_significands * pitch;
  const Index ahead = step.backwards ? 0 : 1, behind = 1 - ahead;
  const T *scores = step.label_scores + ahead, *can_skip = step.can_skip;
  const W blank_weight = W::exp(broadcast(step.blank_score));
  for (Index i = 0; i < layout.width; i += kLanes<T>) {
    const W blank = W::read(states + i, pitch);
    const W into_blank = blank + W::read(states + labels + behind + i, pitch);
    const auto skips = load(can_skip + i) != 0;
    const W from_behind{skips ? into_blank.significand : blank.significand,
                        skips ? into_blank.exponent : blank.exponent};
    const W into_label = from_behind + W::read(states + labels + ahead + i, pitch);
    into_blank.write(arriving + i, pitch);
    into_label.write(arriving + labels + ahead + i, pitch);
    (into_blank * blank_weight).normalised().write(next + i, pitch);
    (into_label * W::exp(load(scores + i))).normalised().write(next + labels + ahead + i, pitch);
  }
}

template <class T>
typename CtcKernels<T>::Shares meet(CtcLayout layout, const T* forwards, const T* backwards,
                                    T* label_shares) {
  using V = Vec<T>;
  const Index pitch = layout.pitch, labels = CtcLayout::label_significands * pitch + 1;
  const auto product = [&](Index i) __attribute__((always_inline)) {
    return Wide<T>::read(forwards + i, pitch) * Wide<T>::read(backwards + i, pitch);
  };
  V most = broadcast(-kInfinity<T>);
  for (Index i = 0; i < layout.width; i += kLanes<T>) {
    most = larger(most, larger(product(i).exponent, product(labels + i).exponent));
  }
  const V scale = broadcast(reduce(most, [](V a, V b) { return larger(a, b); }));
  V blanks{}, others{};
  for (Index i = 0; i < layout.width; i += kLanes<T>) {
    const V share = product(labels + i).at_scale(scale);
    store(label_shares + i, share);
    others += share;
    blanks += product(i).at_scale(scale);
  }
  return {sum_lanes(blanks), sum_lanes(blanks + others)};
}

}  // namespace

template <class T>
static constexpr CtcKernels<T> make_table(Tag<CtcKernels<T>>) {
  return {kLanes<T>, measure_softmax<T>, scaled_exp<T>, advance<T>, meet<T>};
}

template const CtcKernels<float>& table();
template const CtcKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
