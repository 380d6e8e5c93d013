"""Sums, means and maxima along some axes, and softmax."""

from collections.abc import Callable
from dataclasses import dataclass

from ... import autograd as ag
from ..._arrays.device import Device
from ..._arrays.specs import Spec
from ..._base.dtypes import arithmetic_type, is_float
from ..._base.types import Array, Shape
from ..._ops.elementwise import Operation
from ..._ops.formula import IDENTITY
from ..._ops.op import Op
from ...autograd import Variable
from ...autograd._variable import evaluate
from .elementwise import ufunc
from .operands import Table, Translation, axis_of, cast, ints, require, require_floats


@dataclass(frozen=True)
class _Maximum(Op):
    """Along `axes`, which are kept with length 1."""

    axes: Shape

    name = "maximum"
    only_calls_kernels = True
    follows_operands = True

    def result(self, x: Spec) -> Spec:
        shape = tuple(1 if axis in self.axes else n for axis, n in enumerate(x.shape))
        return x.dense(shape, channels_last=x.is_channels_last)

    def run(self, device: Device, out: Array, x: Array) -> None:
        if is_float(x.dtype):
            IDENTITY.fold(device, out, [x], Operation.MAXIMUM)
        else:
            x.max(self.axes, out, keepdims=True)


def largest(x: Variable, axes: Shape) -> Variable:
    require(0 not in x.shape)
    return evaluate(_Maximum(axes)(x))


def _smallest(x: Variable, axes: Shape) -> Variable:
    require_floats(x)
    return -largest(-x, axes)


def _sum(x: Variable, axes: Shape) -> Variable:
    return cast(x.sum(axes, keepdims=True), x.dtype)


def _mean(x: Variable, axes: Shape) -> Variable:
    require(is_float(x.dtype) and 0 not in x.shape)
    return x.mean(axes, keepdims=True)


def norm(x: Variable, axes: Shape, p: int) -> Variable:
    require_floats(x)
    wide = cast(x, arithmetic_type(x.dtype))  # Squares soon overflow in float16.
    return cast(_sum(ufunc("absolute", wide) ** p, axes) ** (1 / p), x.dtype)


def _reduction(keeping_axes: Callable[[Variable, Shape], Variable]) -> Translation:
    def translation(
        x: Variable,
        axes: Variable | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Variable:
        chosen = () if axes is None else tuple(sorted({axis_of(x, axis) for axis in ints(axes)}))
        chosen = chosen or (() if noop_with_empty_axes else tuple(range(x.ndim)))
        y = keeping_axes(x, chosen)
        return y if keepdims else y.reshape([n for i, n in enumerate(x.shape) if i not in chosen])

    return translation


def _below_peak(x: Variable, axis: int) -> tuple[Variable, Shape]:
    """How far each value lies below the largest along the axis, so that exp cannot overflow."""
    require_floats(x)
    axes, wide = (axis_of(x, axis),), cast(x, arithmetic_type(x.dtype))
    return wide if 0 in x.shape else wide - largest(wide, axes), axes


def _softmax(x: Variable, *, axis: int = -1) -> Variable:
    """Spelled out, it takes each exponential once and needs no Python."""
    below, axes = _below_peak(x, axis)
    weights = ag.exp(below)
    return cast(weights / _sum(weights, axes), x.dtype)


def _log_softmax(x: Variable, *, axis: int = -1) -> Variable:
    below, axes = _below_peak(x, axis)
    return cast(below - ag.log(_sum(ag.exp(below), axes)), x.dtype)


TABLE: Table = {
    "ReduceSum": _reduction(_sum),
    "ReduceMean": _reduction(_mean),
    "ReduceMax": _reduction(largest),
    "ReduceMin": _reduction(_smallest),
    "ReduceSumSquare": _reduction(lambda x, axes: _sum(x * x, axes)),
    "ReduceL1": _reduction(lambda x, axes: norm(x, axes, 1)),
    "ReduceL2": _reduction(lambda x, axes: norm(x, axes, 2)),
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
}
