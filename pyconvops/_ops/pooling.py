"""Max and average pooling, and their gradients."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.arguments import as_bool, check_shape
from .._base.dtypes import FLOAT64, DType, arithmetic_code, arithmetic_type, is_integer, result_type
from .._base.geometry import Window
from .._base.types import Array, Shape
from .copies import as_float
from .op import Call, ImageOp, MultiOp, Term, check_one_device, check_real
from .pool_windows import pool_window


class PoolProblem(NamedTuple):
    """PoolProblem of csrc/core/pool_problem.h."""

    arithmetic: int
    count_padding: bool
    window: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape


class Pooling(NamedTuple):
    """A pool's resolved arguments."""

    planes: Shape  # the batch and the channels
    window: Window
    count_padding: bool = False

    @classmethod
    def of(
        cls,
        shape: Shape,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: Any = False,
        count_include_pad: Any = False,
        name: str = "x",
    ) -> "Pooling":
        """For data of this shape, which errors call `name`."""
        window = pool_window(name, shape, kernel_size, stride, padding, dilation, ceil_mode)
        return cls(shape[:2], window, as_bool("count_include_pad", count_include_pad))

    @property
    def x_shape(self) -> Shape:
        return self.planes + self.window.inputs

    @property
    def y_shape(self) -> Shape:
        return self.planes + self.window.outputs

    def problem(self, *dtypes: DType) -> PoolProblem:
        window = self.window
        return PoolProblem(
            arithmetic=arithmetic_code(arithmetic_type(*dtypes)),
            count_padding=self.count_padding,
            window=window.taps,
            stride=window.stride,
            dilation=window.dilation,
            before=window.before,
            after=window.after,
        )


def max_pool_backward(pooling: Pooling, gy: Term, x: Term) -> Call:
    arithmetic = arithmetic_type(gy.dtype, x.dtype)
    op = MaxPoolBackward(pooling, result_type(x.dtype, arithmetic))
    if is_integer(x.dtype) and x.dtype.itemsize > 2:
        arithmetic = FLOAT64  # in float32, large integers would tie
    return op(as_float(gy, arithmetic), as_float(x, arithmetic))


@dataclass(frozen=True)
class Pool(ImageOp):
    pooling: Pooling

    only_calls_kernels = True

    def wants_dense(self, index: int) -> bool:
        return True

    def _check(self, name: str, operand: Spec, shape: Shape) -> None:
        """Only max_pool's kernel takes integers. A Variable's data may have been replaced."""
        check_real(self.name, operand)
        check_shape(name, operand.shape, shape)
        if is_integer(operand.dtype) and not isinstance(self, MaxPool):
            raise TypeError(f"{name} of {self.name} has been given dtype {operand.dtype}")


def _like(first: Spec, shape: Shape, dtype: DType | None = None) -> Spec:
    return first.dense(shape, dtype, channels_last=first.is_channels_last)


class MaxPool(Pool):
    name = "max_pool"
    kernels_take_integers = True
    holds_sizes = True

    def result(self, x: Spec) -> Spec:
        self._check("x", x, self.pooling.x_shape)
        return _like(x, self.pooling.y_shape)

    def run(self, device: Device, y: Array, x: Array) -> None:
        device.kernels.max_pool(self.pooling.problem(x.dtype), x, y)

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        return max_pool_backward(self.pooling, gy, x)


@dataclass(frozen=True)
class MaxPoolBackward(Pool):
    dtype: DType

    name = "max_pool_backward"
    accumulates = True

    def result(self, gy: Spec, x: Spec) -> Spec:
        check_one_device(self.name, gy, x)
        self._check("gy", gy, self.pooling.y_shape)
        self._check("x", x, self.pooling.x_shape)
        return _like(gy, x.shape, self.dtype)

    def run(self, device: Device, gx: Array, gy: Array, x: Array, accumulate: bool = False) -> None:
        device.kernels.max_pool_backward(
            self.pooling.problem(gy.dtype, x.dtype), gy, x, gx, accumulate
        )

    def gradient(self, index: int, ggx: Term, gx: Term, gy: Term, x: Term) -> Term:
        return MaxPoolSelect(self.pooling)(ggx, x) if index == 0 else None


@dataclass(frozen=True)
class FindMaxima(Pool, MultiOp):
    """The maxima, and the tap at which each window has its own. Only the compiler makes it."""

    name = "max_pool"
    result_count = 2

    def results(self, x: Spec) -> tuple[Spec, ...]:
        return (_like(x, self.pooling.y_shape),) * 2

    def run(self, device: Device, y: Array, taps: Array, x: Array) -> None:
        device.kernels.find_maxima(self.pooling.problem(x.dtype), x, y, taps)


class AddAtMaxima(Pool):
    """MaxPoolBackward, from the taps that FindMaxima has noted, which lie as `gy` does."""

    name = "max_pool_backward"

    def result(self, gy: Spec, taps: Spec) -> Spec:
        return _like(gy, self.pooling.x_shape)

    def run(self, device: Device, gx: Array, gy: Array, taps: Array) -> None:
        device.kernels.add_at_maxima(self.pooling.problem(gy.dtype), gy, taps, gx)


class MaxPoolSelect(Pool):
    """`values` where each window of `x` has its first maximum: the adjoint of MaxPoolBackward."""

    name = "max_pool_select"
    holds_sizes = True

    def result(self, values: Spec, x: Spec) -> Spec:
        check_one_device(self.name, values, x)
        self._check("values", values, self.pooling.x_shape)
        self._check("x", x, self.pooling.x_shape)
        return _like(values, self.pooling.y_shape)

    def run(self, device: Device, y: Array, values: Array, x: Array) -> None:
        device.kernels.max_pool_select(self.pooling.problem(values.dtype, x.dtype), values, x, y)

    def gradient(self, index: int, gy: Term, y: Term, values: Term, x: Term) -> Term:
        return MaxPoolBackward(self.pooling, values.dtype)(gy, x) if index == 0 else None


class AvgPool(Pool):
    name = "avg_pool"
    holds_sizes = True

    def result(self, x: Spec) -> Spec:
        self._check("x", x, self.pooling.x_shape)
        return _like(x, self.pooling.y_shape)

    def run(self, device: Device, y: Array, x: Array) -> None:
        device.kernels.avg_pool(self.pooling.problem(x.dtype), x, y)

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        return AvgPoolBackward(self.pooling)(gy)


class AvgPoolBackward(Pool):
    name = "avg_pool_backward"
    accumulates = True

    def result(self, gy: Spec) -> Spec:
        self._check("gy", gy, self.pooling.y_shape)
        return _like(gy, self.pooling.x_shape)

    def run(self, device: Device, gx: Array, gy: Array, accumulate: bool = False) -> None:
        device.kernels.avg_pool_backward(self.pooling.problem(gy.dtype), gy, gx, accumulate)

    def gradient(self, index: int, ggx: Term, gx: Term, gy: Term) -> Term:
        return AvgPool(self.pooling)(ggx)
