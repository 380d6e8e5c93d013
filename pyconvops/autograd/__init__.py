"""Automatic gradients: the array functions on Variables, which record what is done to them."""

from .._base.pickling import publish as _publish
from ._functions import (
    avg_pool,
    concatenate,
    conv,
    ctc_loss,
    deconv,
    depth2space,
    leaky_relu,
    linear,
    log_quantize,
    max_pool,
    quantized_linear,
    relu,
    relu6,
    sigmoid,
    softmax_cross_entropy,
    space2depth,
    tanh,
)
from ._grad import grad
from ._variable import Variable

__all__ = [
    "Variable",
    "avg_pool",
    "concatenate",
    "conv",
    "ctc_loss",
    "deconv",
    "depth2space",
    "grad",
    "leaky_relu",
    "linear",
    "log_quantize",
    "max_pool",
    "quantized_linear",
    "relu",
    "relu6",
    "sigmoid",
    "softmax_cross_entropy",
    "space2depth",
    "tanh",
]

_publish(__name__, former_modules=("_gradients",))
