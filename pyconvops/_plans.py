"""Plans: a layer's arguments, checked and resolved once, and how its passes reach the kernels.

A plan holds no arrays. Its four passes check nothing: they take float arrays of the plan's shapes
on one device, and write to one that overlaps no other.
"""

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from ._activations import NO_ACTIVATION, Activation
from ._devices import Device
from ._dtypes import DType, arithmetic_code, arithmetic_type, is_float, is_integer
from ._types import Array, Shape

# bias, residual, activation, accumulate
Epilogue: TypeAlias = tuple[Array, Array, Activation, bool]

STORE: Epilogue = (None, None, NO_ACTIVATION, False)
ADD: Epilogue = (None, None, NO_ACTIVATION, True)


class Primitive(IntEnum):
    """Shortcuts::Primitive of csrc/bindings/shortcuts.h."""

    FORWARD = 0
    BACKWARD_INPUT = 1
    BACKWARD_WEIGHT = 2
    BACKWARD_WEIGHT_SWAPPED = 3


class Problem(NamedTuple):
    """ConvProblem of csrc/core/problem.h."""

    arithmetic: int
    groups: int = 1
    padding_mode: int = 0
    direct: bool = False
    log_quantize: bool = False
    stride: Shape = ()
    dilation: Shape = ()
    before: Shape = ()
    after: Shape = ()


class Plan:
    """The passes of a convolution. Deconvolution and linear map theirs onto these.

    `dtypes` are those of the data, the weights and the output's gradient, as far as the call has
    them. `options` are fields of `Problem`.
    """

    has_spatial_axes = True
    # The one primitive that each of the first three passes comes to, if it is that simple.
    primitives: tuple[Primitive, ...] = (
        Primitive.FORWARD,
        Primitive.BACKWARD_INPUT,
        Primitive.BACKWARD_WEIGHT,
    )

    def __init__(
        self,
        x_shape: Shape,
        w_shape: Shape,
        y_shape: Shape,
        channels: int,
        dtypes: tuple[DType, ...],
        **options: Any,
    ) -> None:
        self.x_shape, self.w_shape, self.y_shape = x_shape, w_shape, y_shape
        self.b_shape = (channels,)
        self.dtypes = dtypes
        self.arithmetic = arithmetic_type(*dtypes)
        self.all_floats = all(map(is_float, dtypes))
        if sum(map(is_integer, dtypes)) >= 2:
            options["direct"] = True
        self.problem = Problem(arithmetic_code(self.arithmetic), **options)

    def forward(
        self, device: Device, x: Array, w: Array, y: Array, epilogue: Epilogue, prepared: Any = None
    ) -> None:
        device.kernels.conv_forward(self.problem, x, w, y, epilogue, prepared)

    def backward_input(
        self,
        device: Device,
        gy: Array,
        w: Array,
        gx: Array,
        epilogue: Epilogue,
        prepared: Any = None,
    ) -> None:
        device.kernels.conv_backward_input(self.problem, gy, w, gx, epilogue, prepared)

    def backward_weight(
        self, device: Device, gy: Array, x: Array, gw: Array, accumulate: bool
    ) -> None:
        device.kernels.conv_backward_weight(self.problem, gy, x, gw, accumulate)

    def backward_bias(self, device: Device, gy: Array, gb: Array, accumulate: bool) -> None:
        device.kernels.bias_backward(self.problem.arithmetic, gy, gb, accumulate)
