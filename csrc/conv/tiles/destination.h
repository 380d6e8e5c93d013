// Where a kernel stores its sums: in the target itself where it can, and otherwise in a tile that a
// Writer then takes there.
#pragma once

#include "conv/tiles/sweep.h"
#include "kernels/finish.h"

namespace convops::cpu {

// Whether a kernel can do the whole epilogue, and so store to the target itself.
template <class Sum>
bool kernels_can_finish(const Layer& layer) {
  if constexpr (std::is_same_v<Sum, WordSum>) {
    return (layer.target.dtype == DType::f32 || item_size(layer.target.dtype) == 1) &&
           (layer.residual == nullptr || item_size(layer.residual_dtype) == 1) &&
           layer.rescaling.real == DType::f32 && layer.rescaling.curve.kind == Activation::none;
  }
  if (!layer.target.holds<Sum>() || layer.is_eight_bit()) return false;
  // A kernel has one addend, which it adds before the activation.
  return !layer.accumulate ||
         (layer.activation.kind == Activation::none && layer.residual == nullptr);
}

// The same, for a kernel that takes no addend.
template <class Sum>
bool stencils_can_finish(const Layer& layer) {
  return kernels_can_finish<Sum>(layer) && !layer.accumulate && layer.residual == nullptr;
}

// The layer's residual from `offset` on, and its activation if that is a clamp.
template <class Sum>
Finish<Sum> residual_and_clamp(const Layer& layer, Index offset) {
  const ActivationTraits& activation = traits_of(layer.activation);
  const Sum* residual = static_cast<const Sum*>(layer.residual);
  return {.addend = residual != nullptr ? residual + offset : nullptr,
          .clamps = activation.is_clamp && activation.kind != Activation::none,
          .low = static_cast<Sum>(activation.low),
          .high = static_cast<Sum>(activation.high)};
}

// The whole epilogue, for a kernel that stores to the target itself.
template <class Sum>
Finish<Sum> whole_finish(const Layer& layer, Index offset) {
  Finish<Sum> finish = residual_and_clamp<Sum>(layer, offset);
  if (!traits_of(layer.activation).is_clamp) finish.curve = layer.activation;
  return finish;
}

template <class Sum>
struct Destination {
  Sum* sums;
  Finish<Sum> finish = {};

  // For a layer that kernels can finish. Only one of eight bits needs the channel at that offset.
  static Destination in_target(const Layer& layer, Index offset, Index channel = 0) {
    if constexpr (std::is_same_v<Sum, WordSum>) {
      const auto* residual = static_cast<const std::uint8_t*>(layer.residual);
      return {nullptr,
              {.target = layer.target.at(offset),
               .dtype = layer.target.dtype,
               .residual = residual != nullptr ? residual + offset : nullptr,
               .residual_dtype = layer.residual_dtype,
               .rescaling = &layer.rescaling,
               .channel = channel}};
    } else {
      Sum* sums = static_cast<Sum*>(layer.target.data) + offset;
      return {sums,
              layer.accumulate ? Finish<Sum>{.addend = sums} : whole_finish<Sum>(layer, offset)};
    }
  }

  // For one block of a sum over the source channels. Each block adds to what those before it left,
  // and only the last one activates.
  Destination for_block(const Layer& layer, Range sources) const {
    Destination block = *this;
    if (sources.begin > 0) block.finish.addend = sums;
    if (sources.end() < layer.source_channels) block.finish = {.addend = block.finish.addend};
    return block;
  }
};

// How far apart the steps of a phase are in the target.
inline Point target_step_strides(const Layer& layer, const Sweep& sweep) {
  Point strides = layer.target.strides;
  for (int a = 0; a < sweep.rank; ++a) strides[a] *= sweep.phase_counts[a];
  return strides;
}

// Where a phase of a box starts in the target.
inline Index target_offset(const Layer& layer, const Sweep& sweep, const Box& box,
                           const Sweep::Phase& phase) {
  Index offset = 0;
  for (int a = 0; a < sweep.rank; ++a) {
    offset += (box.begin[a] * sweep.phase_counts[a] + phase.position[a]) * layer.target.strides[a];
  }
  return offset;
}

}  // namespace convops::cpu
