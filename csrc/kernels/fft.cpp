#include "kernels/fft.h"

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

// The cosine of k sixteenths of a turn.
constexpr double cosine(int k) {
  constexpr double kFirst[] = {1, 0.92387953251128674, 0.70710678118654752, 0.38268343236508977, 0};
  k = (k + 16) % 16;
  k = k > 8 ? 16 - k : k;
  return k > 4 ? -kFirst[8 - k] : kFirst[k];
}

// The transform of R vectors, lane by lane.
template <class T, int R>
CONVOPS_INLINE void butterfly(Complex<T> (&z)[R]) {
  if constexpr (R > 1) {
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
        const Vec<T> c = broadcast(T(cosine(2))), re = o.im + o.re, im = o.im - o.re;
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
    return Complex<T>{{T(cosine(I % Gap * 8 / Gap))...}, {T(cosine(I % Gap * 8 / Gap + 4))...}};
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

template <class T, int R>
CONVOPS_INLINE void apply_twiddles(Complex<T> (&z)[R], const FftPass<T>& pass, Index position) {
  if (pass.twiddles == nullptr) return;
  const T* w = pass.twiddles + (position >> pass.shared_bits) * 2 * (R - 1);
  if (pass.shared_bits == 0) {
    CONVOPS_UNROLL
    for (int k = 1; k < R; ++k, w += 2 * kLanes<T>) {
      z[k] = z[k] * Complex<T>{load_once(w), load_once(w + kLanes<T>)};
    }
  } else {
    CONVOPS_UNROLL
    for (int k = 1; k < R; ++k, w += 2) z[k] = z[k] * Complex<T>{broadcast(w[0]), broadcast(w[1])};
  }
}

// The inverse takes the same steps in reverse. Its caller has exchanged the real and imaginary
// planes, which makes every rotation turn the other way.
template <class T, bool Inverse, int R>
void run_pass(const FftPass<T> pass, T* re, T* im, Index length) {
  const Index stride = pass.stride;
  for (Index block = 0; block < length; block += R * stride) {
    for (Index i = 0; i < stride; i += kLanes<T>) {
      Complex<T> z[R];
      CONVOPS_UNROLL
      for (int k = 0; k < R; ++k) {
        z[k] = {load_once(re + block + i + k * stride), load_once(im + block + i + k * stride)};
      }
      if (Inverse && pass.is_last) butterflies_between_lanes<T, true>(z);
      if (Inverse) apply_twiddles(z, pass, i);
      butterfly(z);
      if (!Inverse) apply_twiddles(z, pass, i);
      if (!Inverse && pass.is_last) butterflies_between_lanes<T, false>(z);
      CONVOPS_UNROLL
      for (int k = 0; k < R; ++k) {
        store(re + block + i + k * stride, z[k].re);
        store(im + block + i + k * stride, z[k].im);
      }
    }
  }
}

// A pass leaves independent blocks. Each takes all its later passes while it is in the cache.
template <class T, bool Inverse>
void run_passes(const FftPass<T>* pass, T* re, T* im, Index length) {
  constexpr Index kFitsL1 = 8192 / sizeof(T);
  const auto run = pass->radix == 8   ? run_pass<T, Inverse, 8>
                   : pass->radix == 4 ? run_pass<T, Inverse, 4>
                                      : run_pass<T, Inverse, 2>;
  if (!Inverse) run(*pass, re, im, length);
  const Index block = greater(pass->stride, lesser(length, kFitsL1));
  for (Index i = 0; !pass->is_last && i < length; i += block) {
    run_passes<T, Inverse>(pass + 1, re + i, im + i, block);
  }
  if (Inverse) run(*pass, re, im, length);
}

template <class T>
void forward(const FftPass<T>* passes, T* real, T* imaginary) {
  run_passes<T, false>(passes, real, imaginary, passes->radix * passes->stride);
}

template <class T>
void inverse(const FftPass<T>* passes, T* real, T* imaginary) {
  run_passes<T, true>(passes, imaginary, real, passes->radix * passes->stride);
}

// Returns zeros, or NaN where a result is too large.
template <class T, int Rows, int Columns>
Vec<T> multiply_block(const SpectrumProduct<T> p, Index row, Index column) {
  const auto read = [](const T* real, Index imaginary) __attribute__((always_inline)) {
    return Complex<T>{load_once(real), load_once(real + imaginary)};
  };
  const Vec<T> scale = broadcast(p.scale);
  Vec<T> alarm{};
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
        alarm = fma(fma(z.re, z.re, z.im * z.im), Vec<T>{}, alarm);
      }
    }
  }
  return alarm;
}

template <class T>
bool multiply(const SpectrumProduct<T>& p) {
  constexpr int kRows = kRegisters / 8;
  Vec<T> alarm{};
  const auto multiply_columns = [&]<int Columns>(Index column) {
    Index row = 0;
    for (; row + kRows <= p.rows; row += kRows) {
      alarm += multiply_block<T, kRows, Columns>(p, row, column);
    }
    for (; row < p.rows; ++row) alarm += multiply_block<T, 1, Columns>(p, row, column);
  };
  Index column = 0;
  for (; column + 2 <= p.columns; column += 2) multiply_columns.template operator()<2>(column);
  if (column < p.columns) multiply_columns.template operator()<1>(column);
  return sum_lanes(alarm) == 0;
}

}  // namespace

template <class T>
static constexpr FftKernels<T> make_table(Tag<FftKernels<T>>) {
  return {kLanes<T>, forward<T>, inverse<T>, multiply<T>};
}

template const FftKernels<float>& table();
template const FftKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
