#include "kernels/fft.h"

#include <cassert>

#include "simd/export.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {
namespace {

template <class T>
struct Complex {
  Vec<T> re, im;

  CONVOPS_INLINE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  CONVOPS_INLINE Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  CONVOPS_INLINE Complex operator*(Complex z) const {
    return {fma(-im, z.im, re * z.re), fma(re, z.im, im * z.re)};
  }
  CONVOPS_INLINE void add_times_conjugate(Complex a, Complex b) {
    re = fma(a.im, b.im, fma(a.re, b.re, re));
    im = fma(-a.re, b.im, fma(a.im, b.re, im));
  }
};

// The cosine of k / n of a turn, by the series of the sine of what that lacks of a quarter.
constexpr double cosine(int k, int n) {
  constexpr long double kQuarterTurn = 1.5707963267948966192313216916397514L;
  constexpr int kTerms = 16;
  k = (k % n + n) % n;
  const long double angle = kQuarterTurn * (n - 4 * lesser(k, n - k)) / n;
  long double sum = 0, term = angle;
  for (int i = 1; i <= kTerms; term *= -angle * angle / (2 * i * (2 * i + 1)), ++i) sum += term;
  return static_cast<double>(sum);
}

constexpr double sine(int k, int n) { return cosine(4 * k - n, 4 * n); }

// The transform of an odd number of vectors. Outputs k and R - k share all their products.
template <class T, int R>
CONVOPS_INLINE void odd_butterfly(Complex<T> (&z)[R]) {
  constexpr int kPairs = R / 2;
  const Complex<T> first = z[0];
  Complex<T> sums[kPairs], differences[kPairs];
  CONVOPS_UNROLL
  for (int j = 0; j < kPairs; ++j) {
    sums[j] = z[1 + j] + z[R - 1 - j];
    differences[j] = z[1 + j] - z[R - 1 - j];
    z[0] = z[0] + sums[j];
  }
  static_for<kPairs>([&]<int K>() __attribute__((always_inline)) {
    Complex<T> even = first, odd = {};
    static_for<kPairs>([&]<int J>() __attribute__((always_inline)) {
      constexpr T kCosine = cosine((J + 1) * (K + 1), R), kSine = sine((J + 1) * (K + 1), R);
      const Vec<T> c = broadcast(kCosine), s = broadcast(kSine);
      even = {fma(c, sums[J].re, even.re), fma(c, sums[J].im, even.im)};
      odd = {fma(s, differences[J].im, odd.re), fma(-s, differences[J].re, odd.im)};
    });
    z[1 + K] = even + odd;
    z[R - 1 - K] = even - odd;
  });
}

// The transform of R vectors, lane by lane.
template <class T, int R>
CONVOPS_INLINE void butterfly(Complex<T> (&z)[R]) {
  if constexpr (R > 1 && R % 2 == 1) {
    odd_butterfly(z);
  } else if constexpr (R > 1) {
    constexpr T kDiagonal = cosine(1, 8);
    Complex<T> even[R / 2], odd[R / 2];
    CONVOPS_UNROLL
    for (int k = 0; k < R / 2; ++k) even[k] = z[2 * k], odd[k] = z[2 * k + 1];
    butterfly(even);
    butterfly(odd);
    CONVOPS_UNROLL
    for (int k = 0; k < R / 2; ++k) {
      // Turn the odd term clockwise by k / R of a turn.
      const int eighths = 8 * k / R;
      const Complex<T> e = even[k], o = eighths < 2 ? odd[k] : Complex<T>{odd[k].im, -odd[k].re};
      if (eighths % 2 == 0) {
        z[k] = e + o;
        z[k + R / 2] = e - o;
      } else {
        const Vec<T> c = broadcast(kDiagonal), re = o.im + o.re, im = o.im - o.re;
        z[k] = {fma(c, re, e.re), fma(c, im, e.im)};
        z[k + R / 2] = {fma(-c, re, e.re), fma(-c, im, e.im)};
      }
    }
  }
}

// Brings the lanes of two vectors that are Gap apart to face each other, or with `Back` undoes
// that. Neighbours end up in another order, which one instruction gives on every path.
template <class T, int Gap, bool Back>
CONVOPS_INLINE void exchange(Vec<T>& a, Vec<T>& b) {
  constexpr auto source = [](int i, int half) {
    constexpr int n = kLanes<T>, q = kQuad<T>;
    if (Gap > 1) return ((i & Gap) != 0 ? n + i - Gap : i) + half * Gap;
    if (Back) return i / q * q + (half * q + i % q) / 2 + i % 2 * n;
    return i / q * q + 2 * i % q + half + i % q / (q / 2) * n;
  };
  const Vec<T> first = shuffle<[](int i) { return decltype(source){}(i, 0); }>(a, b);
  b = shuffle<[](int i) { return decltype(source){}(i, 1); }>(a, b);
  a = first;
}

template <class T, int Gap>
CONVOPS_INLINE Complex<T> lane_twiddles() {
  return []<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    constexpr T kReal[] = {T(cosine(I % Gap, 2 * Gap))...},
                kImaginary[] = {T(sine(-(I % Gap), 2 * Gap))...};
    return Complex<T>{{kReal[I]...}, {kImaginary[I]...}};
  }(std::make_integer_sequence<int, kLanes<T>>{});
}

// The transform of each vector's lanes. Vectors go in pairs, so that no lane idles.
template <class T, bool Inverse, int R>
CONVOPS_INLINE void butterflies_between_lanes(Complex<T> (&z)[R]) {
  static_for<__builtin_ctz(kLanes<T>)>([&]<int Level>() __attribute__((always_inline)) {
    constexpr int kGap = Inverse ? 1 << Level : kLanes<T> / 2 >> Level;
    CONVOPS_UNROLL
    for (int k = 0; k < R; k += 2) {
      Complex<T>&a = z[k], &b = z[k + 1];
      const auto face = [&]() __attribute__((always_inline)) {
        exchange<T, kGap, Inverse>(a.re, b.re);
        exchange<T, kGap, Inverse>(a.im, b.im);
      };
      if (!Inverse) face();
      if (Inverse && kGap > 1) b = b * lane_twiddles<T, kGap>();
      const Complex<T> sum = a + b;
      b = a - b;
      a = sum;
      if (!Inverse && kGap > 1) b = b * lane_twiddles<T, kGap>();
      if (Inverse) face();
    }
  });
}

// Multiplies the vectors from `First` on.
template <int First, class T, int R>
CONVOPS_INLINE void apply_twiddles(Complex<T> (&z)[R], const T* w, bool are_vectors) {
  if (w == nullptr) return;
  if (are_vectors) {
    CONVOPS_UNROLL
    for (int k = First; k < R; ++k, w += 2 * kLanes<T>) {
      z[k] = z[k] * Complex<T>{load_once(w), load_once(w + kLanes<T>)};
    }
  } else {
    CONVOPS_UNROLL
    for (int k = First; k < R; ++k, w += 2) {
      z[k] = z[k] * Complex<T>{broadcast(w[0]), broadcast(w[1])};
    }
  }
}

// The part of the twist by which a butterfly's inputs differ. The part that they share is in the
// twiddles.
template <class T, int R>
CONVOPS_INLINE void twist(Complex<T> (&z)[R]) {
  static_for<R - 1>([&]<int I>() __attribute__((always_inline)) {
    constexpr T kCosine = cosine(I + 1, 4 * R), kSine = sine(I + 1, 4 * R);
    z[I + 1] = z[I + 1] * Complex<T>{broadcast(kCosine), broadcast(kSine)};
  });
}

// What all the stages of a transform share. Only the inverse scales its results and adds a bias.
template <class T>
struct Job {
  Lookahead* ahead;
  T scale = 1, bias = 0;
};

// The inverse takes the same steps in reverse. Its caller has exchanged the real and imaginary
// planes, which makes every rotation turn the other way.
template <class T, bool Inverse, bool IsFirst, int R>
void run_stage(const FftStage<T> stage, T* re, T* im, Index length, const Job<T> job) {
  constexpr int kFirstTwiddle = IsFirst ? 0 : 1;
  // At this pace, the stages of two transforms fetch about two tiles.
  constexpr Index kLinesAhead = ceil_div(R * kVectorBytes, 80);
  const Index stride = stage.stride;
  const Vec<T> scale = broadcast(job.scale), bias = broadcast(job.bias);
  const bool are_vectors = stage.shared == 1;
  const Index set =
      stage.twiddles == nullptr ? 0 : 2 * (R - kFirstTwiddle) * (are_vectors ? kLanes<T> : 1);
  for (Index block = 0; block < length; block += R * stride) {
    const T* twiddles = stage.twiddles;
    Index next_set = stage.shared;
    for (Index i = 0; i < stride; i += kLanes<T>) {
      if (job.ahead != nullptr) job.ahead->fetch(kLinesAhead);
      Complex<T> z[R];
      CONVOPS_UNROLL
      for (int k = 0; k < R; ++k) {
        z[k] = {load_once(re + block + i + k * stride), load_once(im + block + i + k * stride)};
      }
      if (i >= next_set) twiddles += set, next_set = i + stage.shared;
      if constexpr (Inverse && R % 2 == 0) {
        if (stage.is_last) butterflies_between_lanes<T, true>(z);
      }
      if (Inverse) apply_twiddles<kFirstTwiddle>(z, twiddles, are_vectors);
      if (!Inverse && IsFirst) twist(z);
      butterfly(z);
      if (Inverse && IsFirst) twist(z);
      if (!Inverse) apply_twiddles<kFirstTwiddle>(z, twiddles, are_vectors);
      if constexpr (!Inverse && R % 2 == 0) {
        if (stage.is_last) butterflies_between_lanes<T, false>(z);
      }
      CONVOPS_UNROLL
      for (int k = 0; k < R; ++k) {
        if (Inverse && IsFirst) z[k] = {fma(z[k].re, scale, bias), fma(z[k].im, scale, bias)};
        store(re + block + i + k * stride, z[k].re);
        store(im + block + i + k * stride, z[k].im);
      }
    }
  }
}

// A stage leaves independent blocks. Each takes all its later stages while it is in the cache.
template <class T, bool Inverse, bool IsFirst>
void run_stages(const FftStage<T>* stage, T* re, T* im, Index length, const Job<T>& job) {
  constexpr Index kFitsL1 = 8192 / sizeof(T);
  const auto run = stage->radix == 8   ? run_stage<T, Inverse, IsFirst, 8>
                   : stage->radix == 4 ? run_stage<T, Inverse, IsFirst, 4>
                   : stage->radix == 2 ? run_stage<T, Inverse, IsFirst, 2>
                   : stage->radix == 3 ? run_stage<T, Inverse, IsFirst, 3>
                                       : run_stage<T, Inverse, IsFirst, 5>;
  if (!Inverse) run(*stage, re, im, length, job);
  Index block = length;
  if (length > kFitsL1) {
    block = stage->stride;
    while (2 * block <= kFitsL1 && length % (2 * block) == 0) block *= 2;
  }
  for (Index i = 0; !stage->is_last && i < length; i += block) {
    run_stages<T, Inverse, false>(stage + 1, re + i, im + i, block, job);
  }
  if (Inverse) run(*stage, re, im, length, job);
}

template <class T>
void forward(const FftStage<T>* stages, T* real, T* imaginary, Lookahead* ahead) {
  assert(stages->stride % kLanes<T> == 0);
  run_stages<T, false, true>(stages, real, imaginary, stages->radix * stages->stride, {ahead});
}

template <class T>
void inverse(const FftStage<T>* stages, T* real, T* imaginary, T scale, T bias, Lookahead* ahead) {
  assert(stages->stride % kLanes<T> == 0);
  run_stages<T, true, true>(stages, imaginary, real, stages->radix * stages->stride,
                            {ahead, scale, bias});
}

template <class T, int Rows, int Columns>
void multiply_block(const SpectrumProduct<T> p, Index row, Index column) {
  const auto read = [](const T* real, Index imaginary) __attribute__((always_inline)) {
    return Complex<T>{load_once(real), load_once(real + imaginary)};
  };
  const Vec<T> scale = broadcast(p.scale);
  for (Index f = 0; f < p.frequencies; f += kLanes<T>) {
    Complex<T> sums[Rows][Columns] = {};
    const T* a = p.a.real + row * p.a.row_pitch + f;
    const T* b = p.b.real + column * p.b.row_pitch + f;
    for (Index k = 0; k < p.depth; ++k, a += p.a.column_pitch, b += p.b.column_pitch) {
      Complex<T> right[Columns];
      CONVOPS_UNROLL
      for (int j = 0; j < Columns; ++j) right[j] = read(b + j * p.b.row_pitch, p.b.imaginary);
      CONVOPS_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const Complex<T> left = read(a + i * p.a.row_pitch, p.a.imaginary);
        CONVOPS_UNROLL
        for (int j = 0; j < Columns; ++j) sums[i][j].add_times_conjugate(left, right[j]);
      }
    }
    CONVOPS_UNROLL
    for (int i = 0; i < Rows; ++i) {
      CONVOPS_UNROLL
      for (int j = 0; j < Columns; ++j) {
        T* c = p.c.real + (row + i) * p.c.row_pitch + (column + j) * p.c.column_pitch + f;
        Complex<T> z{sums[i][j].re * scale, sums[i][j].im * scale};
        if (p.adds) z = z + read(c, p.c.imaginary);
        store(c, z.re);
        store(c + p.c.imaginary, z.im);
      }
    }
  }
}

template <class T>
void multiply(const SpectrumProduct<T>& p) {
  assert(p.depth > 0 && p.frequencies % kLanes<T> == 0);
  constexpr int kRows = kRegisters / 8;
  const auto multiply_columns = [&]<int Columns>(Index column) {
    Index row = 0;
    for (; row + kRows <= p.rows; row += kRows) multiply_block<T, kRows, Columns>(p, row, column);
    for (; row < p.rows; ++row) multiply_block<T, 1, Columns>(p, row, column);
  };
  Index column = 0;
  for (; column + 2 <= p.columns; column += 2) multiply_columns.template operator()<2>(column);
  if (column < p.columns) multiply_columns.template operator()<1>(column);
}

}  // namespace

template <class T>
static constexpr FftKernels<T> make_table(Tag<FftKernels<T>>) {
  return {kLanes<T>, forward<T>, inverse<T>, multiply<T>};
}

template const FftKernels<float>& table();
template const FftKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
