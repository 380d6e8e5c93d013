"""Questions about where an array's elements lie."""

from itertools import pairwise

import numpy as np

from .types import Array

_MAX_OVERLAP_WORK = 100_000


def is_channels_last(array: Array) -> bool:
    """Whether the array is dense with axis 1 innermost, and not also in C order."""
    if array.flags.c_contiguous or array.ndim < 3:
        return False
    return bool(array.transpose(0, *range(2, array.ndim), 1).flags.c_contiguous)


def axes_merge(array: Array, start: int, stop: int) -> bool:
    """Whether these axes can become one without a copy."""
    axes = zip(array.shape[start:stop], array.strides[start:stop], strict=True)
    moving = [(length, step) for length, step in axes if length != 1]
    pairs = pairwise(moving)
    return array.size == 0 or all(outer == length * step for (_, outer), (length, step) in pairs)


def overlaps_itself(array: Array) -> bool:
    if array.flags.c_contiguous or array.size == 0:
        return False
    axes = sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1)
    span, nested = array.itemsize, True
    for step, length in axes:
        nested &= step >= span
        span += step * (length - 1)
    if nested:
        return False
    if array.size * array.itemsize > span:
        return True
    return bool((np.diff(_sorted_offsets(array)) < array.itemsize).any())


def overlap(a: Array, b: Array) -> bool:
    """Whether two NumPy arrays have a byte in common. Interleaved ones do not."""
    try:
        return bool(np.shares_memory(a, b, max_work=_MAX_OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        starts, others = _sorted_offsets(a), _sorted_offsets(b) + (b.ctypes.data - a.ctypes.data)
        first = np.searchsorted(others, starts - b.itemsize, side="right")
        return bool((np.searchsorted(others, starts + a.itemsize) > first).any())


def _sorted_offsets(array: Array) -> Array:
    offsets = np.zeros(1, np.int64)
    for length, step in zip(array.shape, array.strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(length) * step).ravel()
    return np.sort(offsets)
