"""Ops that pick and arrange elements. Each one's gradient is another of them."""

import operator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from .._arrays.device import Device
from .._arrays.specs import Spec, all_channels_last
from .._base.arguments import show
from .._base.errors import ShapeError
from .._base.types import Array, Shape
from .copies import copy
from .op import Op, Term, View, check_one_device


@dataclass(frozen=True)
class Slice(View):
    """Each entry of `key` is None for a new axis, a position, or a range of positions."""

    key: tuple[int | range | None, ...]

    name = "slice"
    holds_sizes = True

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

    def result(self, x: Spec) -> Spec:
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

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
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

    def result(self, gy: Spec) -> Spec:
        return gy.dense(
            self.shape,
            channels_last=gy.ndim == len(self.shape) and bool(gy.prefers_channels_last()),
        )

    def run(self, device: Device, gx: Array, gy: Array, accumulate: bool = False) -> None:
        part = self.forward.view(gx)
        if accumulate:
            part += gy
        else:
            gx[...] = 0
            part[...] = gy

    def gradient(self, index: int, ggx: Term, gx: Term, gy: Term) -> Term:
        return self.forward(ggx)


@dataclass(frozen=True)
class Transpose(View):
    axes: Shape

    name = "transpose"

    def result(self, x: Spec) -> Spec:
        return x.view((x.shape[i] for i in self.axes), (x.strides[i] for i in self.axes))

    def view(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        return Transpose(tuple(map(self.axes.index, range(len(self.axes)))))(gy)


@dataclass(frozen=True)
class Reshape(View):
    """In a graph, an operand whose strides allow no view is first copied into C order."""

    shape: Shape

    name = "reshape"
    holds_sizes = True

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

    def result(self, x: Spec) -> Spec:
        if x.size != prod(self.shape):
            raise ShapeError(f"cannot reshape an array of shape {x.shape} into {self.shape}")
        strides = self.strides(x)
        return x.dense(self.shape) if strides is None else x.view(self.shape, strides)

    def view(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        return Reshape(x.shape)(gy)


@dataclass(frozen=True)
class Broadcast(View):
    shape: Shape

    name = "broadcast"
    holds_sizes = True

    def result(self, x: Spec) -> Spec:
        return x.view(self.shape, (0,) * (len(self.shape) - x.ndim) + x.strides)

    def view(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)  # NumPy hands a CuPy array on to CuPy

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        return gy


@dataclass(frozen=True)
class Concatenate(Op):
    axis: int
    bounds: Shape  # where each operand starts along the axis, and where the last one ends
    placed: Shape = ()  # the operands that the compiler has had written where they belong

    name = "concatenate"
    holds_sizes = True
    only_calls_kernels = True
    follows_operands = True

    def result(self, *operands: Spec) -> Spec:
        check_one_device(self.name, *operands)
        shape = list(operands[0].shape)
        shape[self.axis] = self.bounds[-1]
        dtype = np.result_type(*{operand.dtype for operand in operands})
        return operands[0].dense(tuple(shape), dtype, all_channels_last(operands, len(shape)))

    def _part(self, index: int) -> tuple[slice, ...]:
        return (slice(None),) * self.axis + (slice(*self.bounds[index : index + 2]),)

    def run(self, device: Device, out: Array, *operands: Array) -> None:
        for index, operand in enumerate(operands):
            if index not in self.placed:
                copy(device, operand, out[self._part(index)])

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return Slice.of(gy.shape, self._part(index))(gy)
