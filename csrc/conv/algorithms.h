// The algorithms. Each takes a layer for which the cost model has given it a finite estimate, and
// that estimate, from which it knows how many threads the work deserves.
#pragma once

#include "conv/layer.h"

namespace convops::cpu {

// Matrix products with vectors along the target's channels, and packed weights.
void gemm_channels(const Layer& layer, double cycles);
void gemm_channels_gradient(const Layer& layer, double cycles);
bool reads_weights_in_place(const Layer& layer);

// Matrix products with vectors along pixels. The weights are read where they lie.
void gemm_pixels(const Layer& layer, double cycles);

// Matrix products with vectors along the sum itself, which need neither operand packed.
void dot_products(const Layer& layer, double cycles);
void dot_products_gradient(const Layer& layer, double cycles);

// The same along long rows of taps, for the forward pass of a plain filter.
void dot_windows(const Layer& layer, double cycles);

// For groups of very few channels, and for depthwise layers. These serve all three passes.
void stencil_pixels(const Layer& layer, double cycles);
void stencil_channels(const Layer& layer, double cycles);

// With tiles of at most `points` points a side.
void winograd(const Layer& layer, int points, double cycles);
void winograd_gradient(const Layer& layer, int points, double cycles);

// Runs the algorithm that the cost model picks.
void run_layer(const Layer& layer);
// Likewise, among those that only sum products.
void run_directly(Layer layer);

}  // namespace convops::cpu
