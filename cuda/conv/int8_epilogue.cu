#include "cuda/conv/int8_epilogue.h"

#include <cassert>
#include <cmath>

#include "cuda/conv/quantization.h"
#include "cuda/frame/activation.h"
#include "cuda/frame/walk.h"

namespace convops::cuda {
namespace {

constexpr int kThreads = 256;

// The arrays that are walked. The last has no memory: its offset is the number of the channel.
enum Walked : int { kResult, kSums, kResidual, kChannel, kWalkedCount };

struct KernelQuantization {
  PerChannel<float> scale;
  PerChannel<std::int32_t> zero_point;

  explicit KernelQuantization(const Quantization& quantization)
      : scale(quantization.scale), zero_point(quantization.zero_point) {}
};

// It computes in double, which holds any sum, and any product of two scales, exactly.
struct Int8Epilogue {
  const double* sums;
  Floats result, bias, residual;  // The result and the residual may hold integers instead.
  Index bias_stride;
  KernelActivation activation;
  KernelQuantization of_first, of_second, of_result, of_residual;

  CONVOPS_DEVICE void operator()(const Vector<Index, kWalkedCount>& offsets) const {
    const double sum = sums ? sums[offsets[kSums]] : 0;
    if (result.dtype == DType::i32) {
      result.as<std::int32_t>()[offsets[kResult]] = static_cast<std::int32_t>(sum);
      return;
    }
    const Index channel = offsets[kChannel];
    const double scale = double{of_first.scale[0]} * of_second.scale[channel];
    // The product is not rounded, for the bias may cancel most of it.
    Vector<double, 1> value{{std::fma(sum, scale, bias_of(channel))}};
    if (residual) value[0] += residual_at(offsets[kResidual]);
    activate(value, activation);
    if (!has_eight_bits(result.dtype)) return result.store(offsets[kResult], value);
    result.as<std::uint8_t>()[offsets[kResult]] = static_cast<std::uint8_t>(quantized(value[0]));
  }

  CONVOPS_DEVICE double bias_of(Index channel) const {
    return bias ? bias.get<double>(channel * bias_stride) : 0;
  }

  CONVOPS_DEVICE double residual_at(Index offset) const {
    if (!has_eight_bits(residual.dtype)) return residual.get<double>(offset);
    const int value = read_eight_bits(residual.as<char>() + offset, residual.dtype);
    return (value - of_residual.zero_point[0]) * double{of_residual.scale[0]};
  }

  CONVOPS_DEVICE int quantized(double value) const {
    const double steps = value == value ? std::rint(value / of_result.scale[0]) : 0;
    const double least = result.dtype == DType::i8 ? -128 : 0;
    return static_cast<int>(clamped(steps + of_result.zero_point[0], least, least + 255));
  }
};

__global__ void int8_epilogue_kernel(const __grid_constant__ Walk<kWalkedCount> walk,
                                     const __grid_constant__ Int8Epilogue epilogue) {
  const unsigned element = blockIdx.x * kThreads + threadIdx.x;
  if (element < static_cast<unsigned>(walk.size)) epilogue(walk.offsets(static_cast<int>(element)));
}

}  // namespace

void apply_int8_epilogue(Stream& stream, const Array& sums, const Array& result,
                         const Epilogue& epilogue, const Quantizations& quantizations) {
  assert(!sums.data || (sums.dtype == DType::f64 && have_same_shape(sums, result)));
  assert(!epilogue.accumulate);
  if (result.size() > INT32_MAX) throw std::length_error("on a GPU, a layer cannot be this wide");
  const Array channels{.strides = {0, 1}};
  const Walk<kWalkedCount> walk({result, sums, epilogue.residual, channels});
  const Int8Epilogue body{.sums = static_cast<const double*>(sums.data),
                          .result = Floats(result),
                          .bias = Floats(epilogue.bias),
                          .residual = Floats(epilogue.residual),
                          .bias_stride = epilogue.bias.strides[0],
                          .activation = KernelActivation(epilogue.activation),
                          .of_first = KernelQuantization(quantizations.first),
                          .of_second = KernelQuantization(quantizations.second),
                          .of_result = KernelQuantization(quantizations.result),
                          .of_residual = KernelQuantization(quantizations.residual)};
  launch<int8_epilogue_kernel>(stream, grid_of_threads(walk.size, kThreads), walk, body);
}

}  // namespace convops::cuda
