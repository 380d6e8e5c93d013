"""A layer's arguments, checked and resolved once, and how its passes reach the kernels."""

from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import ClassVar, NamedTuple

from ..._arrays.device import Device
from ..._arrays.specs import Spec
from ..._base.activations import NO_ACTIVATION, Activation
from ..._base.arguments import check_shape
from ..._base.dtypes import DType, is_complex, is_integer
from ..._base.types import Array, Shape
from ..._cpu import SharedWeights, conv_candidates
from ..op import Kernel, check_one_device


class Pass(IntEnum):
    """Pass of csrc/core/problem.h."""

    FORWARD = 0
    BACKWARD_INPUT = 1
    BACKWARD_WEIGHT = 2

    @property
    def roles(self) -> tuple[str, str, str]:
        """What the result and the two operands are shaped like."""
        return (("y", "x", "w"), ("x", "y", "w"), ("w", "y", "x"))[self]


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


def needs_direct_sums(dtypes: tuple[DType, ...]) -> bool:
    """Two integer operands are promised an exact result, which no transform gives."""
    return sum(map(is_integer, dtypes)) >= 2


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A convolution. Deconvolution and linear map their passes onto its three."""

    has_spatial_axes: ClassVar[bool] = True
    w_output_axis: ClassVar[int] = 0  # along which the weights have their output channels

    name: str
    x_shape: Shape
    w_shape: Shape
    y_shape: Shape
    arithmetic: DType
    problem: Problem
    is_complex: bool = False  # whether any operand or result may be
    mask_saturated: bool = False  # whether gradients are zero where an operand is beyond ±1

    @property
    def channel_axis(self) -> int:
        return 1 if self.has_spatial_axes else len(self.y_shape) - 1

    @property
    def pixel_axes(self) -> Shape:
        """The axes of the result along which the bias repeats."""
        return tuple(axis for axis in range(len(self.y_shape)) if axis != self.channel_axis)

    @property
    def b_shape(self) -> Shape:
        return (self.y_shape[self.channel_axis],)

    @property
    def longest_sum(self) -> int:
        """The most products that one output has."""
        return prod(self.w_shape[1:])

    @property
    def flattens_images(self) -> bool:
        return False

    @property
    def wants_c_order(self) -> bool:
        """Whether reordering channels-last data costs less than reading it."""
        return False

    def check(self, **operands: Spec) -> None:
        """The kernels check nothing, and a Variable's data may have been replaced."""
        check_one_device(self.name, *operands.values())
        for name, operand in operands.items():
            check_shape(name, operand.shape, getattr(self, f"{name.removeprefix('g')}_shape"))
            if is_integer(operand.dtype) or (is_complex(operand.dtype) and not self.is_complex):
                raise TypeError(f"{name} of {self.name} has been given dtype {operand.dtype}")

    def kernel(
        self,
        device: Device,
        which: Pass,
        activation: Activation = NO_ACTIVATION,
        accumulate: bool = False,
        shared_weights: SharedWeights | None = None,
    ) -> Kernel:
        """A pass on real arrays, as ``kernel(result, first, second, bias=None, residual=None)``.

        On the CPU it keeps its plan from one call to the next. That of an eight-bit layer takes
        all the fields of `Int8Operands` after the result.
        """
        kernels = device.kernels
        kernel: Kernel = (
            kernels.int8_kernel(self.problem, which, activation, shared_weights)
            if is_integer(self.arithmetic)
            else kernels.conv_kernel(self.problem, which, activation, accumulate, shared_weights)
        )
        return kernel

    def sum_pixels(self, device: Device, gb: Array, gy: Array, accumulate: bool = False) -> None:
        """The gradient of the bias, for real arrays."""
        terms = self.bias_gradient_view(device, gy)
        device.kernels.bias_backward(self.problem.arithmetic, terms, gb, accumulate)

    def bias_gradient_view(self, device: Device, gy: Array) -> Array:
        """`gy` with its channels along axis 1."""
        return gy

    def estimates(
        self, which: Pass, x: Array, w: Array, y: Array, constant_weights: bool = False
    ) -> dict[str, float]:
        """The CPU's algorithms for a pass, the cheapest first, with their cycles on one core."""
        return conv_candidates(self.problem, which, x, w, y, constant_weights)
