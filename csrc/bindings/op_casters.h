// The tuple casters of quantization, rearranging, pooling and CTC, for every device's module.
#pragma once

#include "bindings/casters.h"
#include "core/ctc_problem.h"
#include "core/depth_problem.h"
#include "core/log_weights.h"
#include "core/pool_problem.h"

CONVOPS_TUPLE_CASTER(convops::LogWeights, value.codes, value.columns, value.bits,
                     value.top_exponent);
CONVOPS_TUPLE_CASTER(convops::DepthProblem, value.block, value.channel_major);
CONVOPS_TUPLE_CASTER(convops::PoolProblem, value.arithmetic, value.count_padding, value.window,
                     value.stride, value.dilation, value.before, value.after);
CONVOPS_TUPLE_CASTER(convops::CtcProblem, value.arithmetic, value.blank, value.labels,
                     value.input_lengths, value.label_lengths);
