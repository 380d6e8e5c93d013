// Eight-bit values, and the scales and zero points of core/problem.h, as kernels read them.
// Plain C++, since the drivers that hand them on are compiled without nvcc.
#pragma once

#include <cassert>
#include <cstdint>

#include "core/array.h"

namespace convops::cuda {

// The scales or the zero points of a Quantization. They stay on the device, so that no call waits.
template <class T>
class PerChannel {
 public:
  PerChannel() = default;
  explicit PerChannel(const Array& array)
      : data_(static_cast<const T*>(array.data)), size_(array.size()), stride_(array.strides[0]) {
    assert(!data_ || (array.rank <= 1 && size_ > 0 && item_size(array.dtype) == sizeof(T)));
  }

  constexpr T operator[](Index channel) const {
    return data_[size_ == 1 ? 0 : channel % size_ * stride_];
  }

 private:
  const T* data_ = nullptr;
  Index size_ = 1, stride_ = 0;
};

// Of the two operands of an eight-bit layer. The weights' follow the channels of the result.
struct ZeroPoints {
  PerChannel<std::int32_t> data, weights;
};

constexpr bool has_eight_bits(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }

constexpr int read_eight_bits(const void* address, DType dtype) {
  if (dtype == DType::i8) return *static_cast<const std::int8_t*>(address);
  return *static_cast<const std::uint8_t*>(address);
}

}  // namespace convops::cuda
