// The one list of the ops' kernels, from which the module of each device binds its own. A module
// first says where its drivers are, by defining CONVOPS_DRIVERS(header) and the namespace
// `drivers`.
#pragma once

#include "bindings/casters.h"
#include "core/ctc_problem.h"
#include "core/depth_problem.h"
#include "core/log_weights.h"
#include "core/pool_problem.h"

// clang-format off
#include CONVOPS_DRIVERS(elementwise/elementwise.h)
#include CONVOPS_DRIVERS(ops/ctc.h)
#include CONVOPS_DRIVERS(ops/packed.h)
#include CONVOPS_DRIVERS(ops/pool.h)
#include CONVOPS_DRIVERS(ops/quantize.h)
#include CONVOPS_DRIVERS(ops/rearrange.h)
// clang-format on

// Python passes a problem as a tuple of these fields.
CONVOPS_TUPLE_CASTER(convops::CtcProblem, value.arithmetic, value.blank, value.labels,
                     value.input_lengths, value.label_lengths);
CONVOPS_TUPLE_CASTER(convops::DepthProblem, value.block, value.channel_major);
CONVOPS_TUPLE_CASTER(convops::LogWeights, value.codes, value.columns, value.bits,
                     value.top_exponent);
CONVOPS_TUPLE_CASTER(convops::PoolProblem, value.arithmetic, value.count_padding, value.window,
                     value.stride, value.dilation, value.before, value.after);

namespace convops::bindings {

template <class Bind>
void for_each_kernel(const Bind& bind) {
  bind("activation_backward", drivers::activation_backward);
  bind("apply_epilogue", drivers::apply_epilogue);
  bind("avg_pool", drivers::avg_pool);
  bind("avg_pool_backward", drivers::avg_pool_backward);
  bind("bias_backward", drivers::bias_backward);
  bind("ctc", drivers::ctc);
  bind("depth2space", drivers::depth2space);
  bind("largest_magnitude", drivers::largest_magnitude);
  bind("log_quantize", drivers::log_quantize);
  bind("mask_saturated", drivers::mask_saturated);
  bind("max_pool", drivers::max_pool);
  bind("max_pool_backward", drivers::max_pool_backward);
  bind("max_pool_select", drivers::max_pool_select);
  bind("pack_weights", drivers::pack_weights);
  bind("packed_linear", drivers::packed_linear);
  bind("space2depth", drivers::space2depth);
  bind("unpack_weights", drivers::unpack_weights);
}

}  // namespace convops::bindings
