#include "conv/weights/key.h"

#include <cassert>
#include <cstdint>

#include "core/isa.h"

namespace convops::cpu {

FormKey start_key(FormKind kind, const Layer& layer) {
  assert(layer.constant != nullptr);
  const Filter& stored = layer.constant->stored;
  FormKey key{static_cast<Index>(kind), static_cast<Index>(active_isa()), layer.log_quantize,
              static_cast<Index>(stored.dtype), reinterpret_cast<std::intptr_t>(stored.data)};
  const auto add_axis = [&](Index length, Index stride) {
    key.insert(key.end(), {length, length > 1 ? stride : 0});
  };
  add_axis(layer.groups, stored.group_stride);
  add_axis(layer.target_channels, stored.target_stride);
  add_axis(layer.stored_sources(), stored.source_stride);
  // Axes of one tap come and go with the batch size and the memory order.
  for (int a = 0; a < layer.rank; ++a) {
    if (layer.axes[a].taps > 1) add_axis(layer.axes[a].taps, stored.strides[a]);
  }
  key.push_back(0);  // no length is 0, so this ends the axes
  return key;
}

}  // namespace convops::cpu
