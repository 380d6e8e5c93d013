"""Filters whose weights the caller gives."""

from typing import Any

import numpy as np

from .._arrays.operands import as_host_array, numeric_dtype
from .._base.arguments import as_number, cached, show
from .._base.dtypes import FLOAT64
from .._base.types import Array, Shape
from .._ops.filters import FilterPass, Span, as_weights
from ._filtering import apply, as_input
from ._options import as_axes, as_axis, by_axis, for_each_axis, is_several, span_of


def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """Correlate an array with weights, as `scipy.ndimage.correlate` does.

    Parameters
    ----------
    input
        A NumPy or Dask array.
    weights
        It has an axis for each of `axes`, in ascending order. Complex weights are conjugated, and
        zero weights are outside the window.
    output
        An array to fill, or the result's dtype. By default that is the input's.
    mode
        What lies beyond ``a b c``: "reflect" (``c b a``), "mirror" (``b a``), "nearest"
        (``c c c``), "wrap" (``a b c``) or "constant" (`cval`).
    cval
        The constant.
    origin
        For all axes or for each, how many positions earlier than centred the window lies.
    axes
        Those to filter, by default all.
    """
    x, w = _operands(input, weights, cval)
    spans = _spans(x.ndim, w.shape, axes, mode, origin, False)
    return _apply(x, (spans, w.ravel().conj(), True), output, cval)


def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """Like `correlate`, with the window reversed and the weights not conjugated."""
    x, w = _operands(input, weights, cval)
    spans = _spans(x.ndim, w.shape, axes, mode, origin, True)
    return _apply(x, (spans, w.ravel()[::-1], True), output, cval)


def correlate1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Array:
    """Like `correlate`, along one axis. Zero weights are part of the window."""
    x, w = _operands(input, weights, cval)
    spans = _spans_1d(x.ndim, w.shape, axis, mode, origin, False)
    return _apply(x, (spans, w.conj(), False), output, cval)


def convolve1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Array:
    """Like `convolve`, along one axis. Zero weights are part of the window."""
    x, w = _operands(input, weights, cval)
    spans = _spans_1d(x.ndim, w.shape, axis, mode, origin, True)
    return _apply(x, (spans, w[::-1], False), output, cval)


def _operands(input: Any, weights: Any, cval: Any) -> tuple[Array, Array]:
    x, w = as_input(input), weights
    if type(w) is np.ndarray and w.dtype is FLOAT64 and w.flags.aligned:  # the usual case
        return x, w
    w = as_host_array("weights", weights)
    numeric_dtype("weights", w.dtype)
    if w.dtype.kind == "c" and x.dtype.kind != "c" and isinstance(as_number("cval", cval), complex):
        raise ValueError(f"cval must be real for an input of dtype {x.dtype}, got {show(cval)}")
    return x, as_weights(w)


def _apply(x: Array, lone: FilterPass, output: Any, cval: Any) -> Array:
    return apply(x, [[lone]], output, cval, has_complex_weights=lone[1].dtype.kind == "c")


@cached
def _spans(
    ndim: int, shape: Shape, axes: Any, mode: Any, origin: Any, is_reversed: bool, /
) -> list[Span]:
    axes = as_axes(axes, ndim)
    if is_several(mode):
        raise RuntimeError(f"mode must be one for all the axes, got {show(mode)}")
    origins = by_axis("origin", for_each_axis("origin", origin, axes), axes, ndim)
    if len(shape) != len(axes):
        raise RuntimeError(f"weights.ndim ({len(shape)}) must match len(axes) ({len(axes)})")
    if 0 in shape:
        raise RuntimeError(f"weights has shape {shape}, but needs a value along each axis")
    spans = [
        span_of(a, taps, mode, origins[a]) for a, taps in zip(sorted(axes), shape, strict=True)
    ]
    return [s._replace(before=s.taps - 1 - s.before) for s in spans] if is_reversed else spans


@cached
def _spans_1d(
    ndim: int, shape: Shape, axis: Any, mode: Any, origin: Any, is_reversed: bool, /
) -> list[Span]:
    if len(shape) != 1:
        raise RuntimeError(f"weights has shape {shape}, but must have one axis")
    return _spans(ndim, shape, as_axis(axis, ndim), mode, [origin], is_reversed)
