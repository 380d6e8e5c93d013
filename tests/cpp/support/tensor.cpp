#include "support/tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "core/integers.h"
#include "support/harness.h"

namespace convops::test {
namespace {

constexpr int kPoison = 0xFF;

Index page_size() { return sysconf(_SC_PAGESIZE); }

void set_strides(Array& array, Layout layout) {
  std::vector<int> axes(array.rank);  // innermost first
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (layout == Layout::fortran) std::ranges::reverse(axes);
  if ((layout == Layout::channels_last || layout == Layout::channels_last_sliced) &&
      array.rank > 2) {
    std::rotate(axes.begin(), axes.end() - 2, axes.end() - 1);
  }
  const bool scattered = layout == Layout::scattered;
  const bool gaps =
      scattered || layout == Layout::c_order_sliced || layout == Layout::channels_last_sliced;
  Index stride = scattered ? 2 : 1;
  for (const int axis : axes) {
    array.strides[axis] = scattered && axis % 2 == 0 ? -stride : stride;
    stride = stride * array.shape[axis] + (gaps ? 3 : 0);
    // The stride of an axis of length 1 means nothing, so no kernel may trust it.
    if (array.shape[axis] == 1) array.strides[axis] = gaps ? 1'000'003 : 0;
  }
}

}  // namespace

const char* name(Layout layout) {
  constexpr const char* kNames[] = {
      "c_order", "channels_last", "c_order_sliced", "channels_last_sliced", "fortran", "scattered"};
  return kNames[static_cast<int>(layout)];
}

const char* name(Guard guard) { return guard == Guard::after ? "guard_after" : "guard_before"; }

Index size_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies());
}

Tensor::Tensor(const Shape& shape, DType dtype, Layout layout, Guard guard)
    : array_{.dtype = dtype, .rank = static_cast<int>(shape.size())}, offsets_(size_of(shape)) {
  std::ranges::copy(shape, array_.shape);
  set_strides(array_, layout);

  Index lowest = 0, span = 0;
  if (!offsets_.empty()) {
    span = 1;
    Index listed = 1;
    for (int axis = array_.rank - 1; axis >= 0; listed *= shape[axis--]) {
      const Index stride = array_.strides[axis], reach = (shape[axis] - 1) * stride;
      for (Index i = listed; i < listed * shape[axis]; ++i) {
        offsets_[i] = offsets_[i - listed] + stride;
      }
      lowest += lesser(reach, 0);
      span += std::abs(reach);
    }
  }

  const Index used = span * item_size(dtype);
  bytes_ = round_up(used, page_size());
  void* mapping =
      mmap(nullptr, bytes_ + 2 * page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mapping != MAP_FAILED);
  pages_ = static_cast<std::byte*>(mapping) + page_size();
  CHECK(bytes_ == 0 || mprotect(pages_, bytes_, PROT_READ | PROT_WRITE) == 0);
  std::memset(pages_, kPoison, bytes_);
  array_.data = pages_ + (guard == Guard::after ? bytes_ - used : 0) - lowest * item_size(dtype);
}

Tensor::~Tensor() { munmap(pages_ - page_size(), bytes_ + 2 * page_size()); }

Tensor& Tensor::assign(const Values& values) {
  CHECK_EQ(values.size(), offsets_.size());
  for (Index i = 0; i < std::ssize(values); ++i) {
    write_number(array_.at(offsets_[i]), array_.dtype, values[i]);
  }
  return *this;
}

Values Tensor::values() const {
  // Every byte that is not poison must belong to an element.
  const auto written = [](const void* p, Index bytes) {
    const auto* first = static_cast<const unsigned char*>(p);
    return bytes - std::count(first, first + bytes, kPoison);
  };
  Index stray_bytes = written(pages_, bytes_);
  Values values(offsets_.size());
  for (Index i = 0; i < std::ssize(values); ++i) {
    values[i] = read_number(array_.at(offsets_[i]), array_.dtype);
    stray_bytes -= written(array_.at(offsets_[i]), item_size(array_.dtype));
  }
  if (stray_bytes != 0) FAIL(stray_bytes, " bytes beside the array's elements were written");
  return values;
}

void Tensor::make_read_only() { CHECK(bytes_ == 0 || mprotect(pages_, bytes_, PROT_READ) == 0); }

}  // namespace convops::test
