"""A layer's passes in each library, as calls without arguments. Each call allocates its result."""

from functools import partial

import numpy as np
import torch

import pyconvops as co

from .layers import Layer
from .runtimes import on_onnx_runtime, onnx_file
from .timing import Call


def our_passes(layer: Layer, x, w, gy, **options) -> dict[str, Call]:
    """On NumPy or CuPy arrays."""
    if layer.op == "linear":
        return {
            "forward": partial(co.linear, x, w),
            "input": lambda: co.linear_backward(gy, x, w, wrt=("x",)).x,
            "weight": lambda: co.linear_backward(gy, x, w, wrt=("w",)).w,
        }

    def call(suffix: str, *arguments) -> Call:
        return partial(getattr(co, layer.op + suffix), *arguments, **layer.geometry, **options)

    return {
        "forward": call("", x, w),
        "input": call("_backward_input", gy, w, x.shape),
        "weight": call("_backward_weight", gy, x, w.shape),
    }


def _in_order(tensor: torch.Tensor, order: str) -> torch.Tensor:
    """PyTorch tells the order from the strides, those of axes of length 1 too."""
    last = torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d
    layout = last if order == "last" else torch.contiguous_format
    strides = torch.empty(tensor.shape, device="meta", memory_format=layout).stride()
    return tensor.contiguous(memory_format=layout).as_strided(tensor.shape, strides)


def torch_passes(layer: Layer, x, w, gy, order: str) -> dict[str, Call]:
    """On the same memory, but for weights that must be made channels-last.

    1-D layers run as 2-D ones of height 1, since PyTorch has no channels-last form of them.
    """
    x, w, gy = map(torch.from_dlpack, (x, w, gy))
    if layer.op == "linear":
        return {
            "forward": partial(torch.nn.functional.linear, x, w),
            "input": partial(torch.mm, gy, w),
            "weight": partial(torch.mm, gy.T, x),
        }
    stride, padding, dilation = layer.stride, layer.padding, layer.dilation
    if len(layer.size) == 1:
        x, w, gy = (tensor.unsqueeze(2) for tensor in (x, w, gy))
        stride, padding, dilation = (1, *stride), (0, *padding), (1, *dilation)
    x, w, gy = (_in_order(tensor, order) for tensor in (x, w, gy))
    geometry = (stride, padding, dilation, layer.op == "deconv", (0,) * len(stride), layer.groups)
    backward = partial(torch.ops.aten.convolution_backward.default, gy, x, w, None, *geometry)
    return {
        "forward": partial(torch.convolution, x, w, None, *geometry),
        "input": lambda: backward((True, False, False))[0],
        "weight": lambda: backward((False, True, False))[1],
    }


def onnxruntime_forward(layer: Layer, x: np.ndarray, w: np.ndarray) -> Call:
    """A model of one node. Its weights are constants, so it packs them before it is timed."""
    from onnx import helper, numpy_helper

    if layer.op == "linear":
        node = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)
    else:
        node = helper.make_node(
            "Conv" if layer.op == "conv" else "ConvTranspose",
            ["x", "w"],
            ["y"],
            strides=layer.stride,
            pads=layer.padding * 2,
            dilations=layer.dilation,
            group=layer.groups,
        )
    file = onnx_file([node], [numpy_helper.from_array(w, "w")], x.shape, "y", layer.y_shape)
    return partial(on_onnx_runtime(file), x)
