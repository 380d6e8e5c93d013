#include "kernels/means.h"

#include <cassert>

#include "kernels/filter_tiles.h"
#include "simd/export.h"
#include "simd/formats.h"

namespace convops::CONVOPS_ISA {
namespace {

constexpr int kTileVectors = 8;
static_assert(kTileVectors * kVectorBytes <= MeanKernels<float>::kSpareBytes);

// Down N vectors of columns, with sums of type Sum.
template <class T, class Sum, int N>
CONVOPS_INLINE void sum_columns(const RunningSums<T>& job, Index column, Index lanes) {
  constexpr int n = kLanes<Sum>;
  const TapRows<T>& rows = job.rows;
  const Quotient<Sum> quotient(job.division);
  const Vec<Sum> weight = broadcast(static_cast<Sum>(job.weight));
  Vec<Sum> sums[N];
  const auto clear = [&]() __attribute__((always_inline)) {
    CONVOPS_UNROLL
    for (Vec<Sum>& sum : sums) sum = Vec<Sum>{};
  };
  const auto add = [&](Index row) __attribute__((always_inline)) {
    const T* values = rows.source + row * rows.source_pitch + column;
    CONVOPS_UNROLL
    for (int v = 0; v < N; ++v) {
      if constexpr (sizeof(T) == 2) {
        sums[v] += weight * load(values + v * n);
      } else {
        sums[v] = fma(weight, load_converted<Sum>(values + v * n), sums[v]);
      }
    }
  };

  // The outputs from `begin` to `end` are those whose windows hold the row `cut`.
  for (Index cut = job.first_cut, begin = 0; begin < rows.rows; begin = cut + 1, cut += job.taps) {
    const Index end = lesser(cut + 1, rows.rows);
    const auto kept = [&](Index row) {
      return static_cast<Sum*>(job.spare) + (row - begin) * N * n;
    };
    clear();
    for (Index row = cut; row >= end; --row) add(row);
    for (Index row = end - 1; row >= begin; --row) {
      add(row);
      store_tile(kept(row), sums, n);
    }
    clear();
    for (Index row = cut + 1; row < begin + job.taps - 1; ++row) add(row);
    for (Index row = begin; row < end; ++row) {
      if (row + job.taps - 1 > cut) add(row + job.taps - 1);
      Vec<Sum> totals[N];
      CONVOPS_UNROLL
      for (int v = 0; v < N; ++v) totals[v] = sums[v] + load(kept(row) + v * n);
      quotient.apply(totals);
      store_tile(rows.target + row * rows.target_pitch + column, totals, lanes);
    }
  }
}

template <class T, class Sum>
void sum(const RunningSums<T>& given) {
  assert(given.first_cut >= 0 && given.first_cut < given.taps);
  const RunningSums<T> job = given;  // a copy, which no store can alias
  for_each_tile<kTileVectors, kLanes<Sum>>(
      job.rows.length, 0, [&]<int N>(Index column, Index lanes) __attribute__((always_inline)) {
        sum_columns<T, Sum, N>(job, column, lanes);
      });
}

}  // namespace

template <class T>
static constexpr MeanKernels<T> make_table(Tag<MeanKernels<T>>) {
  if constexpr (sizeof(T) == 2) {
    return {sum<T, T>, nullptr};
  } else {
    return {sum<T, T>, sum<T, double>};
  }
}

template const MeanKernels<std::uint16_t>& table();
template const MeanKernels<float>& table();
template const MeanKernels<double>& table();

}  // namespace convops::CONVOPS_ISA
