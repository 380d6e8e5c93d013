"""Ops on windows and blocks of pixels: the pools, space2depth and depth2space."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import _rearrange
from ..._arguments import check_shape
from ..._devices import Device
from ..._dtypes import FLOAT64, DType, arithmetic_type, is_integer
from ..._geometry import Window
from ..._pool import _problem as pool_problem
from ..._pool_windows import pool_window
from ..._types import Array, Shape
from .._specs import Spec
from .base import Op, Term, check_one_device, check_real
from .pointwise import Cast


class Pooling(NamedTuple):
    """A pool's resolved arguments."""

    x_shape: Shape
    y_shape: Shape
    window: Window
    count_padding: bool

    @classmethod
    def of(cls, x_shape: Shape, *geometry: Any, count_padding: bool = False) -> "Pooling":
        """`geometry` is the kernel size, the stride, the padding, the dilation and ceil_mode."""
        window = pool_window("x", x_shape, *geometry)
        return cls(x_shape, x_shape[:2] + window.outputs, window, count_padding)

    def problem(self, arithmetic: DType) -> tuple[Any, ...]:
        return pool_problem(arithmetic, self.window, self.count_padding)


class ImageOp(Op):
    makes_image = True

    def is_image(self, index: int) -> bool:
        return True


@dataclass(frozen=True)
class Pool(ImageOp):
    """Runs the kernel of its name. Only that of max_pool takes integers."""

    pooling: Pooling

    # Whether each operand, and then the result, is shaped like x or like y.
    roles = "xy"

    def wants_dense(self, index: int) -> bool:
        return True

    def result(self, *operands: Spec) -> Spec:
        check_real(self.name, *operands)
        check_one_device(self.name, *operands)
        *shapes, shape = (getattr(self.pooling, f"{role}_shape") for role in self.roles)
        for operand, expected in zip(operands, shapes, strict=True):
            check_shape(f"an operand of {self.name}", operand.shape, expected)
            if is_integer(operand.dtype) and not isinstance(self, MaxPool):
                raise TypeError(f"an operand of {self.name} has been given dtype {operand.dtype}")
        return operands[0].dense(shape, channels_last=operands[0].is_channels_last)

    def run(self, device: Device, out: Array, *operands: Array, **options: Any) -> None:
        problem = self.pooling.problem(arithmetic_type(*(array.dtype for array in operands)))
        accumulate = [options.get("accumulate", False)] if self.accumulates else []
        getattr(device.kernels, self.name)(problem, *operands, out, *accumulate)


class MaxPool(Pool):
    name = "max_pool"

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        (x,) = operands
        return MaxPoolBackward(self.pooling)(gy, Cast(FLOAT64)(x) if is_integer(x.dtype) else x)


class MaxPoolBackward(Pool):
    """(gy, x)"""

    name = "max_pool_backward"
    roles = "yxx"
    accumulates = True

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return MaxPoolSelect(self.pooling)(gy, operands[1]) if index == 0 else None


class MaxPoolSelect(Pool):
    """(values, x): the values where x has its maxima."""

    name = "max_pool_select"
    roles = "xxy"

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return MaxPoolBackward(self.pooling)(gy, operands[1]) if index == 0 else None


class AvgPool(Pool):
    name = "avg_pool"

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return AvgPoolBackward(self.pooling)(gy)


class AvgPoolBackward(Pool):
    name = "avg_pool_backward"
    roles = "yx"
    accumulates = True

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return AvgPool(self.pooling)(gy)


@dataclass(frozen=True)
class Rearrange(ImageOp):
    name: str  # space2depth or depth2space
    r: int
    order: str

    def result(self, *operands: Spec) -> Spec:
        (x,) = operands
        shape = getattr(_rearrange, f"{self.name}_shape")(x.shape, self.r)
        return x.dense(shape, channels_last=x.is_channels_last)

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        getattr(_rearrange, self.name)(*operands, self.r, order=self.order, out=out)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        inverse = "depth2space" if self.name == "space2depth" else "space2depth"
        return Rearrange(inverse, self.r, self.order)(gy)
