#include "conv/fft/transform.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/isa.h"

namespace convops::cpu {
namespace {

// How many times a number can be halved.
int twos_in(Index n) { return std::countr_zero(static_cast<std::uint64_t>(n)); }

// The powers of e^(-2 pi i / n), each the product of two entries of short tables. That is exact to
// a few units in double's last place, and calls sin and cos only about 2 sqrt(n) times.
class RootsOfUnity {
 public:
  struct Root {
    double re, im;
  };

  explicit RootsOfUnity(Index n)
      : fine_bits_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(n - 1))) / 2) {
    const auto root = [n](Index k) {
      const double angle = -2 * std::numbers::pi * k / n;
      return Root{std::cos(angle), std::sin(angle)};
    };
    for (Index k = 0; k < Index{1} << fine_bits_; ++k) fine_.push_back(root(k));
    for (Index k = 0; k < n; k += count_of(fine_)) coarse_.push_back(root(k));
  }

  Root operator[](Index k) const {
    const Root a = coarse_[k >> fine_bits_], b = fine_[k & ((Index{1} << fine_bits_) - 1)];
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }

 private:
  int fine_bits_;
  std::vector<Root> fine_, coarse_;
};

int outermost_side_above_one(const Point& tile) {
  return static_cast<int>(std::ranges::find_if(tile, [](Index n) { return n > 1; }) - tile.begin());
}

// The stages of an axis have fewer complex factors than the tile has values along it.
template <class T>
Index twiddle_room(const Point& tile, int rank) {
  Index room = 0;
  for (int a = 0; a < rank; ++a) room += 2 * tile[a] + TileRow<T>::kGap;
  return room;
}

}  // namespace

template <class T>
Fft<T>::Fft(const Point& tile, int rank)
    : kernels(convops::kernels<FftKernels<T>>()),
      halved_axis(outermost_side_above_one(tile)),
      half_side(tile[halved_axis] / 2),
      points(volume(tile, rank) / 2),
      twiddles_(twiddle_room<T>(tile, rank)) {
  const Point pitch = dense_strides(tile, rank);
  T* twiddles = twiddles_.data();
  for (int a = 0; a < rank; ++a) {
    twiddles = twiddles_.data() + round_up(twiddles - twiddles_.data(), TileRow<T>::kGap);
    if (tile[a] > 1) add_axis_stages(a == halved_axis ? half_side : tile[a], pitch[a], twiddles);
  }
  stages_.back().is_last = true;
}

// Decimation in frequency. Along the innermost axis it stops at one vector, and lanes have factors
// of their own.
template <class T>
void Fft<T>::add_axis_stages(Index length, Index pitch, T*& twiddles) {
  const Index width = pitch == 1 ? kernels.lanes : 1;
  // The twist turns by a quarter of the transform's smallest angle for each position.
  const Index turn = 4 * length;
  const RootsOfUnity roots(turn);
  for (Index span = length; span > width;) {
    constexpr int kBitsOfLargestRadix = 3;
    const int bits = twos_in(span / width), odd_factor = static_cast<int>(span / width >> bits);
    const int radix = odd_factor > 1 ? odd_factor : 1 << even_part(bits, kBitsOfLargestRadix);
    const Index step = turn / span, twist = stages_.empty() ? 1 : 0;
    span /= radix;
    stages_.push_back({.radix = radix,
                       .stride = span * pitch,
                       .twiddles = span > 1 ? twiddles : nullptr,
                       .shared = pitch,
                       .is_last = false});
    for (Index first = 0; span > 1 && first < span; first += width) {
      for (Index k = 1 - twist; k < radix; ++k, twiddles += 2 * width) {
        for (Index lane = 0; lane < width; ++lane) {
          const Index power = (first + lane) * (k * step - twist);
          const auto [re, im] = roots[power < 0 ? power + turn : power];
          twiddles[lane] = static_cast<T>(re);
          twiddles[width + lane] = static_cast<T>(im);
        }
      }
    }
  }
}

template class Fft<float>;
template class Fft<double>;

}  // namespace convops::cpu
