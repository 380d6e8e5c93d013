"""Convolution kernels for NumPy and CuPy arrays, without the framework."""

import typing as _typing

from . import _location

if not _location.is_built():
    __path__[:] = [_location.installed_copy()]

from ._base import lazy as _lazy
from ._base import pickling as _pickling
from ._base.errors import ShapeError
from ._functions import runtime as _runtime
from ._functions.runtime import config, get_num_threads, set_num_threads
from ._version import __version__ as __version__

__all__ = [
    "Gradients",
    "LogWeights",
    "Quantized",
    "ShapeError",
    "avg_pool",
    "avg_pool_backward",
    "config",
    "conv",
    "conv_backward",
    "conv_backward_input",
    "conv_backward_weight",
    "conv_output_shape",
    "ctc_loss",
    "ctc_loss_and_grad",
    "ctc_loss_backward",
    "deconv",
    "deconv_backward",
    "deconv_backward_input",
    "deconv_backward_weight",
    "deconv_output_shape",
    "depth2space",
    "get_num_threads",
    "int8_conv",
    "int8_deconv",
    "int8_linear",
    "linear",
    "linear_backward",
    "log_quantize",
    "log_quantize_backward",
    "max_pool",
    "max_pool_backward",
    "pack_log_weights",
    "quantize",
    "quantized_linear",
    "quantized_linear_backward",
    "set_num_threads",
    "space2depth",
]

if _typing.TYPE_CHECKING:
    from ._functions.conv import (
        conv,
        conv_backward,
        conv_backward_input,
        conv_backward_weight,
        conv_output_shape,
    )
    from ._functions.ctc import ctc_loss, ctc_loss_and_grad, ctc_loss_backward
    from ._functions.deconv import (
        deconv,
        deconv_backward,
        deconv_backward_input,
        deconv_backward_weight,
        deconv_output_shape,
    )
    from ._functions.gradients import Gradients
    from ._functions.int8 import int8_conv, int8_deconv, int8_linear
    from ._functions.linear import linear, linear_backward
    from ._functions.log_weights import LogWeights, pack_log_weights
    from ._functions.pool import avg_pool, avg_pool_backward, max_pool, max_pool_backward
    from ._functions.quantize import log_quantize, log_quantize_backward
    from ._functions.quantized import Quantized, quantize
    from ._functions.quantized_linear import quantized_linear, quantized_linear_backward
    from ._functions.rearrange import depth2space, space2depth
else:
    __getattr__, __dir__ = _lazy.load_on_first_use(
        __name__,
        {
            "._functions.conv": (
                *("conv", "conv_backward", "conv_backward_input", "conv_backward_weight"),
                "conv_output_shape",
            ),
            "._functions.ctc": ("ctc_loss", "ctc_loss_and_grad", "ctc_loss_backward"),
            "._functions.deconv": (
                *("deconv", "deconv_backward", "deconv_backward_input", "deconv_backward_weight"),
                "deconv_output_shape",
            ),
            "._functions.gradients": ("Gradients",),
            "._functions.int8": ("int8_conv", "int8_deconv", "int8_linear"),
            "._functions.linear": ("linear", "linear_backward"),
            "._functions.log_weights": ("LogWeights", "pack_log_weights"),
            "._functions.pool": ("avg_pool", "avg_pool_backward", "max_pool", "max_pool_backward"),
            "._functions.quantize": ("log_quantize", "log_quantize_backward"),
            "._functions.quantized": ("Quantized", "quantize"),
            "._functions.quantized_linear": ("quantized_linear", "quantized_linear_backward"),
            "._functions.rearrange": ("depth2space", "space2depth"),
        },
    )

_pickling.publish(
    __name__,
    former_modules=(
        *("_conv", "_ctc", "_deconv", "_linear", "_log_weights", "_pool", "_quantize"),
        *("_quantized_linear", "_rearrange", "_runtime"),
    ),
)
_runtime.start()
