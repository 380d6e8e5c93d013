// Test arrays that catch a stray access. Each touches a page that may be neither read nor written,
// and every byte around and between its elements is 0xFF, which is NaN in every float type.
#pragma once

#include <cstddef>
#include <vector>

#include "core/array.h"
#include "support/numbers.h"

namespace convops::test {

using Shape = std::vector<Index>;

enum class Layout {
  c_order,
  channels_last,
  c_order_sliced,        // part of a larger array: rows are dense, but lie apart
  channels_last_sliced,  // the same, in the other order
  fortran,
  scattered,  // gaps along every axis, and every other axis reversed
};

constexpr Layout kLayouts[] = {Layout::c_order,        Layout::channels_last,
                               Layout::c_order_sliced, Layout::channels_last_sliced,
                               Layout::fortran,        Layout::scattered};

// Which end of the array touches the guard page.
enum class Guard { after, before };

const char* name(Layout layout);
const char* name(Guard guard);

Index size_of(const Shape& shape);

class Tensor {
 public:
  // Holds NaN, until it is assigned.
  Tensor(const Shape& shape, DType dtype, Layout layout = Layout::c_order,
         Guard guard = Guard::after);
  ~Tensor();
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;

  const Array& array() const { return array_; }
  operator const Array&() const { return array_; }  // NOLINT(google-explicit-constructor)

  template <class T>
  T* data() const {
    return static_cast<T*>(array_.data);
  }

  // Values are listed in C order, whatever the layout.
  Tensor& assign(const Values& values);
  // Fails if anything but an element has been written.
  Values values() const;

  // After this, a write crashes.
  void make_read_only();

 private:
  Array array_;
  std::vector<Index> offsets_;
  std::byte* pages_;  // between the two guard pages
  Index bytes_;
};

}  // namespace convops::test
