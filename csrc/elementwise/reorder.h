// Copies between memory orders, for arrays whose axes have been permuted.
#pragma once

#include "core/array.h"
#include "core/scratch.h"

namespace convops::cpu {

// Whether the array's axes lie in memory neither in C order nor as channels-last. An array that
// repeats its elements has no order, and so is not permuted.
bool is_permuted(const Array& array);

// Whether two arrays of one rank have their shortest strides along different axes.
bool run_crosswise(const Array& a, const Array& b);

// Copies or adds between two float arrays of one shape, if transposing blocks is the fastest way.
// Otherwise it does nothing, and returns false.
bool copy_by_transposing(DType arithmetic, const Array& from, const Array& to, bool accumulate);

// Takes the place of an array that a kernel would walk across its rows.
class StandIn {
 public:
  // It has the strides of `layout`, which is either dense or the array itself.
  StandIn(const Array& array, const Array& layout);

  const Array& view() const { return view_; }
  const Array& read() const;  // fills the view
  void write() const;         // fills the array

 private:
  void copy(const Array& from, const Array& to) const;

  const Array& array_;
  const Scratch<char> room_;
  Array view_;
};

}  // namespace convops::cpu
