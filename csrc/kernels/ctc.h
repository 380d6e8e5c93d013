// One frame of CTC's recursions.
//
// Over thousands of frames, the probabilities within a frame span more than any float's range. Each
// is therefore kept as significand * 2^exponent, in two floats, with an exponent of -infinity for
// zero. Unlike logarithms, these add without exp or log, and lose no precision as they grow small.
#pragma once

#include "core/array.h"

namespace convops {

// The states of one frame, in rows of `width + lanes` values. Blank i comes before label i, which
// is kept at index i + 1. So blank i lies between indices i and i + 1 of the labels' rows.
struct CtcLayout {
  enum Row { blank_significands, blank_exponents, label_significands, label_exponents, kRows };

  Index width;  // more than the number of labels, and whole vectors
  Index pitch;
};

template <class T>
struct CtcStep {
  const T* label_scores;  // logits less the frame's largest, indexed as the labels' rows are
  T blank_score;
  const T* can_skip;  // not zero for a blank whose two neighbours differ
  bool backwards;
};

template <class T>
struct CtcKernels {
  struct Softmax {
    T largest, sum;  // of the logits, and of exp(logit - largest)
  };
  struct Shares {
    T blanks, all;
  };

  int lanes;
  Softmax (*measure_softmax)(const T* logits, Index count);
  // dst = exp(logits - largest) * scale
  void (*scaled_exp)(const T* logits, Index count, T largest, T scale, T* dst);
  // `arriving` = the weight of the paths that step from `states` into each state, and `next` = that
  // times exp(score).
  void (*advance)(CtcLayout layout, const CtcStep<T>& step, const T* states, T* arriving, T* next);
  // Multiplies the two frames state by state, at a common scale. Gives the labels' products, from
  // index 0, and the sums.
  Shares (*meet)(CtcLayout layout, const T* forwards, const T* backwards, T* label_shares);
};

}  // namespace convops
