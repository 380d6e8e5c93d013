"""Automatic gradients: the array functions on Variables, which record what is done to them."""

from .._base.pickling import publish as _publish
from ._elementwise import (
    exp,
    gelu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    log,
    relu,
    relu6,
    sigmoid,
    silu,
    tanh,
)
from ._grad import grad
from ._layers import (
    avg_pool,
    concatenate,
    conv,
    ctc_loss,
    deconv,
    depth2space,
    linear,
    log_quantize,
    max_pool,
    pad,
    quantized_linear,
    resize,
    softmax,
    softmax_cross_entropy,
    space2depth,
)
from ._norms import batch_norm, group_norm, layer_norm
from ._variable import Variable

__all__ = [
    "Variable",
    "avg_pool",
    "batch_norm",
    "concatenate",
    "conv",
    "ctc_loss",
    "deconv",
    "depth2space",
    "exp",
    "gelu",
    "grad",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log",
    "log_quantize",
    "max_pool",
    "pad",
    "quantized_linear",
    "relu",
    "relu6",
    "resize",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_cross_entropy",
    "space2depth",
    "tanh",
]

_publish(__name__, former_modules=("_functions", "_gradients"))
