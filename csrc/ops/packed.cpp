#include "ops/packed.h"

#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>

#include "conv/conv.h"
#include "elementwise/elementwise.h"
#include "elementwise/pieces.h"
#include "kernels/packed.h"
#include "kernels/quantize.h"

namespace convops::cpu {
namespace {

// Up to here, decoding each weight for every four rows costs less than writing it out.
constexpr Index kFewRows = 32;
constexpr Index kMaxOutputs = 64;             // in one task of few rows
constexpr Index kMaxFloats = Index{1} << 21;  // in the arranged rows, or a decoded block

// Calls `body(row, first column, count)` in parallel for pieces that cover a matrix. Each starts at
// an even column, and so at a whole byte.
template <class Body>
void for_each_row_piece(Index rows, Index columns, const Body& body) {
  const Index per_row = ceil_div(columns, kPiece), pieces = rows * per_row;
  const Index per_task = kTaskSize / std::clamp<Index>(columns, 1, kPiece);
  parallel_for(ceil_div(pieces, per_task), static_cast<double>(rows * columns), [&](Index task) {
    for (Index piece = task * per_task; piece < lesser(pieces, (task + 1) * per_task); ++piece) {
      const Index first = piece % per_row * kPiece;
      body(piece / per_row, first, lesser(kPiece, columns - first));
    }
  });
}

std::uint8_t* codes_at(const LogWeights& packed, Index row, Index column) {
  auto* codes = static_cast<std::uint8_t*>(packed.codes.data);
  return codes + row * packed.codes.shape[1] + column * packed.bits / 8;
}

Array float_matrix(float* data, Index rows, Index columns) {
  return {data, DType::f32, 2, {rows, columns}, {columns, 1}};
}

Epilogue for_outputs(Epilogue epilogue, Index first, Index count) {
  if (epilogue.bias.data != nullptr) epilogue.bias = epilogue.bias.slice(0, first, count);
  return epilogue;
}

template <int Bits>
void multiply_in_registers(const Array& x, const LogWeights& packed, const Array& y,
                           const Epilogue& epilogue) {
  const auto& product = kernels<PackedKernels<Bits>>();
  const Index rows = x.shape[0], columns = packed.columns, outputs = y.shape[1];
  // The spare cache line keeps rows whose length is a power of two out of each other's sets.
  const Index padded = round_up(columns, product.group), stride = padded + 16;
  const Scratch<float> arranged(rows * stride);
  const float scale = std::ldexp(1.0F, packed.field_exponent());
  for_each_row_piece(rows, columns, [&](Index row, Index first, Index count) {
    float* piece = &arranged[row * stride + first];
    const Index whole = round_up(count, product.group);
    const float* values =
        read_row(x, row * x.strides[0] + first * x.strides[1], x.strides[1], count, piece);
    kernels<QuantizeKernels<float>>().log_quantize(values, count, piece, kNoMinExponent, 0);
    std::fill(piece + count, piece + whole, 0.0F);
    product.arrange(piece, whole, scale);
  });

  const Index per_task =
      std::clamp<Index>(round_up(kMaxFloats / greater(rows * padded, 1), 4), 4, kMaxOutputs);
  const double cycles = static_cast<double>(outputs * padded) * static_cast<double>(rows + 1) / 12;
  parallel_for(ceil_div(outputs, per_task), cycles, [&](Index task) {
    const Index first = task * per_task, count = lesser(per_task, outputs - first);
    alignas(kCacheLine) float sums[kFewRows * kMaxOutputs];
    product.multiply({arranged.data(), rows, stride, codes_at(packed, first, 0),
                      codes_at(packed, outputs, 0), count, packed.codes.shape[1], sums, count});
    apply_epilogue(DType::f32, float_matrix(sums, rows, count), y.slice(1, first, count),
                   for_outputs(epilogue, first, count));
  });
}

void multiply_by_blocks(DType arithmetic, const Array& x, const LogWeights& packed, const Array& y,
                        const Epilogue& epilogue) {
  const Index columns = packed.columns, outputs = y.shape[1];
  const Index block = even_part(outputs, greater(kMaxFloats / greater(columns, 1), 1));
  const Scratch<float> decoded(greater(block * columns, 1));
  // Quantizing the weights again changes nothing.
  const ConvProblem problem{.arithmetic = arithmetic, .direct = true, .log_quantize = true};
  for (Index first = 0; first < outputs; first += block) {
    const Index count = lesser(block, outputs - first);
    const Array w = float_matrix(decoded.data(), count, columns);
    LogWeights part = packed;
    part.codes = packed.codes.slice(0, first, count);
    unpack_weights(part, w);
    conv_forward(problem, x, w, y.slice(1, first, count), for_outputs(epilogue, first, count));
  }
}

}  // namespace

void largest_magnitude(const Array& w, const Array& largest) {
  // Magnitudes order as their bits do, with NaN above infinity.
  std::atomic<std::uint64_t> overall = 0;
  const RowWalk<1> walk({&w});
  for_each_piece(walk, w.size(), [&](const auto& offsets, Index count) {
    alignas(kCacheLine) double buffer[kPiece];
    const double* values = read_row(w, offsets[0], walk.strides()[0], count, buffer);
    std::uint64_t most = 0;
    for (Index i = 0; i < count; ++i) {
      most = std::max(most, std::bit_cast<std::uint64_t>(values[i]) << 1);
    }
    for (auto seen = overall.load(); seen < most && !overall.compare_exchange_weak(seen, most);) {
    }
  });
  *static_cast<double*>(largest.data) = std::bit_cast<double>(overall >> 1);
}

void pack_weights(const Array& w, const LogWeights& packed) {
  const auto& quantize = kernels<QuantizeKernels<double>>();
  for_each_row_piece(w.shape[0], w.shape[1], [&](Index row, Index first, Index count) {
    alignas(kCacheLine) double powers[kPiece + 1];
    const double* values =
        read_row(w, row * w.strides[0] + first * w.strides[1], w.strides[1], count, powers);
    quantize.log_quantize(values, count, powers, packed.min_exponent(), 0);
    powers[count] = 0;
    const LogWeights format = packed;  // a copy, which the stores below cannot alias
    const auto code = [&](Index i) {
      return format.encode(std::bit_cast<std::uint64_t>(powers[i]));
    };
    std::uint8_t* codes = codes_at(packed, row, first);
    if (packed.bits == 8) {
      for (Index i = 0; i < count; ++i) codes[i] = code(i);
    } else {
      for (Index i = 0; i < count; i += 2) codes[i / 2] = code(i) | code(i + 1) << 4;
    }
  });
}

void unpack_weights(const LogWeights& packed, const Array& w) {
  const float scale = std::ldexp(1.0F, packed.field_exponent());
  const auto decode = [&](unsigned code) {
    const float field = std::bit_cast<float>((code & packed.top_level()) << 23);
    return ((code >> (packed.bits - 1) & 1) != 0 ? -field : field) * scale;
  };
  float of_byte[256][2];
  for (unsigned byte = 0; byte < 256; ++byte) {
    of_byte[byte][0] = decode(byte);
    of_byte[byte][1] = decode(byte >> 4);
  }
  for_each_row_piece(w.shape[0], w.shape[1], [&](Index row, Index first, Index count) {
    const std::uint8_t* codes = codes_at(packed, row, first);
    float* weights = static_cast<float*>(w.data) + row * w.shape[1] + first;
    if (packed.bits == 8) {
      for (Index i = 0; i < count; ++i) weights[i] = of_byte[codes[i]][0];
    } else {
      for (Index i = 0; i < count / 2; ++i) std::memcpy(weights + 2 * i, of_byte[codes[i]], 8);
      if (count % 2 != 0) weights[count - 1] = of_byte[codes[count / 2]][0];
    }
  });
}

void packed_linear(DType arithmetic, const Array& x, const LogWeights& packed, const Array& y,
                   const Epilogue& epilogue) {
  if (y.size() == 0) return;
  const Index rows = x.shape[0];
  if (arithmetic == DType::f64 || rows > kFewRows || (rows > 1 && x.size() > kMaxFloats)) {
    multiply_by_blocks(arithmetic, x, packed, y, epilogue);
  } else if (packed.bits == 4) {
    multiply_in_registers<4>(x, packed, y, epilogue);
  } else {
    multiply_in_registers<8>(x, packed, y, epilogue);
  }
}

}  // namespace convops::cpu
