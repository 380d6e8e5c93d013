"""A filter that keeps the shape, on each chunk with one halo for all of its passes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dask.array.utils import meta_from_array
from dask.base import tokenize

from .._arrays.operands import as_host_array
from .._base.dtypes import DType
from .._base.types import Array
from .._ops import filters
from ._blocks import Block, Box, Span, cut_like, from_blocks
from ._operands import check_known_shape


def lazy_filter(
    function: Callable[[Array], Array], x: Array, spans: Sequence[filters.Span], dtype: DType
) -> Array:
    """`function` filters an array along these spans, and extends its edges itself."""
    as_host_array("input", meta_from_array(x))
    check_known_shape("input", x)
    along = [[span for span in spans if span.axis == axis] for axis in range(x.ndim)]

    def describe(box: Box) -> Block:
        read = list(map(_with_halo, box, x.shape, along))
        kept = [slice(a - first, b - first) for (a, b), (first, _) in zip(box, read, strict=True)]
        return partial(_trimmed, function, (*kept, ...)), [read]

    grid = list(map(cut_like, x.chunks))
    return from_blocks("filter", tokenize(function), [x], grid, dtype, describe)


def _with_halo(chunk: Span, length: int, spans: Sequence[filters.Span]) -> Span:
    """Each side gets the longer reach, since near an edge a reflection reads the other side."""
    halo = max((max(span.before, span.taps - 1 - span.before) for span in spans), default=0)
    start, stop = chunk[0] - halo, chunk[1] + halo
    wraps = [span.extension is filters.Extension.WRAP for span in spans]
    if not any(wraps) or (start >= 0 and stop <= length):
        return max(start, 0), min(stop, length)
    # Only the whole axis serves both a pass that wraps and one that does not.
    return (start, stop) if all(wraps) and stop - start < length else (0, length)


def _trimmed(function: Callable[[Array], Array], kept: tuple[Any, ...], block: Array) -> Array:
    return function(block)[kept].copy()
