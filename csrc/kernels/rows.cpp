#include "kernels/rows.h"

#include <cassert>

#include "kernels/activations.h"
#include "kernels/map.h"
#include "kernels/store.h"
#include "simd/export.h"
#include "simd/formats.h"

namespace convops::CONVOPS_ISA {
namespace {

// values[i] = op(values[i], other[i])
template <class T, class Op>
CONVOPS_INLINE void update(T* values, const T* other, Index count, const Op& op) {
  map(values, other, count, values, op);
}

template <class T>
void fill(T* values, Index count, T value) {
  update(values, values, count, [&](Vec<T>, Vec<T>) { return broadcast(value); });
}

template <class T>
void activate(T* values, Index count, Activation activation) {
  const Index start = 0;
  activate_rows(values, &start, 1, count, activation);
}

// Where the value that the derivative is taken from is NaN, so is the gradient.
template <class T>
void scale_by_derivative(T* gradient, const T* outputs, Index count, Activation activation) {
  with_formulas<T>(activation, [&](const auto formulas) {
    update(gradient, outputs, count,
           [&](Vec<T> g, Vec<T> y) { return y == y ? g * formulas.derivative(y) : y; });
  });
}

// The sum of op(values[i]), in four chains to hide the adder's latency.
template <class T, class Op>
CONVOPS_INLINE T sum_of(const T* values, Index count, const Op& op) {
  constexpr int n = kLanes<T>;
  Vec<T> sums[4] = {};
  Index i = 0;
  for (; i + 4 * n <= count; i += 4 * n) {
    CONVOPS_UNROLL
    for (int chain = 0; chain < 4; ++chain) sums[chain] += op(load(values + i + chain * n));
  }
  for (; i < count; i += n) sums[0] += op(load_first(values + i, lesser(n, count - i)));
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <class T>
T sum(const T* values, Index count) {
  return sum_of(values, count, [](Vec<T> v) { return v; });
}

template <class T>
bool all_finite(const T* values, Index count) {
  return sum_of(values, count, [](Vec<T> v) { return v * 0; }) == 0;
}

}  // namespace

template <class T>
void load_row(const void* source, DType dtype, Index stride, Index count, T* dst) {
  assert(is_floating(dtype));
  constexpr int n = kLanes<T>;
  with_storage(dtype, [&]<class S>(S) {
    const S* src = static_cast<const S*>(source);
    Index i = 0;
    for (; stride == 1 && i + n <= count; i += n) store(dst + i, load_converted<T>(src + i));
    for (; i < count; i += n) {
      const Index lanes = lesser(n, count - i);
      store_first(dst + i, load_converted<T>(src + i * stride, lanes, stride), lanes);
    }
  });
}

template <class T>
void store_row(const T* src, Index count, void* target, DType dtype, Index stride,
               bool accumulate) {
  assert(is_floating(dtype));
  constexpr int n = kLanes<T>;
  with_storage(dtype, [&]<class S>(S) {
    S* dst = static_cast<S*>(target);
    if constexpr (sizeof(S) > sizeof(T)) {
      // A wider total keeps its own precision.
      for (Index i = 0; i < count; ++i) {
        dst[i * stride] = accumulate ? dst[i * stride] + src[i] : src[i];
      }
    } else {
      Index i = 0;
      for (; stride == 1 && i + n <= count; i += n) {
        const Vec<T> v = load(src + i);
        store_converted<T>(dst + i, accumulate ? v + load_converted<T>(dst + i) : v);
      }
      for (; i < count; i += n) {
        const Index lanes = lesser(n, count - i);
        Vec<T> v = load_first(src + i, lanes);
        if (accumulate) v += load_converted<T>(dst + i * stride, lanes, stride);
        store_converted<T>(dst + i * stride, v, lanes, stride);
      }
    }
  });
}

template <class T>
void activate_rows(T* values, const Index* starts, Index rows, Index width, Activation activation) {
  // The lambda has copies, since any store could change what it referred to.
  with_formulas<T>(activation, [=](const auto formulas) __attribute__((always_inline)) {
    for (Index row = 0; row < rows; ++row) {
      T* const first = values + starts[row];
      update(first, first, width, [=](Vec<T> x, Vec<T>) { return formulas.value(x); });
    }
  });
}

template void load_row(const void*, DType, Index, Index, float*);
template void load_row(const void*, DType, Index, Index, double*);
template void store_row(const float*, Index, void*, DType, Index, bool);
template void store_row(const double*, Index, void*, DType, Index, bool);
template void activate_rows(float*, const Index*, Index, Index, Activation);
template void activate_rows(double*, const Index*, Index, Index, Activation);

template <class T>
static constexpr RowKernels<T> make_table(Tag<RowKernels<T>>) {
  return {load_row<T>, store_row<T>, fill<T>, activate<T>, scale_by_derivative<T>,
          sum<T>,      all_finite<T>};
}

template const RowKernels<float>& table();
template const RowKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
