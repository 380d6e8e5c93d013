// The choices that Winograd's drivers make from a layer's sizes, which the cost model must know.
#pragma once

#include "conv/weights/blocks.h"
#include "conv/winograd/tiling.h"

namespace convops::cpu {

struct WinogradPlan {
  WinogradPlan(const Layer& layer, const WinogradShape& shape, const Registers& registers);

  Blocking blocking;
  BoxLimits limits;
  PackedLayout packed;
  Index boxes;
  double scratch;  // elements, for a thread
};

struct WinogradGradientPlan {
  WinogradGradientPlan(const Layer& layer, const WinogradShape& shape, const Registers& registers);

  Blocking blocking;
  Index boxes;
  double scratch;
};

}  // namespace convops::cpu
