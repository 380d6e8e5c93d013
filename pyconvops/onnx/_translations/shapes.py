"""Ops that arrange elements, most of them as views, and those that make shapes and constants."""

from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from ... import autograd as ag
from ..._base.arguments import as_shape
from ..._base.errors import ShapeError
from ..._base.types import Array
from ..._ops.pad import Pad
from ..._ops.shapes import Broadcast
from ...autograd import Variable
from ...autograd._variable import as_axes, evaluate
from .eight_bits import on_eight_bits, transposed
from .operands import Ints, Table, axes_of, axis_of, cast, ints, known, number, require

_PAD_MODES = {"constant": "zeros", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
_OPEN_ENDS = (np.iinfo(np.int32).max, np.iinfo(np.int64).max)


def _shape(x: Variable, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


def _constant(
    *,
    value: Array = None,
    sparse_value: Array = None,
    value_float: float | None = None,
    value_floats: Any = None,
    value_int: int | None = None,
    value_ints: Any = None,
) -> Array:
    given = [
        *((value, None), (sparse_value, None), (value_float, np.float32)),
        *((value_floats, np.float32), (value_int, np.int64), (value_ints, np.int64)),
    ]
    ((held, dtype),) = (pair for pair in given if pair[0] is not None)
    return np.asarray(held, dtype)


def _constant_of_shape(shape: Variable, *, value: Array = None) -> Array:
    filler = np.zeros((), np.float32) if value is None else value.reshape(())
    return np.broadcast_to(filler, ints(shape))


def _dropout(
    x: Variable, ratio: Variable | None = None, training: Variable | None = None, *, seed: int = 0
) -> tuple[Variable, Array]:
    require(training is None or not known(training))
    return x, np.broadcast_to(True, x.shape)


@on_eight_bits
def _reshape(x: Variable, shape: Variable, *, allowzero: int = 0) -> Variable:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(ints(shape))])


@on_eight_bits
def _flatten(x: Variable, *, axis: int = 1) -> Variable:
    axis = axis if axis == x.ndim else axis_of(x, axis)
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@on_eight_bits
def _squeeze(x: Variable, axes: Variable | None = None) -> Variable:
    named = [] if axes is None else [axis_of(x, axis) for axis in ints(axes)]
    if any(x.shape[axis] != 1 for axis in named):
        raise ShapeError(f"cannot drop the axes {named} of shape {x.shape}")
    return x.reshape([n for i, n in enumerate(x.shape) if (i not in named if named else n != 1)])


@on_eight_bits
def _unsqueeze(x: Variable, axes: Variable) -> Variable:
    rank, lengths = x.ndim + prod(axes.shape), iter(x.shape)
    added = as_axes("axes", ints(axes), (1,) * rank)
    return x.reshape([1 if axis in added else next(lengths) for axis in range(rank)])


def _transpose(x: Variable, *, perm: Ints = ()) -> Variable:
    return transposed(x, perm or tuple(reversed(range(x.ndim))))


def _expand(x: Variable, shape: Variable) -> Variable:
    return evaluate(Broadcast(np.broadcast_shapes(x.shape, tuple(ints(shape))))(x))


def _concat(*parts: Variable, axis: int) -> Variable:
    # ONNX Runtime lets an empty part have any lengths.
    return ag.concatenate([x for x in parts if 0 not in x.shape] or parts, axis)


def _part(x: Variable, slices: dict[int, slice]) -> Variable:
    return x[tuple(slices.get(axis, slice(None)) for axis in range(x.ndim))]


@on_eight_bits
def _split(
    x: Variable, split: Variable | None = None, *, num_outputs: int, axis: int = 0
) -> list[Variable]:
    length = x.shape[axis := axis_of(x, axis)]
    lengths = [-(-length // num_outputs)] * num_outputs if split is None else ints(split)
    if split is not None and (sum(lengths) != length or min(lengths) < 0):
        raise ShapeError(f"cannot split axis {axis} of shape {x.shape} into {lengths}")
    return [_part(x, {axis: slice(*span)}) for span in pairwise([0, *accumulate(lengths)])]


@on_eight_bits
def _slice(
    x: Variable,
    starts: Variable,
    ends: Variable,
    axes: Variable | None = None,
    steps: Variable | None = None,
) -> Variable:
    count, slices = prod(starts.shape), {}
    chosen = axes_of(x, range(count) if axes is None else ints(axes))
    strides = [1] * count if steps is None else ints(steps)
    for axis, start, end, step in zip(chosen, ints(starts), ints(ends), strides, strict=True):
        # Unlike Python's, a slice that runs backward from before the start has the first element.
        start = max(start, -x.shape[axis])
        slices[axis] = slice(start, None if end in _OPEN_ENDS else end, step)
    return _part(x, slices)


class _Pad(Pad):
    """Its operand need not be an image, so it keeps the order that it has."""

    follows_operands = True

    def is_image(self, index: int) -> bool:
        return False


def _pad(
    x: Variable,
    pads: Variable,
    value: Variable | None = None,
    axes: Variable | None = None,
    *,
    mode: str = "constant",
) -> Variable:
    chosen = axes_of(x, range(x.ndim) if axes is None else ints(axes))
    amounts = ints(pads)
    pairs = zip(amounts[: len(chosen)], amounts[len(chosen) :], strict=True)
    sides = dict(zip(chosen, pairs, strict=True))
    cuts = {i: slice(max(-a, 0), min(b, 0) or None) for i, (a, b) in sides.items()}
    require(all(x.shape[i] + min(a, 0) + min(b, 0) >= 0 for i, (a, b) in sides.items()))
    x = _part(x, cuts) if min(amounts, default=0) < 0 else x
    padding = [tuple(max(side, 0) for side in sides.get(axis, (0, 0))) for axis in range(x.ndim)]
    if not any(map(any, padding)):
        return x
    if mode == "constant" and value is not None and 0 not in value.shape and number(value) != 0:
        return _padded_with(x, padding, cast(value, x.dtype).reshape(()))
    if any(map(any, padding[:2])):
        return evaluate(_Pad.of((1, 1, *x.shape), padding, _PAD_MODES[mode])(x[None, None]))[0, 0]
    return evaluate(_Pad.of(x.shape, padding[2:], _PAD_MODES[mode])(x))


def _padded_with(x: Variable, padding: list[tuple[int, ...]], value: Variable) -> Variable:
    for axis, sides in enumerate(padding):
        shapes = (as_shape("pads", (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in sides)
        before, after = (evaluate(Broadcast(shape)(value)) for shape in shapes)
        x = ag.concatenate([before, x, after], axis) if any(sides) else x
    return x


@on_eight_bits
def _depth_to_space(x: Variable, *, blocksize: int, mode: str = "DCR") -> Variable:
    return ag.depth2space(x, blocksize, order=mode.lower())


@on_eight_bits
def _space_to_depth(x: Variable, *, blocksize: int, mode: str = "DCR") -> Variable:
    return ag.space2depth(x, blocksize, order=mode.lower())


TABLE: Table = {
    "Shape": _shape,
    "Size": lambda x: np.array(prod(x.shape), np.int64),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Expand": _expand,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
