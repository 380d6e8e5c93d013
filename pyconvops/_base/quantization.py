"""The scales and zero points of eight-bit arrays: their checks, and how they are chosen."""

from typing import Any

import numpy as np

from .arguments import as_int, show
from .dtypes import FLOAT32, INT32, DType, as_dtype, is_eight_bit, is_float
from .errors import ShapeError
from .types import Array, Shape

_ROUNDS_TO_ZERO, _LARGEST_SCALE = 2.0**-150, (2 - 2.0**-23) * 2.0**127  # in float32


def as_eight_bit_type(name: str, value: Any) -> DType:
    if not is_eight_bit(dtype := as_dtype(name, value)):
        raise TypeError(f"{name} must be int8 or uint8, got {dtype}")
    return dtype


def as_axis(axis: Any, shape: Shape) -> int | None:
    """The axis of the scales, if there is one. Like their other misfits, it raises ShapeError."""
    if axis is None:
        return None
    if not -len(shape) <= (index := as_int("axis", axis)) < len(shape):
        raise ShapeError(f"axis={index} is out of range for shape {shape}")
    return index % len(shape)


def as_scales(given: Array, shape: Shape, axis: int | None) -> Array:
    """A read-only copy in float32, for values of this shape."""
    if given.dtype.kind not in "iu" and not is_float(given.dtype):
        raise TypeError(f"scale must hold real numbers, got {show(given.tolist())}")
    for scale in _entries_to_check(given):
        if not _ROUNDS_TO_ZERO < scale <= _LARGEST_SCALE:
            raise ValueError(f"scale must be positive and finite in float32, got {scale}")
    return _as_entries("scale", given.astype(FLOAT32), shape, axis)


def as_zero_points(given: Array, dtype: DType, shape: Shape, axis: int | None) -> Array:
    """A read-only copy in int32, for values of this dtype and shape."""
    # NumPy holds huge integers as objects, and an empty list as floats.
    if given.dtype.kind not in "iu" and not all(type(x) is int for x in given.flat):
        raise TypeError(f"zero_point takes integers, got {show(given.tolist())}")
    least, most = (-128, 127) if dtype.kind == "i" else (0, 255)
    for zero in _entries_to_check(given):
        if not least <= zero <= most:
            raise ValueError(f"zero_point must be from {least} to {most} for {dtype}, got {zero}")
    return _as_entries("zero_point", given.astype(INT32), shape, axis)


def _entries_to_check(entries: Array) -> list[Any]:
    """The least and the greatest, as Python's numbers. One is NaN if any entry is."""
    if entries.size <= 1:
        return [entries.item()] if entries.size else []
    return [entries.item(entries.argmin()), entries.item(entries.argmax())]


def _as_entries(name: str, entries: Array, shape: Shape, axis: int | None) -> Array:
    if axis is None and entries.size == 1:
        entries = entries.reshape(())
    if axis is None and entries.ndim:
        raise ShapeError(
            f"{name} has shape {entries.shape}, but without an axis must be one number"
        )
    if axis is not None and entries.shape not in ((), (shape[axis],)):
        raise ShapeError(
            f"{name} has shape {entries.shape}, but must be one number or have shape "
            f"{(shape[axis],)}, for axis {axis} of shape {shape}"
        )
    entries.flags.writeable = False
    return entries


def spanning(low: Array, high: Array, dtype: DType) -> tuple[Array, Array]:
    """The scales and zero points that hold 0 and all from `low` to `high`, which are float64."""
    if (wrong := np.extract(~np.isfinite([low, high]), [low, high])).size:
        raise ValueError(f"x holds {wrong[0]}, so no scale can be chosen for it; give one")
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    with np.errstate(over="ignore", under="ignore"):
        steps = np.maximum(-low, high) / 127 if dtype.kind == "i" else (high - low) / 255
        scales = np.where(low == high, 1, np.maximum(steps, 2 * _ROUNDS_TO_ZERO))
        if np.any(scales > _LARGEST_SCALE):
            peak = np.maximum(-low, high).max()
            raise ValueError(f"x holds a magnitude of {peak}, too large for a scale in float32")
        scales = scales.astype(FLOAT32)
    zero_points = 0 if dtype.kind == "i" else np.minimum(np.rint(-low / scales), 255)
    return scales, np.asarray(zero_points, INT32)
