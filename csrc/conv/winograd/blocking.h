// The sizes of Winograd's tasks, before they are cut for threads. The estimates read them too.
#pragma once

#include "conv/weights/layout.h"
#include "conv/winograd/tiling.h"

namespace convops::cpu {

struct WinogradBlocking {
  WinogradBlocking(const Layer& layer, const WinogradShape& shape, const Registers& registers);

  PackedLayout packed;
  Blocking blocking;
  BoxLimits limits;
  Index boxes;
  double scratch;  // elements, for a thread
};

struct WinogradGradientBlocking {
  WinogradGradientBlocking(const Layer& layer, const WinogradShape& shape,
                           const Registers& registers);

  Blocking blocking;
  Index boxes;
  double scratch;
};

}  // namespace convops::cpu
