"""Padding that repeats the data, made explicit, so that the blocks need only know of zeros."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._base.geometry import Window
from .._base.types import Array
from ._blocks import Block, Box, Span, cut_like, edges, from_blocks, spans


def extended(window: Window) -> Window:
    """The same window over data that holds its padding."""
    lengths = map(sum, zip(window.before, window.inputs, window.after, strict=True))
    none = (0,) * len(window.inputs)
    return window._replace(inputs=tuple(lengths), before=none, after=none)


def extend(x: Array, window: Window, mode: str) -> Array:
    for padded in _padded_axes(window, mode):
        x = padded.extend(x)
    return x


def fold(gx: Array, window: Window, mode: str) -> Array:
    """The adjoint of `extend`."""
    for padded in _padded_axes(window, mode):
        gx = padded.fold(gx)
    return gx


class _PaddedAxis(NamedTuple):
    """Positions count from the start of the data, so those of the padding before it are < 0."""

    axis: int
    mode: str
    n: int
    before: int
    after: int

    def extend(self, x: Array) -> Array:
        def describe(box: Box) -> Block:
            start, stop = (edge - self.before for edge in box[self.axis])
            if 0 <= start < self.n:
                return _unchanged, [self._with_span(box, (start, stop))]
            sources = self._sources(start, stop)
            span = int(sources.min()), int(sources.max()) + 1
            take = partial(_take, self.axis, sources - span[0])
            return take, [self._with_span(box, span)]

        grid = self._grid(x, self.before, self.before + self.n + self.after)
        return from_blocks("pad", self, [x], grid, x.dtype, describe)

    def fold(self, gx: Array) -> Array:
        def describe(box: Box) -> Block:
            start, stop = box[self.axis]
            read, targets = [(start + self.before, stop + self.before)], []
            for first, end in (-self.before, 0), (self.n, self.n + self.after):
                sources = self._sources(first, end)
                if not ((start <= sources) & (sources < stop)).any():
                    first = end = start  # so that the block does not wait for this margin
                read.append((first + self.before, end + self.before))
                targets.append(sources[: end - first] - start)
            return partial(_add_margins, self.axis, targets), [
                self._with_span(box, span) for span in read
            ]

        grid = self._grid(gx, -self.before, self.n)
        return from_blocks("fold", self, [gx] * 3, grid, gx.dtype, describe)

    def _grid(self, array: Array, shift: int, length: int) -> list[list[Span]]:
        grid = list(map(cut_like, array.chunks))
        grid[self.axis] = spans([edge + shift for edge in edges(array.chunks[self.axis])], length)
        return grid

    def _with_span(self, box: Box, span: Span) -> Box:
        return [*box[: self.axis], span, *box[self.axis + 1 :]]

    def _sources(self, start: int, stop: int) -> Array:
        """Which element each of these positions repeats."""
        positions = np.arange(start, stop)
        if self.mode == "replicate":
            return positions.clip(0, self.n - 1)
        if self.mode == "circular":
            return positions % self.n
        edge_repeats = self.mode == "symmetric"
        period = 2 * self.n if edge_repeats else max(2 * self.n - 2, 1)
        return np.minimum(positions % period, period - edge_repeats - positions % period)


def _padded_axes(window: Window, mode: str) -> list[_PaddedAxis]:
    axes = enumerate(zip(window.inputs, window.before, window.after, strict=True), 2)
    return [_PaddedAxis(axis, mode, n, *sides) for axis, (n, *sides) in axes if any(sides)]


def _unchanged(block: Array) -> Array:
    return block


def _take(axis: int, indices: Array, block: Array) -> Array:
    return block.take(indices.tolist(), axis)


def _add_margins(axis: int, targets: list[Array], core: Array, *margins: Array) -> Array:
    total = core.copy(order="K")
    for margin, places in zip(margins, targets, strict=True):
        for i, place in enumerate(places.tolist()):
            if 0 <= place < total.shape[axis]:
                total.swapaxes(0, axis)[place] += margin.swapaxes(0, axis)[i]
    return total
