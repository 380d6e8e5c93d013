// Fourier transforms of tiles whose sides are powers of two, and products of their spectra.
//
// A complex tile is a plane of real parts and a plane of imaginary parts, each in C order. It is
// transformed in place. A spectrum is only ever multiplied and transformed back, so its frequencies
// stay in the order that the butterflies leave them in. The mean is first.
#pragma once

#include "core/array.h"

namespace convops {

// Butterflies on `radix` vectors, `stride` elements apart. The last pass of a transform goes on to
// the butterflies between the lanes of each vector.
template <class T>
struct FftPass {
  int radix;  // 2, 4 or 8
  Index stride;
  // Real and imaginary factors for outputs 1 to radix - 1, or null if all are 1. Each set serves
  // 2^shared_bits elements in a row; if that is one, a factor is a vector.
  const T* twiddles;
  int shared_bits;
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
  void (*forward)(const FftPass<T>* passes, T* real, T* imaginary);
  // Undoes `forward`, but for a factor of the tile's size.
  void (*inverse)(const FftPass<T>* passes, T* real, T* imaginary);
  // Returns whether every result can be squared. If so, nothing has overflowed or is about to.
  bool (*multiply)(const SpectrumProduct<T>&);
};

}  // namespace convops
