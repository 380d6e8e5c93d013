"""Dask arrays whose blocks are computed from any boxes of other arrays."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise, product
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from .._base.dtypes import DType
from .._base.types import Array, Shape

Span: TypeAlias = tuple[int, int]
Box: TypeAlias = Sequence[Span]
# A function, and the box of each operand that it is called on.
Block: TypeAlias = tuple[Callable[..., Array], Sequence[Box]]


def edges(chunks: Sequence[int]) -> list[int]:
    return [0, *accumulate(chunks)]


def spans(cuts: Sequence[int], length: int) -> list[Span]:
    """An axis, cut at those of the positions that lie inside it."""
    return list(pairwise([0, *sorted({cut for cut in cuts if 0 < cut < length}), length]))


def cut_like(chunks: Sequence[int]) -> list[Span]:
    return spans(edges(chunks), sum(chunks))


def whole(shape: Shape) -> list[Span]:
    return [(0, length) for length in shape]


def from_blocks(
    label: str,
    options: Any,
    arrays: Sequence[Array],
    grid: Sequence[Sequence[Span]],
    dtype: DType,
    describe: Callable[[Box], Block],
) -> Array:
    """The array that is cut by `grid`, and whose blocks are as `describe` says of their boxes.

    Dask takes arrays of one name to be equal, so `options` must hold all that `describe` uses.
    """
    name = f"{label}-{tokenize(repr(options), arrays, grid, dtype)}"
    graph: dict[Any, Any] = {}
    readers = [_Reader(array, graph, f"halo-{name}-{i}") for i, array in enumerate(arrays)]
    for index in np.ndindex(*map(len, grid)):
        function, boxes = describe([axis[i] for axis, i in zip(grid, index, strict=True)])
        operands = [reader.read(box) for reader, box in zip(readers, boxes, strict=True)]
        key = (name, *index)
        graph[key] = Task(key, function, *operands)
    layers = HighLevelGraph.from_collections(name, graph, dependencies=arrays)
    chunks = tuple(tuple(stop - start for start, stop in axis) for axis in grid)
    return da.Array(layers, name, chunks, meta=meta_from_array(arrays[0], len(grid), dtype))


class _Reader:
    """Writes the tasks that put a box together from the chunks of an array."""

    def __init__(self, array: Array, graph: dict[Any, Any], name: str) -> None:
        self._array, self._graph, self._name = array, graph, name
        self._edges = [edges(chunks) for chunks in array.chunks]

    def read(self, box: Box) -> Any:
        pieces, places = [], []
        for parts in product(*map(_parts, self._edges, box)):
            index, within, place = zip(*parts, strict=True)
            pieces.append(self._piece(index, within))
            places.append(place)
        if len(pieces) == 1:
            return pieces[0]
        return Task(None, _assemble, lengths(box), tuple(places), *pieces)

    def _piece(self, index: Shape, box: Box) -> Any:
        chunk = TaskRef((self._array.name, *index))
        shape = tuple(chunks[i] for chunks, i in zip(self._array.chunks, index, strict=True))
        if lengths(box) == shape:
            return chunk
        if 2 * math.prod(lengths(box)) > math.prod(shape):
            return Task(None, _view, chunk, box)
        # A halo is a task of its own, so that it travels alone, and a copy, so that its chunk can
        # be dropped.
        key = (self._name, *index, *(edge for span in box for edge in span))
        self._graph[key] = Task(key, _copy, chunk, box)
        return TaskRef(key)


def _parts(edges: list[int], span: Span) -> Iterator[tuple[int, Span, Span]]:
    """Each chunk that `span` touches, with their common part as either of them counts.

    A span may pass one end of the axis, and then goes on from the other.
    """
    (start, stop), length = span, edges[-1]
    if start < 0 or stop > length:
        start %= length
        yield from _parts(edges, (start, length))
        passed = length - start
        for i, within, (low, high) in _parts(edges, (0, stop % length)):
            yield i, within, (low + passed, high + passed)
        return
    first = min(bisect_right(edges, start), len(edges) - 1) - 1
    for i in range(first, max(bisect_left(edges, stop), first + 1)):
        low, high = max(start, edges[i]), min(stop, edges[i + 1])
        yield i, (low - edges[i], high - edges[i]), (low - start, high - start)


def lengths(box: Box) -> Shape:
    return tuple(stop - start for start, stop in box)


def _view(array: Array, box: Box) -> Array:
    return array[tuple(slice(*span) for span in box)]


def _copy(array: Array, box: Box) -> Array:
    return _view(array, box).copy(order="K")


def _assemble(shape: Shape, places: Sequence[Box], *pieces: Array) -> Array:
    array = np.empty_like(max(pieces, key=lambda piece: piece.size), shape=shape)
    for place, piece in zip(places, pieces, strict=True):
        _view(array, place)[...] = piece
    return array
