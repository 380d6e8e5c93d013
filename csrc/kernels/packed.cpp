#include "kernels/packed.h"

#include <cassert>

#include "simd/export.h"
#include "simd/math.h"

namespace convops::CONVOPS_ISA {
namespace {

using Words = Vec<std::uint32_t>;

constexpr int n = kLanes<float>;

template <int Bits>
constexpr int kPerWord = 32 / Bits;

// Lane i of a vector of codes holds weights i * kPerWord and on. They are decoded one from each
// lane at a time, so x is transposed to match, and no weight changes lanes.
template <int Bits>
void arrange(float* x, Index count, float scale) {
  assert(count % (n * kPerWord<Bits>) == 0);
  constexpr int group = n * kPerWord<Bits>;
  for (Index start = 0; start < count; start += group) {
    Floats columns[kPerWord<Bits> / 4][4];
    for (int quad = 0; quad < kPerWord<Bits> / 4; ++quad) {
      load_columns(x + start + 4 * quad, kPerWord<Bits>, columns[quad]);
    }
    for (int i = 0; i < kPerWord<Bits>; ++i)
      store(x + start + i * n, columns[i / 4][i % 4] * scale);
  }
}

// Takes each word's highest code. The arithmetic shift leaves its sign where a float has it, and
// moves its level to the bottom of the exponent field.
template <int Bits>
CONVOPS_INLINE Floats decode_highest(Words codes) {
  constexpr int kept = INT32_MIN | ((1 << (Bits - 1)) - 1) << 23;
  return from_bits<float>(reinterpret_cast<Mask<float>>(codes) >> (9 - Bits) & kept);
}

[[gnu::noinline]] Words load_before(const std::uint8_t* p, const std::uint8_t* end) {
  Words codes{};
  __builtin_memcpy(&codes, p, lesser(end - p, kVectorBytes));
  return codes;
}

template <int Bits, int Rows, int Outputs>
void multiply_tile(const PackedProduct& product, Index first_row, Index first_output) {
  // A lone row has too few sums to hide the adder's latency.
  constexpr int kChains = Rows * Outputs <= 4 ? 2 : 1;
  const Index row_bytes = product.row_bytes, x_stride = product.x_stride;
  const float* x = product.x + first_row * x_stride;
  const std::uint8_t* rows[Outputs];
  for (int o = 0; o < Outputs; ++o) {
    rows[o] = product.codes + lesser(first_output + o, product.outputs - 1) * row_bytes;
  }
  Floats sums[kChains][Rows][Outputs] = {};
  // A row's last vector runs on into the next row. Those weights meet the zeros that pad x.
  const Index readable = product.codes_end - rows[Outputs - 1] - kVectorBytes;
  for (Index byte = 0; byte < row_bytes; byte += kVectorBytes, x += n * kPerWord<Bits>) {
    Words codes[Outputs];
    CONVOPS_UNROLL
    for (int o = 0; o < Outputs; ++o) {
      codes[o] = __builtin_expect(byte <= readable, 1)
                     ? load_as<Words>(rows[o] + byte)
                     : load_before(rows[o] + byte, product.codes_end);
      if (Rows == 1) __builtin_prefetch(rows[o] + byte + Outputs * row_bytes);
    }
    CONVOPS_UNROLL
    for (int i = 0; i < kPerWord<Bits>; ++i) {
      CONVOPS_UNROLL
      for (int o = 0; o < Outputs; ++o) {
        const Floats weights = decode_highest<Bits>(codes[o] << (32 - Bits * (i + 1)));
        CONVOPS_UNROLL
        for (int r = 0; r < Rows; ++r) {
          Floats& sum = sums[i % kChains][r][o];
          sum = fma(weights, load(x + r * x_stride + i * n), sum);
        }
      }
    }
  }
  CONVOPS_UNROLL
  for (int r = 0; r < Rows; ++r) {
    float* y = product.y + (first_row + r) * product.y_stride + first_output;
    CONVOPS_UNROLL
    for (int o = 0; o < Outputs; ++o) {
      const Floats sum = kChains == 1 ? sums[0][r][o] : sums[0][r][o] + sums[kChains - 1][r][o];
      if (first_output + o < product.outputs) y[o] = sum_lanes(sum);
    }
  }
}

template <int Bits, int Rows>
void multiply_rows(const PackedProduct& product, Index& row) {
  constexpr int kOutputs = Rows == 1 || kRegisters > 16 ? 4 : 2;
  for (; row + Rows <= product.rows; row += Rows) {
    for (Index output = 0; output < product.outputs; output += kOutputs) {
      multiply_tile<Bits, Rows, kOutputs>(product, row, output);
    }
  }
}

template <int Bits>
void multiply(const PackedProduct& product) {
  assert(product.outputs > 0 &&
         product.codes + product.outputs * product.row_bytes <= product.codes_end);
  Index row = 0;
  multiply_rows<Bits, 4>(product, row);
  multiply_rows<Bits, 2>(product, row);
  multiply_rows<Bits, 1>(product, row);
}

}  // namespace

template <int Bits>
static constexpr PackedKernels<Bits> make_table(Tag<PackedKernels<Bits>>) {
  return {n * kPerWord<Bits>, arrange<Bits>, multiply<Bits>};
}

template const PackedKernels<4>& table();
template const PackedKernels<8>& table();

}  // namespace convops::CONVOPS_ISA
