// The keys by which plans find each other's packed weights.
#pragma once

#include "conv/layer.h"
#include "conv/weights/shared.h"

namespace convops::cpu {

enum class FormKind { panels, depthwise_panels, winograd_points, spectra };

// Names the kind of form, the vector path, and the weights that a layer with constant weights
// reads, as the caller stores them. An algorithm appends how it arranges them. The element type is
// that of the PackedWeights.
FormKey start_key(FormKind kind, const Layer& layer);

}  // namespace convops::cpu
