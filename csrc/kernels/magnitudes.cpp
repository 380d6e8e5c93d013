#include "kernels/magnitudes.h"

#include <cassert>

#include "simd/export.h"
#include "simd/math.h"

namespace convops::CONVOPS_ISA {
namespace {

template <class V>
CONVOPS_INLINE V larger(V candidate, V peak) {
  return peak < candidate ? candidate : peak;
}

template <class T>
void measure(const T* values, Index count, Magnitude<T>& magnitude) {
  constexpr int n = kLanes<T>, kChains = 4;  // which hide the adder's latency
  Vec<T> peaks[kChains] = {broadcast(magnitude.peak)}, energies[kChains] = {};
  const auto add = [&](int chain, Vec<T> v) __attribute__((always_inline)) {
    peaks[chain] = larger(abs<T>(v), peaks[chain]);
    energies[chain] = fma(v, v, energies[chain]);
  };
  Index i = 0;
  for (; i + kChains * n <= count; i += kChains * n) {
    CONVOPS_UNROLL
    for (int chain = 0; chain < kChains; ++chain) add(chain, load_once(values + i + chain * n));
  }
  for (; i < count; i += n) add(0, load_first(values + i, lesser(n, count - i)));
  const Vec<T> peak = larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]));
  magnitude.peak = reduce(peak, [](Vec<T> a, Vec<T> b) { return larger(a, b); });
  magnitude.energy += sum_lanes((energies[0] + energies[1]) + (energies[2] + energies[3]));
}

// A lane holds as many marks as it has bits, so a word of marks is one or two such fields.
template <class T>
constexpr int kFieldBits = 8 * sizeof(T);

// For each lane of a field's `vector`th vector, its own bit in the field.
template <class T>
CONVOPS_INLINE Mask<T> lane_bits(int vector) {
  Mask<T> bits{};
  CONVOPS_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    bits[lane] = MarkWord{1} << (vector * kLanes<T> + lane);
  }
  return bits;
}

template <class T>
void mark(const T* values, Index count, T least, MarkWord* marks) {
  assert(count % kMarksPerWord == 0);
  constexpr MarkWord kField = ~MarkWord{0} >> (kMarksPerWord - kFieldBits<T>);
  const Vec<T> limit = broadcast(least);
  for (Index i = 0; i < count; i += kMarksPerWord, ++marks) {
    MarkWord word = *marks;
    CONVOPS_UNROLL
    for (int first = 0; first < kMarksPerWord; first += kFieldBits<T>) {
      Mask<T> bits{};
      CONVOPS_UNROLL
      for (int v = 0; v < kFieldBits<T> / kLanes<T>; ++v) {
        bits |= (abs<T>(load(values + i + first + v * kLanes<T>)) >= limit) & lane_bits<T>(v);
      }
      const MarkWord field = reduce(bits, [](Mask<T> a, Mask<T> b) { return a | b; });
      word |= (field & kField) << first;
    }
    *marks = word;
  }
}

// Calls `body(i, v)` for the vector `v` of values from each `i` on, with zeros for the unmarked.
template <class T, class Body>
CONVOPS_INLINE void for_each_masked(const T* values, Index count, const MarkWord* marks,
                                    const Body& body) {
  for (Index i = 0; i < count; i += kFieldBits<T>) {
    Mask<T> field{};
    field += static_cast<decltype(+field[0])>(marks[i / kMarksPerWord] >> i % kMarksPerWord);
    CONVOPS_UNROLL
    for (int v = 0; v < kFieldBits<T> / kLanes<T>; ++v) {
      const Index at = i + v * kLanes<T>;
      body(at, (field & lane_bits<T>(v)) != 0 ? load(values + at) : Vec<T>{});
    }
  }
}

template <class T>
void scale_marked(const T* values, Index count, const MarkWord* marks, T factor, T* result) {
  assert(count % kMarksPerWord == 0);
  for_each_masked(values, count, marks, [&](Index i, Vec<T> v) { store(result + i, v * factor); });
}

template <class T>
void add_marked(const T* values, Index count, const MarkWord* marks, T factor, T* sums) {
  assert(count % kMarksPerWord == 0);
  for_each_masked(values, count, marks, [&](Index i, Vec<T> v) {
    store(sums + i, fma(v, broadcast(factor), load(sums + i)));
  });
}

void include(MarkWord* marks, Index words, const MarkWord* other, Index shift) {
  assert(words % kLanes<MarkWord> == 0);
  constexpr int n = kLanes<MarkWord>;
  const MarkWord* from = other + floor_div(shift, kMarksPerWord);
  const Index bits = floor_mod(shift, kMarksPerWord);
  // Moving toward the words that are read means that none is read after it has changed.
  const Index step = shift < 0 ? -n : n;
  for (Index i = shift < 0 ? words - n : 0; i >= 0 && i < words; i += step) {
    const Vec<MarkWord> low = load(from + i) >> bits;
    const Vec<MarkWord> high = load(from + i + 1) << 1 << (kMarksPerWord - 1 - bits);
    store(marks + i, load(marks + i) | low | high);
  }
}

}  // namespace

template <class T>
static constexpr MagnitudeKernels<T> make_table(Tag<MagnitudeKernels<T>>) {
  return {measure<T>, mark<T>, scale_marked<T>, add_marked<T>};
}

static constexpr MarkKernels make_table(Tag<MarkKernels>) { return {include}; }

template const MagnitudeKernels<float>& table();
template const MagnitudeKernels<double>& table();
template const MarkKernels& table();

}  // namespace convops::CONVOPS_ISA
