"""Ops that pick, arrange and sum elements. Each one's gradient is another of them."""

import operator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ..._arguments import show
from ..._devices import Device
from ..._dtypes import (
    FLOAT64,
    DType,
    arithmetic_code,
    arithmetic_type,
    is_complex,
    is_float,
    is_integer,
)
from ..._errors import ShapeError
from ..._types import Array, Shape
from .._specs import Spec, all_channels_last
from .base import Op, Term, View, check_one_device, suits_kernels
from .pointwise import copy, divide
from .pooling import AvgPool, Pooling


@dataclass(frozen=True)
class Slice(View):
    """Each entry of `key` is None for a new axis, a position, or a range of positions."""

    key: tuple[int | range | None, ...]

    name = "slice"

    @classmethod
    def of(cls, shape: Shape, key: Any) -> "Slice":
        entries = [_basic_index(entry) for entry in (key if isinstance(key, tuple) else (key,))]
        np.broadcast_to(0, shape)[tuple(entries)]  # for NumPy's errors
        if ... not in entries:
            entries.append(...)
        rest = len(shape) - sum(entry not in (None, ...) for entry in entries)
        entries[entries.index(...) : entries.index(...) + 1] = [slice(None)] * rest
        lengths = iter(shape)
        return cls(tuple(None if i is None else range(next(lengths))[i] for i in entries))

    def result(self, *operands: Spec) -> Spec:
        (x,) = operands
        steps, shape, strides = iter(x.strides), [], []
        for entry in self.key:
            step = 0 if entry is None else next(steps)
            if not isinstance(entry, int):
                shape.append(1 if entry is None else len(entry))
                strides.append(0 if entry is None else step * entry.step)
        return x.view(shape, strides)

    def view(self, x: Array) -> Array:
        # With the ellipsis, a single element is an array too.
        return x[(*(_as_slice(i) if isinstance(i, range) else i for i in self.key), ...)]

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        (x,) = operands
        is_reversed = any(isinstance(entry, range) and entry.step < 0 for entry in self.key)
        if prod(y.shape) == prod(x.shape) and not is_reversed:
            return Reshape(x.shape)(gy)
        return SliceBackward(self, x.shape)(gy)


def _basic_index(entry: Any) -> Any:
    if entry is None or entry is ... or isinstance(entry, slice):
        return entry
    if isinstance(entry, bool) or not isinstance(entry, (int, np.integer)):
        raise TypeError(
            f"a Variable takes ints, slices, None and ... as indices; got {show(entry)}"
        )
    return operator.index(entry)


def _as_slice(positions: range) -> slice:
    if not positions:
        return slice(0, 0)
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


@dataclass(frozen=True)
class SliceBackward(Op):
    forward: Slice
    shape: Shape

    name = "slice_backward"
    accumulates = True
    follows_operands = True

    def result(self, *operands: Spec) -> Spec:
        (gy,) = operands
        return gy.dense(self.shape, channels_last=gy.ndim == len(self.shape) and bool(gy.leaning()))

    def run(self, device: Device, out: Array, *operands: Array, **options: Any) -> None:
        part = self.forward.view(out)
        if options.get("accumulate"):
            part += operands[0]
        else:
            out[...] = 0
            part[...] = operands[0]

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return self.forward(gy)


@dataclass(frozen=True)
class Transpose(View):
    axes: Shape

    name = "transpose"

    def result(self, *operands: Spec) -> Spec:
        (x,) = operands
        return x.view((x.shape[i] for i in self.axes), (x.strides[i] for i in self.axes))

    def view(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return Transpose(tuple(map(self.axes.index, range(len(self.axes)))))(gy)


@dataclass(frozen=True)
class Reshape(View):
    """In a graph, an operand whose strides allow no view is first copied into C order."""

    shape: Shape

    name = "reshape"

    def strides(self, x: Spec) -> Shape | None:
        """Those of the view, if there is one."""
        if x.size == 0:
            return (0,) * len(self.shape)
        # From the innermost axis out, the new axes use up runs of evenly spaced elements.
        old = [(n, step) for n, step in zip(x.shape, x.strides, strict=True) if n > 1]
        strides, left, step = [], 1, 0
        for length in reversed(self.shape):
            while left % length:
                n, next_step = old.pop()
                if left == 1:
                    step = next_step
                elif next_step != left * step:
                    return None
                left *= n
            strides.append(step)
            left, step = left // length, step * length
        return tuple(reversed(strides))

    def result(self, *operands: Spec) -> Spec:
        (x,) = operands
        if x.size != prod(self.shape):
            raise ShapeError(f"cannot reshape an array of shape {x.shape} into {self.shape}")
        strides = self.strides(x)
        return x.dense(self.shape) if strides is None else x.view(self.shape, strides)

    def view(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return Reshape(operands[0].shape)(gy)


@dataclass(frozen=True)
class Broadcast(View):
    shape: Shape

    name = "broadcast"

    def result(self, *operands: Spec) -> Spec:
        (x,) = operands
        return x.view(self.shape, (0,) * (len(self.shape) - x.ndim) + x.strides)

    def view(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)  # NumPy hands a CuPy array on to CuPy

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return gy


@dataclass(frozen=True)
class Sum(Op):
    """The sum or the mean over `axes`, which are dropped. Long sums are kept in float64."""

    axes: Shape
    dtype: DType
    name: str = "sum"

    def result(self, *operands: Spec) -> Spec:
        (x,) = operands
        return x.dense(tuple(n for i, n in enumerate(x.shape) if i not in self.axes), self.dtype)

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        (x,) = operands
        if self.name == "sum":
            self._sum(device, x, out)
            return
        if _is_small_global_pool(x, self.axes):
            pooling = Pooling.of(x.shape, x.shape[2:], None, 0, 1, False)
            AvgPool(pooling).run(device, out.reshape(pooling.y_shape), x)
            return
        total = out if out.itemsize > 2 else device.empty(out.shape, FLOAT64)
        self._sum(device, x, total)
        count = prod(x.shape[axis] for axis in self.axes)
        device.xp.divide(total, count, out=out, casting="unsafe")

    def _sum(self, device: Device, x: Array, out: Array) -> None:
        kept = [axis for axis in range(x.ndim) if axis not in self.axes and x.shape[axis] != 1]
        channels = x[None].swapaxes(1, kept[0] + 1) if kept else x[None, None]
        if len(kept) <= 1 and suits_kernels(channels, totals := out.reshape(-1)):
            device.kernels.bias_backward(arithmetic_code(x.dtype), channels, totals, False)
        else:
            out[...] = x.sum(self.axes, _widest(out.dtype))

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        shape = operands[0].shape
        if self.name == "mean":
            count = max(prod(shape[axis] for axis in self.axes), 1)
            gy = divide(gy, arithmetic_type(gy.dtype).type(count))  # float16 cannot count far
        return Broadcast(shape)(Reshape(self.kept_shape(shape))(gy))

    def kept_shape(self, shape: Shape) -> Shape:
        """The result's shape, had the axes been kept with length 1."""
        return tuple(1 if axis in self.axes else n for axis, n in enumerate(shape))


def _is_small_global_pool(x: Array, axes: Shape) -> bool:
    is_image = 3 <= x.ndim <= 5 and axes == tuple(range(2, x.ndim)) and is_float(x.dtype)
    return is_image and 0 < prod(x.shape[2:]) <= 1024


def _widest(dtype: DType) -> DType:
    return dtype if is_integer(dtype) else np.dtype(complex) if is_complex(dtype) else FLOAT64


@dataclass(frozen=True)
class Concatenate(Op):
    axis: int
    bounds: Shape  # where each operand starts along the axis, and where the last one ends
    placed: Shape = ()  # the operands that the compiler has had written where they belong

    name = "concatenate"
    follows_operands = True

    def result(self, *operands: Spec) -> Spec:
        check_one_device(self.name, *operands)
        shape = list(operands[0].shape)
        shape[self.axis] = self.bounds[-1]
        dtype = np.result_type(*{operand.dtype for operand in operands})
        return operands[0].dense(tuple(shape), dtype, all_channels_last(operands, len(shape)))

    def _part(self, index: int) -> tuple[slice, ...]:
        return (slice(None),) * self.axis + (slice(*self.bounds[index : index + 2]),)

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        for index, operand in enumerate(operands):
            if index not in self.placed:
                copy(device, operand, out[self._part(index)])

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return Slice.of(gy.shape, self._part(index))(gy)
