#include "cuda/frame/stream.h"

#include <stdexcept>

#include "core/integers.h"

namespace convops::cuda {

void* Scratch::take_bytes(Index bytes) {
  if (count_ == kMaxBlocks) throw std::logic_error("too many blocks in one Scratch");
  void* const block = stream_.allocate(greater(bytes, 1));
  blocks_[count_++] = block;
  return block;
}

Array dense_like(const Array& like, DType dtype, bool channels_last) {
  Array dense = like;
  dense.data = nullptr;
  dense.dtype = dtype;
  Index size = 1;
  const auto place = [&](int axis) {
    dense.strides[axis] = size;
    if (__builtin_mul_overflow(size, like.shape[axis], &size) || size >> 56) throw std::bad_alloc();
  };
  if (channels_last) place(1);
  for (int axis = like.rank - 1; axis >= 0; --axis) {
    if (!channels_last || axis != 1) place(axis);
  }
  return dense;
}

Array Scratch::array(const Array& like, DType dtype, bool channels_last) {
  Array dense = dense_like(like, dtype, channels_last);
  dense.data = take_bytes(dense.size() * item_size(dtype));
  return dense;
}

}  // namespace convops::cuda
