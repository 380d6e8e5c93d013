"""From the arguments of PyTorch's operators to our layers, and to results with its strides.

A plan holds no tensor. It is None wherever PyTorch might do anything but compute a plain layer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .._arrays.devices import HOST
from .._base.dtypes import FLOAT32, FLOAT64
from .._base.types import Shape
from .._ops.layers.conv import ConvLayer, ConvOptions, DeconvOptions, conv_layer, deconv_layer
from .._ops.layers.layer import Pass
from .._ops.op import Kernel
from ._onednn import GAINS, onednn_cycles

_ARITHMETIC = {
    torch.float16: FLOAT32,
    torch.bfloat16: FLOAT32,
    torch.float32: FLOAT32,
    torch.float64: FLOAT64,
}
_MAX_RANK = 5  # PyTorch refuses more spatial axes than three.
_CUDNN_FLAGS = 4  # with which the forward operator's options end
# What Inductor's code allocates with. It takes half the time of torch.empty_strided.
_empty_strided = torch._C._dynamo.guards._empty_strided_cpu


class Step(NamedTuple):
    """One result. Its kernel takes that, then x and w, and then the bias or gy."""

    allocate: Callable[[], Tensor]
    kernel: Kernel


class _Geometry(NamedTuple):
    """The options that both operators have, in their order."""

    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int


def plan_forward(
    x: Tensor, w: Tensor, b: Tensor | None, options: Sequence[Any], algorithm: str
) -> Step | None:
    call = _resolve(x, w, b, _Geometry(*options[:-_CUDNN_FLAGS]), algorithm)
    if call is None or call.pytorch_is_faster(Pass.FORWARD):
        return None
    return Step(call.allocator(call.layer.y_shape), call.layer.kernel(HOST, Pass.FORWARD))


def plan_backward(
    x: Tensor, w: Tensor, gy: Tensor, options: Sequence[Any], algorithm: str
) -> tuple[Step | None, ...] | None:
    """A step for each of the three gradients that is wanted and that we compute."""
    _, *geometry, (wants_x, wants_w, wants_b) = options
    call = _resolve(x, w, None, _Geometry(*geometry), algorithm)
    if call is None or gy.shape != call.layer.y_shape or gy.dtype != x.dtype:
        return None
    layer = call.layer
    input_kernel = layer.kernel(HOST, Pass.BACKWARD_INPUT)
    weight_kernel = layer.kernel(HOST, Pass.BACKWARD_WEIGHT)
    gx = Step(call.allocator(layer.x_shape), lambda gx, x, w, gy: input_kernel(gx, gy, w))
    gw = Step(call.allocator(layer.w_shape), lambda gw, x, w, gy: weight_kernel(gw, gy, x))
    gb = Step(call.allocator(layer.b_shape), lambda gb, x, w, gy: layer.sum_pixels(HOST, gb, gy))
    takes_x = wants_x and not call.pytorch_is_faster(Pass.BACKWARD_INPUT)
    takes_w = wants_w and not call.pytorch_is_faster(Pass.BACKWARD_WEIGHT)
    return gx if takes_x else None, gw if takes_w else None, gb if wants_b else None


@dataclass(frozen=True)
class _Call:
    """A layer, and what PyTorch would do with it."""

    layer: ConvLayer
    dtype: torch.dtype
    is_onednn: bool
    channels_last: bool

    def allocator(self, shape: Shape) -> Callable[[], Tensor]:
        """PyTorch gives all of a layer's results one memory format."""
        axes = range(len(shape))
        order = (0, *axes[2:], 1) if self.channels_last and len(shape) > 1 else axes
        strides, stride = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis], stride = stride, stride * shape[axis]
        return partial(_empty_strided, shape, tuple(strides), self.dtype)

    def pytorch_is_faster(self, which: Pass) -> bool:
        layer = self.layer
        if self.dtype not in GAINS or not self.is_onednn:
            return False
        # The estimates read only the layouts, so these pages are never touched.
        shapes = layer.x_shape, layer.w_shape, layer.y_shape
        x, w, y = (to_dlpack(self.allocator(shape)()) for shape in shapes)
        ours = min(layer.estimates(which, x, w, y).values())
        return onednn_cycles(layer, which, self.dtype, self.channels_last) < ours


def _resolve(
    x: Tensor, w: Tensor, b: Tensor | None, geometry: _Geometry, algorithm: str
) -> _Call | None:
    if x.ndim > _MAX_RANK or w.dtype != x.dtype or (b is not None and b.dtype != x.dtype):
        return None
    try:
        # Our checks come first: this function of PyTorch's has not always made them all.
        layer = _layer(x, w, geometry, algorithm)
        backend = torch._C._select_conv_backend(x, w, b, *geometry)
    except (RuntimeError, ValueError):
        return None
    # oneDNN's transposed backend has no name in Python.
    is_onednn = backend.name in ("Mkldnn", "MkldnnTranspose", "???")
    return _Call(layer, x.dtype, is_onednn, _is_channels_last(x, w, backend))


def _layer(x: Tensor, w: Tensor, geometry: _Geometry, algorithm: str) -> ConvLayer:
    def per_axis(values: list[int]) -> int | Shape:
        return values[0] if len(values) == 1 else tuple(values)

    operands = (_ARITHMETIC[x.dtype],), tuple(x.shape), tuple(w.shape)
    stride, padding, dilation = map(per_axis, geometry[:3])
    options = stride, padding, dilation, geometry.groups
    if geometry.transposed:
        output_padding = per_axis(geometry.output_padding)
        return deconv_layer(*operands, DeconvOptions(*options, output_padding), algorithm)
    if any(geometry.output_padding):
        raise ValueError("output_padding is for transposed layers")
    return conv_layer(*operands, ConvOptions(*options), algorithm)


def _is_channels_last(x: Tensor, w: Tensor, backend: Any) -> bool:
    """The rule by which torch.compile predicts the strides that it then asserts."""
    if x.ndim == 3:  # PyTorch runs a signal as an image of one row, which it puts in C order.
        x, w = x.contiguous().unsqueeze(2), w.unsqueeze(2)
    memory_format = torch._C._conv_determine_backend_memory_format(x, w, backend)
    return bool(memory_format != torch.contiguous_format)
