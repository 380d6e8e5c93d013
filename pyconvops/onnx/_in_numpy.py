"""Ops that the reference evaluator gets wrong, or takes thousands of times too long over.

Each takes arrays and attributes as a translation does, and returns a list of its outputs.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from .._base.dtypes import arithmetic_type
from .._base.types import Array
from ._translations.operands import Table
from ._translations.resize import CUBIC_COEFFICIENT, cubic_weight

# A partition before the sort pays if no more than this share of the values is wanted.
_FEW = 1 / 8


def _top_k(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array]:
    """Of equal values, the first wins."""
    count, keys = int(k.item()), np.moveaxis(x, axis, -1)
    if not 0 <= count <= keys.shape[-1]:
        raise ValueError(f"K is {count}, for axis {axis} of shape {x.shape}")
    if largest:
        keys = ~keys if x.dtype.kind in "iu" else -keys
    if x.dtype.kind == "f" and 0 < count <= _FEW * keys.shape[-1]:
        # A stable sort is quick over the values that this makes equal.
        keys = np.where(keys > np.partition(keys, count - 1)[..., count - 1 : count], np.inf, keys)
    order = np.moveaxis(np.argsort(keys, kind="stable")[..., :count], -1, axis)
    return [np.take_along_axis(x, order, axis), order.astype(np.int64)]


def _grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> list[Array]:
    """The grid lists the spatial axes from the last to the first."""
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"padding_mode is {padding_mode!r}")
    pixels, dtype = np.moveaxis(x, 1, -1), arithmetic_type(x.dtype, grid.dtype)
    coordinates = np.moveaxis(grid.astype(dtype), -1, 0)[::-1]
    axes = [
        list(_neighbours(along, length, bool(align_corners), mode, padding_mode))
        for along, length in zip(coordinates, x.shape[2:], strict=True)
    ]
    samples = np.arange(len(x)).reshape(-1, *(1,) * len(axes))
    y = np.zeros((*grid.shape[:-1], x.shape[1]), dtype)
    for corner in product(*axes):
        indices, weights = zip(*corner, strict=True)
        weight = np.prod(weights, 0)[..., None]
        y += np.where(weight == 0, 0, pixels[(samples, *indices)] * weight)
    return [np.moveaxis(y, -1, 1).astype(x.dtype)]


def _neighbours(
    coordinates: Array, length: int, aligned: bool, mode: str, padding_mode: str
) -> Iterator[tuple[Array, Array]]:
    """The index and the weight of each pixel that a position reads along one axis."""
    low, span = (0, length - 1) if aligned else (-0.5, length)
    positions = (coordinates + 1) / 2 * span + low
    below = np.rint(positions) if mode == "nearest" else np.floor(positions)
    for offset in {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]:
        pixel = below + offset
        distance = np.abs(pixel - positions) if mode != "nearest" else np.zeros_like(pixel)
        weight = cubic_weight(distance, CUBIC_COEFFICIENT) if mode == "cubic" else 1 - distance
        if padding_mode == "zeros":
            weight = np.where((pixel >= 0) & (pixel < length), weight, 0)
        elif padding_mode == "reflection" and span:
            pixel = span - np.abs((pixel - low) % (2 * span) - span) + low
        yield np.nan_to_num(pixel).clip(0, length - 1).astype(np.intp), weight


def _einsum(*operands: Array, equation: str) -> list[Array]:
    return [np.asarray(np.einsum(equation, *operands, optimize=True), operands[0].dtype)]


def _sequence_insert(sequence: list[Array], x: Array, position: Array = None) -> list[Any]:
    at = len(sequence) if position is None else int(position.item())
    if abs(at) > len(sequence):
        raise ValueError(f"position is {at}, in a sequence of {len(sequence)}")
    return [[*sequence[:at], x, *sequence[at:]]]


IN_NUMPY: Table = {
    "Einsum": _einsum,
    "GridSample": _grid_sample,
    "Optional": lambda x=None, *, type=None: [x],
    "SequenceAt": lambda sequence, position: [sequence[position.item()]],
    "SequenceInsert": _sequence_insert,
    "TopK": _top_k,
}
