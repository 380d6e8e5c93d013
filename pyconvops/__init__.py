"""Convolution kernels for NumPy and CuPy arrays, without the framework."""

from . import _runtime
from ._conv import conv, conv_backward, conv_backward_input, conv_backward_weight, conv_output_shape
from ._deconv import (
    deconv,
    deconv_backward,
    deconv_backward_input,
    deconv_backward_weight,
    deconv_output_shape,
)
from ._errors import ShapeError
from ._layers import Gradients
from ._linear import linear, linear_backward
from ._runtime import config, get_num_threads, set_num_threads
from ._version import __version__ as __version__

__all__ = [
    "Gradients",
    "ShapeError",
    "config",
    "conv",
    "conv_backward",
    "conv_backward_input",
    "conv_backward_weight",
    "conv_output_shape",
    "deconv",
    "deconv_backward",
    "deconv_backward_input",
    "deconv_backward_weight",
    "deconv_output_shape",
    "get_num_threads",
    "linear",
    "linear_backward",
    "set_num_threads",
]

_runtime.start()
