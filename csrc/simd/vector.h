// Compiler vectors of any width, and stand-ins for instructions that a path lacks.
#pragma once

namespace convops::CONVOPS_ISA {

template <class T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
};

template <class T, int Bytes>
using Vector = typename VectorOf<T, Bytes>::Type;

template <class V>
CONVOPS_INLINE V load_as(const void* p) {
  V v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}

template <class V>
CONVOPS_INLINE void store_as(void* p, V v) {
  __builtin_memcpy(p, &v, sizeof v);
}

template <class V, class T>
CONVOPS_INLINE V load_by_lane(const T* p, Index count, Index stride = 1) {
  V v{};
  CONVOPS_UNROLL
  for (int i = 0; i < int{sizeof(V) / sizeof(T)}; ++i) {
    if (i < count) v[i] = p[i * stride];
  }
  return v;
}

template <class V, class T>
CONVOPS_INLINE void store_by_lane(T* p, V v, Index count, Index stride = 1) {
  CONVOPS_UNROLL
  for (int i = 0; i < int{sizeof(V) / sizeof(T)}; ++i) {
    if (i < count) p[i * stride] = v[i];
  }
}

}  // namespace convops::CONVOPS_ISA
