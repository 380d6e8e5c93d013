"""Ops that pick elements by arrays of indices. They run in NumPy, as steps of a plan."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._arrays.device import Device
from ..._arrays.specs import Spec
from ..._base.dtypes import DType, arithmetic_type, is_float
from ..._base.types import Array, Shape
from ..._ops.op import Op
from ...autograd import Variable
from ...autograd._variable import evaluate
from .operands import Table, axis_of, ints, number, require


@dataclass(frozen=True)
class InNumPy(Op):
    """``function(*operands, *options)``, whose result has this shape and dtype."""

    name: str
    function: Callable[..., Array]
    options: tuple[Any, ...]
    shape: Shape
    dtype: DType

    holds_sizes = True

    def result(self, first: Spec, *_: Spec) -> Spec:
        return first.dense(self.shape, self.dtype)

    def run(self, device: Device, out: Array, *operands: Array) -> None:
        try:
            out[...] = self.function(*operands, *self.options)
        except IndexError as error:
            raise ValueError(f"{self.name} has been given a bad index: {error}") from None


def _gather(x: Variable, indices: Variable, *, axis: int = 0) -> Variable:
    axis = axis_of(x, axis)
    if indices.ndim == 0 and number(indices) is not None:
        return x[(*(slice(None),) * axis, *ints(indices))]
    shape = *x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]
    return evaluate(InNumPy("gather", np.take, (axis,), shape, x.dtype)(x, indices))


def _gather_elements(x: Variable, indices: Variable, *, axis: int = 0) -> Variable:
    axis = axis_of(x, axis)
    x = x[tuple(slice(None if i == axis else n) for i, n in enumerate(indices.shape))]
    op = InNumPy("gather_elements", np.take_along_axis, (axis,), indices.shape, x.dtype)
    return evaluate(op(x, indices))


def _picked(x: Array, indices: Array) -> Array:
    return x[tuple(np.moveaxis(indices, -1, 0))]


def _gather_nd(x: Variable, indices: Variable, *, batch_dims: int = 0) -> Variable:
    require(batch_dims == 0)
    shape = *indices.shape[:-1], *x.shape[indices.shape[-1] :]
    return evaluate(InNumPy("gather_nd", _picked, (), shape, x.dtype)(x, indices))


def _assigned(x: Array, indices: Array, updates: Array) -> Array:
    y = np.array(x)
    y[tuple(np.moveaxis(indices, -1, 0))] = updates
    return y


def _scatter_nd(
    x: Variable, indices: Variable, updates: Variable, *, reduction: str = "none"
) -> Variable:
    require(reduction == "none")
    return evaluate(InNumPy("scatter_nd", _assigned, (), x.shape, x.dtype)(x, indices, updates))


def _cumsum(x: Variable, axis: Variable, *, exclusive: int = 0, reverse: int = 0) -> Variable:
    require(not (exclusive or reverse))
    options = axis_of(x, *ints(axis)), arithmetic_type(x.dtype) if is_float(x.dtype) else x.dtype
    return evaluate(InNumPy("cumsum", np.cumsum, options, x.shape, x.dtype)(x))


TABLE: Table = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    "CumSum": _cumsum,
}
