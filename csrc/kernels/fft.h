// Fourier transforms of tiles whose sides are 1, 3 or 5 times a power of two, and products of their
// spectra.
//
// A real tile, in C order, is transformed in place as a complex one of half its size: its front
// half holds the real parts, and its back half the imaginary ones. Along the axis that is thus
// halved, the first stage twists the values by a quarter of a turn from end to end. A product of
// spectra is then a convolution of the real tiles, in which what wraps around that axis changes its
// sign (the right-angle convolution).
//
// A spectrum is only ever multiplied and transformed back, so its frequencies stay in the order
// that the butterflies leave them in.
#pragma once

#include "core/array.h"
#include "kernels/lookahead.h"

namespace convops {

// Butterflies on `radix` vectors, `stride` elements apart. The last stage of a transform goes on to
// the butterflies between the lanes of each vector.
template <class T>
struct FftStage {
  int radix;  // 2, 4 or 8, or except in the last stage 3 or 5
  Index stride;
  // Real and imaginary factors for outputs 1 to radix - 1, and in the first stage for output 0 too,
  // or null if all are 1. Each set serves `shared` elements in a row; if that is one, a factor
  // is a vector.
  const T* twiddles;
  Index shared;
  bool is_last;
};

// A matrix of complex tiles.
template <class T>
struct Spectra {
  T* real;
  Index imaginary;  // from a real part to its imaginary part
  Index row_pitch, column_pitch;
};

// At each frequency, c = scale * a * (the conjugate transpose of b).
template <class T>
struct SpectrumProduct {
  Spectra<T> a, b, c;
  Index rows, columns, depth, frequencies;
  T scale;
  bool adds;  // to what c holds
};

template <class T>
struct FftKernels {
  int lanes;
  void (*forward)(const FftStage<T>* stages, T* real, T* imaginary, Lookahead* ahead);
  // Undoes `forward`, but for a factor of half the tile's size. Then it scales and adds a bias.
  void (*inverse)(const FftStage<T>* stages, T* real, T* imaginary, T scale, T bias,
                  Lookahead* ahead);
  void (*multiply)(const SpectrumProduct<T>&);
};

}  // namespace convops
