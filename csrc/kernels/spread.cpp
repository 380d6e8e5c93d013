#include "kernels/spread.h"

#include <cassert>

#include "simd/export.h"
#include "simd/vec.h"

namespace convops::CONVOPS_ISA {
namespace {

template <class T>
CONVOPS_INLINE void add_run(const T* products, T* sums, Index step, Index count) {
  constexpr int n = kLanes<T>;
  if (step != 1 || count < n / 2) {
    for (Index i = 0; i < count; ++i) {
      sums[i * step] += products[i];
      asm("");  // or the compiler adds a vector loop, whose tests short runs cannot afford
    }
    return;
  }
  Index i = 0;
  for (; i + n <= count; i += n) store(sums + i, load(sums + i) + load(products + i));
  if (i < count) store_first(sums + i, load(sums + i) + load(products + i), count - i);
}

template <class T>
void spread(const Spread<T>& job) {
  assert(job.rows > 0 && job.run_count > 0);
  const Spread<T> s = job;  // a copy, which no store can alias
  for (Index row = 0; row < s.rows; ++row) {
    const T* products = s.products + s.product_rows[row];
    T* sums = s.sums + s.sum_rows[row];
    for (const Run* run = s.runs; run != s.runs + s.run_count; products += run++->count) {
      add_run(products, sums + run->offset, run->step, run->count);
    }
  }
}

}  // namespace

template <class T>
static constexpr SpreadKernels<T> make_table(Tag<SpreadKernels<T>>) {
  return {spread<T>};
}

template const SpreadKernels<float>& table();
template const SpreadKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
