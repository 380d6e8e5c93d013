// What the scales, zero points and bias of one call of an eight-bit layer come to.
#pragma once

#include "conv/layer.h"
#include "core/scratch.h"

namespace convops::cpu {

// Whether every zero point of these weights is 0 for i8, or 128 for u8.
bool are_centered(const Array& weights, const Quantization& quantization);

class Int8Call {
 public:
  // No sum has more than `longest_sum` products.
  Int8Call(const ConvArrays& arrays, const Epilogue& epilogue, const Quantizations& quantizations,
           Index longest_sum);

  const Rescaling& rescaling() const { return rescaling_; }
  // Tells a layer the zero points of its operands.
  void describe_operands(Layer& layer) const;

 private:
  struct Extents {
    Extent<double> scales, shifts;
  };
  // Lists the scales and the shifts in `room_`, as values of type T.
  template <class T>
  Extents list_factors(const Array& scales, double factor, const Array& bias, double unit);

  const Index channels_, pitch_;
  const int source_zero_point_;
  const Scratch<std::int32_t> weight_zero_points_;
  const Scratch<double> room_;
  Rescaling rescaling_;
};

// Takes sums of f64 to `target`. All three arrays have one shape, with the channels on axis 1.
void rescale_totals(const Array& sums, const Array& residual, const Array& target,
                    const Rescaling& rescaling, bool accumulate = false);

}  // namespace convops::cpu
