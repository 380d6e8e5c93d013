"""Which passes PyTorch's oneDNN runs faster: dense ones, where it multiplies in 16 bits.

Our arithmetic is float32 whatever the tensors hold. Costs are in the cycles of our own estimates,
in which float32 does 16 multiply-adds a cycle. They were fitted to random layers on AMD Zen 5.
"""

import platform
from math import prod

import torch

from .._ops.layers.conv import ConvLayer
from .._ops.layers.layer import Pass

_SET_UP_CYCLES = 2e5
_PRODUCTS_PER_CYCLE = {Pass.FORWARD: 40, Pass.BACKWARD_INPUT: 40, Pass.BACKWARD_WEIGHT: 16}
# Not measured: AMX's peak is 8 times that of the vector instructions, and layers seldom reach it.
_MATRIX_UNIT_GAIN = 4
# oneDNN's gradients fill narrower groups up to a vector.
_FEWEST_CHANNELS = 8


def _gains() -> dict[torch.dtype, int]:
    """For each type that this CPU multiplies in."""
    # On Arm, PyTorch takes oneDNN for a 16-bit type only if the CPU has instructions for it.
    if platform.machine() in ("aarch64", "arm64"):
        return {torch.bfloat16: 1, torch.float16: 1}
    gains = {torch.bfloat16: 1} if torch.cpu._is_avx512_bf16_supported() else {}
    if torch.cpu._is_amx_tile_supported():
        gains[torch.bfloat16] = _MATRIX_UNIT_GAIN
    if torch.cpu._is_amx_fp16_supported():
        gains[torch.float16] = _MATRIX_UNIT_GAIN
    return gains


GAINS = _gains()


def onednn_cycles(layer: ConvLayer, which: Pass, dtype: torch.dtype, channels_last: bool) -> float:
    """For a type in `GAINS`. It is infinite for a pass in which oneDNN is known to be poor."""
    group_channels = layer.w_shape[0] // layer.problem.groups, layer.w_shape[1]
    if which is not Pass.FORWARD and min(group_channels) < _FEWEST_CHANNELS:
        return float("inf")
    products = layer.x_shape[0] * prod(layer.window.outputs) * prod(layer.w_shape)
    reordered = 0 if channels_last else prod(layer.x_shape) + prod(layer.y_shape)
    return _SET_UP_CYCLES + products / (_PRODUCTS_PER_CYCLE[which] * GAINS[dtype]) + reordered
